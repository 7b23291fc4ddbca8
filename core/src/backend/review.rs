//! How a backend tells that its store may have forgotten claims, and what time it is there.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

/// A reading of the store's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreTime {
    /// What the clock showed during the call, rounded down.
    pub at: SystemTime,
    /// How much may have been rounded off.
    pub resolution: Duration,
}

impl StoreTime {
    /// A reading that is short of the store's time by less than `resolution`.
    pub fn new(at: SystemTime, resolution: Duration) -> Self {
        Self { at, resolution }
    }
}

/// What a backend has found by comparing its server with the note in the namespace's record.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Review {
    /// The note that the record is to hold from now on, such as the server's identity. `None` leaves it as it is.
    pub note: Option<String>,
    /// Set if claims or renewals that the store acknowledged may be gone.
    pub loss: Option<DataLoss>,
    /// Set if sequences count the store's writes and do not follow its clock: no later claim gets a lower one
    /// than this. leasehold then adds what it takes for tokens to follow the clock.
    pub counter: Option<u64>,
}

/// A sign that a store has lost writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataLoss {
    /// What was seen, as in "the server restarted".
    pub cause: String,
    /// The loss is at least this long ago. That much is taken off the pause.
    pub ago: Duration,
    /// How much longer a server that was replaced may go on renewing the lost claims. That is added to the pause.
    pub ongoing: Duration,
}

impl DataLoss {
    /// A loss that is at least `ago` in the past.
    pub fn new(cause: impl Into<String>, ago: Duration) -> Self {
        Self { cause: cause.into(), ago, ongoing: Duration::ZERO }
    }
}

/// What a client does when its store has lost data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AfterDataLoss {
    /// Grant nothing until every lease that may have been lost has ended.
    #[default]
    Wait,
    /// Go on granting, although a lock may then have two holders.
    Grant,
}

/// What a backend and its client tell each other between calls. Its clones are the same.
#[derive(Clone, Debug, Default)]
pub struct Signals(Arc<watch::Sender<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    doubts: u64,
    longest_ttl: Duration,
}

impl Signals {
    /// Reports that a connection broke. The client renews its claims at once, to learn whether they still exist.
    pub fn disconnected(&self) {
        self.0.send_modify(|_| {});
    }

    /// Reports that the server may not be the one that was last [reviewed](super::LockBackend::review). Call it
    /// before any reply of such a server is used.
    ///
    /// The client renews its claims at once, and grants nothing until it has read the record and had another review.
    pub fn doubt(&self) {
        self.0.send_modify(|shared| shared.doubts += 1);
    }

    /// The longest TTL that the namespace's clients use, as of the record that was read last. Zero before that.
    pub fn longest_ttl(&self) -> Duration {
        self.0.borrow().longest_ttl
    }

    pub(crate) fn set_longest_ttl(&self, ttl: Duration) {
        self.0.send_if_modified(|shared| {
            shared.longest_ttl = ttl;
            false
        });
    }

    /// How often [`doubt`](Self::doubt) has been called.
    pub(crate) fn doubts(&self) -> u64 {
        self.0.borrow().doubts
    }

    /// It changes whenever the backend wants its claims renewed.
    pub(crate) fn subscribe(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }
}
