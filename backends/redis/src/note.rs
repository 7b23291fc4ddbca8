//! The note in the namespace's record: which server had each shard when a client last looked.

use serde::{Deserialize, Serialize};

use crate::connection::Identity;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NotedServer {
    pub(crate) id: Identity,
    /// It was known to have each write on its disk before it answered.
    #[serde(default)]
    pub(crate) synced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    /// For each shard.
    pub(crate) servers: Vec<Option<NotedServer>>,
    /// The last value of the record's `lost` that has been acted on.
    pub(crate) lost: Option<u64>,
}

/// The note as JSON, where each server is named once, with a bit for each of its shards.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    servers: Vec<(NotedServer, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost: Option<u64>,
}

impl Note {
    /// A note that cannot be read counts as none.
    pub(crate) fn parse(text: Option<&str>, shards: usize) -> Self {
        let stored: Stored = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let server_of = |shard| stored.servers.iter().find(|(_, bits)| bits >> shard & 1 == 1);
        let servers = (0..shards).map(|shard| Some(server_of(shard)?.0.clone())).collect();
        Self { servers, lost: stored.lost }
    }

    pub(crate) fn text(&self) -> String {
        let mut stored = Stored { servers: Vec::new(), lost: self.lost };
        for (shard, server) in self.servers.iter().enumerate() {
            let Some(server) = server else { continue };
            match stored.servers.iter_mut().find(|(known, _)| known == server) {
                Some((_, bits)) => *bits |= 1 << shard,
                None => stored.servers.push((server.clone(), 1 << shard)),
            }
        }
        serde_json::to_string(&stored).unwrap_or_default()
    }

    pub(crate) fn identities(&self) -> Vec<Option<Identity>> {
        self.servers.iter().map(|server| Some(server.as_ref()?.id.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_note_is_read_and_written_back_alike() {
        let text = r#"{"servers":[[{"id":{"run":"a"},"synced":true},9223372036854775809],[{"id":{"run":"b","promotion":"c"},"synced":false},2]],"lost":7}"#;
        let note = Note::parse(Some(text), 64);
        let run = |shard: usize| note.servers[shard].as_ref().map(|server| server.id.run.as_str());
        assert_eq!([run(0), run(1), run(2), run(63)], [Some("a"), Some("b"), None, Some("a")]);
        assert_eq!(note.text(), text);
    }
}
