//! Notices that the ensemble has gone back to an earlier state, as when it is restored from a backup.
//!
//! Heartbeats and claims write to the containers' parent, and so see its stat. In one history, each write gets a higher
//! zxid and version than all that were answered before it was sent. A restore lowers the version even where an
//! election hides it from the zxid. A namespace that is made anew is not noticed here, but by its record.
//!
//! The record's note is the leader's time at which a loss was last reported, so that each is reported once.

use leasehold_core::backend::{DataLoss, Moment, Review, Runtime, Signals};
use parking_lot::Mutex;
use zookeeper_client::Stat;

pub struct History {
    state: Mutex<State>,
    signals: Signals,
    runtime: Runtime,
}

#[derive(Default)]
struct State {
    seen: Seen,
    rollback: Option<Rollback>,
}

/// How far this client has seen the ensemble come.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    /// Of the containers' parent.
    stat: Option<Stat>,
    /// The latest time in a stat or a note. It never falls, so a leader whose clock is behind hides no loss.
    time: i64,
}

struct Rollback {
    /// A note of a later time was written after it, and has reported it.
    after: i64,
    noticed: Moment,
}

impl Seen {
    pub fn is_empty(&self) -> bool {
        self.stat.is_none()
    }

    /// Whether a write with this answer is none that came later in the same history.
    fn is_not_before(&self, stat: &Stat) -> bool {
        let Some(seen) = self.stat else { return false };
        let is_same_node = seen.czxid == stat.czxid && seen.ctime == stat.ctime;
        // Versions wrap around.
        is_same_node && (stat.mzxid <= seen.mzxid || stat.version.wrapping_sub(seen.version) <= 0)
    }
}

impl History {
    pub fn new(signals: Signals, runtime: Runtime) -> Self {
        Self { state: Mutex::default(), signals, runtime }
    }

    /// Take it before a write is sent, for [`observe`](Self::observe).
    pub fn seen(&self) -> Seen {
        self.state.lock().seen
    }

    /// Takes the answer to a write to the containers' parent. Answers may arrive here in any order.
    pub fn observe(&self, before: Seen, stat: Stat) {
        let went_back = before.is_not_before(&stat);
        let mut state = self.state.lock();
        if went_back || !state.seen.is_not_before(&stat) {
            state.seen.stat = Some(stat);
        }
        state.seen.time = state.seen.time.max(stat.mtime);
        if went_back {
            state.rollback = Some(Rollback { after: before.time, noticed: self.runtime.now() });
            drop(state);
            self.signals.doubt();
        }
    }

    /// Reports a rollback unless the note shows that some client has. `latest` answered a write made just now.
    pub fn review(&self, noted: Option<&str>, latest: &Stat) -> Review {
        let reported: i64 = noted.and_then(|note| note.parse().ok()).unwrap_or(0);
        let mut review = Review::default();
        review.counter = Some(latest.mzxid.cast_unsigned());

        let mut state = self.state.lock();
        let State { seen, rollback } = &mut *state;
        seen.time = seen.time.max(reported);
        rollback.take_if(|rollback| reported > rollback.after);
        if let Some(rollback) = rollback {
            seen.time = seen.time.saturating_add(1);
            review.note = Some(seen.time.to_string());
            let cause = "ZooKeeper has gone back to an earlier state, as after a restore";
            review.loss = Some(DataLoss::new(cause, self.runtime.now() - rollback.noticed));
        }
        review
    }

    /// For a namespace that this client has erased.
    pub fn forget(&self) {
        *self.state.lock() = State::default();
    }
}
