//! Which node of a Redis Cluster serves each shard, as learnt from its replies.

use std::collections::HashMap;
use std::sync::Arc;

use leasehold_core::backend::Endpoint;
use parking_lot::Mutex;

use crate::layout::Shard;

#[derive(Debug, Default)]
pub(super) struct Cluster {
    owners: Mutex<HashMap<Shard, Arc<Endpoint>>>,
}

impl Cluster {
    pub(super) fn owner(&self, shard: Shard) -> Option<Arc<Endpoint>> {
        self.owners.lock().get(&shard).cloned()
    }

    pub(super) fn learn(&self, shard: Shard, owner: &Arc<Endpoint>) {
        self.owners.lock().insert(shard, owner.clone());
    }

    /// Forgets what a failed node owned.
    pub(super) fn leave(&self, node: &Endpoint) {
        self.owners.lock().retain(|_, owner| **owner != *node);
    }
}

/// The node in the `SLOT HOST:PORT` of a redirection. Without a host, it is on the host that answered.
pub(super) fn redirection(details: &str, from: &Endpoint) -> Option<Arc<Endpoint>> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    let host = if host.is_empty() { &from.host } else { host.trim_matches(['[', ']']) };
    Some(Arc::new(Endpoint::new(host, port.parse().ok()?)))
}
