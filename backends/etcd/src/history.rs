//! Whether the cluster still has the history that this client has seen.
//!
//! A restore from a snapshot, or a cluster that is made anew, starts another history. It shows in three ways:
//!
//! | sign | who sees it |
//! |---|---|
//! | The cluster's id is not the one in the record's note | Any client |
//! | The Raft term is below the one in the note, as a restore starts it anew | Any client |
//! | A reply has a lower revision, or another cluster id, than an earlier one | A client that was running |
//!
//! The note also says when its history began. A client that has seen a sign of its own reports it only while the note
//! is of no later history than the one that it knew, so that one loss starts one pause.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use leasehold_core::backend::Signals;
use parking_lot::Mutex;

/// What the namespace's record holds of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub cluster_id: u64,
    /// A Raft term that the cluster has reached.
    pub term: u64,
    /// When a client first saw this history, in microseconds of Unix time. It rises with each loss.
    pub began: u64,
}

impl Note {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(' ');
        let cluster_id = u64::from_str_radix(fields.next()?, 16).ok()?;
        let term = fields.next()?.parse().ok()?;
        let began = fields.next()?.parse().ok()?;
        Some(Self { cluster_id, term, began })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x} {} {}", self.cluster_id, self.term, self.began)
    }
}

/// How far the client has followed the cluster.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// How often a connection has broken or a loss was seen. The cluster may have been restored each time.
    pub doubts: u64,
    /// How many losses were seen.
    pub losses: u64,
    cluster_id: Option<u64>,
    /// The highest since the last loss.
    revision: i64,
}

/// A loss that this client has seen, and that the record may not yet tell of.
struct Sign {
    cause: String,
    /// The [`Note::began`] of the history that was lost.
    lost: u64,
}

#[derive(Default)]
struct State {
    progress: Progress,
    /// The [`Note::began`] of the last review.
    began: u64,
    sign: Option<Sign>,
}

pub(crate) struct History {
    signals: Signals,
    state: Mutex<State>,
}

impl History {
    pub fn new(signals: Signals) -> Self {
        Self { signals, state: Mutex::default() }
    }

    pub fn progress(&self) -> Progress {
        self.state.lock().progress
    }

    /// Notes that the next reply may be from a cluster that was restored.
    pub fn doubt(&self) {
        self.state.lock().progress.doubts += 1;
        self.signals.doubt();
    }

    /// Takes in the header of a reply, before the reply is used. `before` is from before the request was sent.
    pub fn observe(&self, before: Progress, cluster_id: u64, revision: i64) {
        let mut state = self.state.lock();
        // Another request has found a loss meanwhile, and this reply may be from either side of it.
        if before.losses != state.progress.losses {
            return;
        }
        let cause = match state.progress.cluster_id.replace(cluster_id) {
            Some(known) if known != cluster_id => another_cluster(known, cluster_id),
            _ if revision < before.revision => {
                format!("its revision fell from {} to {revision}", before.revision)
            }
            _ => {
                state.progress.revision = state.progress.revision.max(revision);
                return;
            }
        };
        state.sign = Some(Sign { cause, lost: state.began });
        state.progress.revision = revision;
        state.progress.losses += 1;
        state.progress.doubts += 1;
        self.signals.doubt();
    }

    /// Compares the record's note with the cluster. Returns the note that the record should hold, and what shows a loss.
    pub fn review(&self, noted: Option<Note>, cluster_id: u64, term: u64) -> (Note, Option<String>) {
        let mut state = self.state.lock();
        // The sign stays until the record has a later history, as the write of this review's note may fail.
        state.sign.take_if(|sign| noted.is_some_and(|noted| noted.began > sign.lost));
        let cause = match noted {
            Some(noted) if noted.cluster_id != cluster_id => {
                Some(another_cluster(noted.cluster_id, cluster_id))
            }
            Some(noted) if term < noted.term => {
                Some(format!("its Raft term fell from {} to {term}", noted.term))
            }
            _ => state.sign.as_ref().map(|sign| sign.cause.clone()),
        };
        state.began = match noted {
            Some(noted) if cause.is_none() => noted.began,
            _ => {
                let latest = state.began.max(noted.map_or(0, |noted| noted.began));
                unix_microseconds().max(latest.saturating_add(1))
            }
        };
        (Note { cluster_id, term, began: state.began }, cause)
    }
}

fn another_cluster(known: u64, found: u64) -> String {
    format!("its cluster id changed from {known:x} to {found:x}")
}

fn unix_microseconds() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Note = Note { cluster_id: 0xab, term: 5, began: 1_000 };

    /// A client that has reviewed `NOTE`, and seen revision 50.
    fn running() -> History {
        let history = History::new(Signals::default());
        history.observe(history.progress(), NOTE.cluster_id, 50);
        assert_eq!(history.review(Some(NOTE), NOTE.cluster_id, NOTE.term), (NOTE, None));
        history
    }

    fn see_revision(history: &History, revision: i64) {
        history.observe(history.progress(), NOTE.cluster_id, revision);
    }

    fn review(history: &History, noted: Note) -> (Note, Option<String>) {
        history.review(Some(noted), NOTE.cluster_id, NOTE.term)
    }

    #[test]
    fn a_note_reads_back() {
        assert_eq!(NOTE.to_string(), "ab 5 1000");
        assert_eq!(Note::parse("ab 5 1000"), Some(NOTE));
    }

    #[test]
    fn no_note_and_a_later_term_are_no_signs() {
        assert_eq!(running().review(None, 1, 1).1, None);
        assert_eq!(running().review(Some(NOTE), NOTE.cluster_id, 6), (Note { term: 6, ..NOTE }, None));
    }

    #[test]
    fn replies_that_overtake_each_other_are_no_sign() {
        let history = running();
        let before = history.progress();
        see_revision(&history, 60);
        history.observe(before, NOTE.cluster_id, 55);
        assert_eq!(review(&history, NOTE), (NOTE, None));
    }

    #[test]
    fn a_newcomer_sees_another_cluster_id_or_a_lower_term_once() {
        for (cluster_id, term) in [(0xcd, 5), (0xab, 2)] {
            let newcomer = || History::new(Signals::default());
            let (note, cause) = newcomer().review(Some(NOTE), cluster_id, term);
            assert!(cause.is_some());
            assert_eq!(newcomer().review(Some(note), cluster_id, term), (note, None));
        }
    }

    #[test]
    fn a_fallen_revision_is_reported_until_the_record_tells_of_it() {
        let (first, idle) = (running(), running());
        see_revision(&first, 10);
        assert!(review(&first, NOTE).1.is_some());
        let (note, cause) = review(&first, NOTE);
        assert_eq!(cause.unwrap(), "its revision fell from 50 to 10");
        assert_eq!(review(&first, note), (note, None));

        see_revision(&idle, 20);
        assert_eq!(review(&idle, note), (note, None));
    }

    #[test]
    fn a_second_restore_is_reported_whichever_note_it_brings_back() {
        for is_older in [true, false] {
            let history = running();
            see_revision(&history, 10);
            let (note, _) = review(&history, NOTE);
            see_revision(&history, 5);
            assert!(review(&history, if is_older { NOTE } else { note }).1.is_some());
        }
    }
}
