//! What happened, on one clock that all processes share.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A reading of the machine's monotonic clock, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    /// The time now.
    pub fn now() -> Self {
        let now = clock_gettime(ClockId::Monotonic);
        Self(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// One client process, counted from 1. What no client did is entered under 0.
pub type ClientId = u32;

/// One lock of a grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    /// Its name.
    pub name: String,
    /// Its fencing token.
    pub token: u64,
}

/// A thing that happened. `guard` and `job` are numbered within their client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Event {
    /// A call that began at `asked` had returned a guard, which tolerates `limit` holders.
    Granted { guard: u64, job: usize, asked: Time, limit: u32, locks: Vec<Lock> },
    /// `is_held()` was true after the entry's time, and `valid_for()` was this.
    Held { guard: u64, valid_for: Duration },
    /// The guard was lost, or is about to be released.
    Ended { guard: u64, loss: Option<String> },
    /// A call that began at `asked` failed with an error of this kind.
    Failed { name: String, asked: Time, kind: String, message: String },
    /// The resource was read, unless `value` is `None`: the token was stale.
    Read { guard: u64, lock: Lock, value: Option<u64> },
    /// The resource was written, or refused a stale token.
    Wrote { guard: u64, lock: Lock, value: u64, accepted: bool },
    /// A cutover found this many claims in its way.
    Waiting { claims: usize },
    /// The client has finished its jobs, and keeps its connections.
    Idle,
    /// The client was killed.
    Killed,
    /// The client ended by itself with a failure, or would not end.
    Crashed { how: String },
    /// A fault began.
    Struck { fault: String, victim: String },
    /// The store has lost all its data, and with it leases of up to `ttl`.
    Emptied { ttl: Duration },
    /// Every fault is over and the servers are ready. These jobs and names must make progress.
    Healed { jobs: Vec<(ClientId, usize)>, names: Vec<String> },
    /// What the store held once all work was over.
    Left { keys: Vec<String> },
}

/// An event, with its time and its client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// When.
    pub at: Time,
    /// Who.
    pub client: ClientId,
    /// What.
    pub event: Event,
}

/// Entries in order of time.
#[derive(Debug)]
pub struct History(Vec<Entry>);

impl History {
    /// Sorts the entries. Those of one instant keep their order.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|entry| entry.at);
        Self(entries)
    }

    /// Every entry.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub(crate) fn since(&self, time: Time) -> &[Entry] {
        &self.0[self.0.partition_point(|entry| entry.at < time)..]
    }

    /// An entry as a line of text, timed from the start of the history.
    pub(crate) fn line(&self, entry: &Entry) -> String {
        let seconds = (entry.at - self.0.first().unwrap_or(entry).at).as_secs_f64();
        let who = if entry.client == 0 { String::new() } else { format!("client {} ", entry.client) };
        format!("{seconds:11.6}  {who}{}", entry.event)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|entry| writeln!(f, "{}", self.line(entry)))
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (token {})", self.name, self.token)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Granted { guard, job, limit, locks, .. } => {
                let locks: Vec<_> = locks.iter().map(Lock::to_string).collect();
                let mode = match *limit {
                    1 => "exclusive".into(),
                    u32::MAX => "shared".into(),
                    permits => format!("1 of {permits}"),
                };
                write!(f, "guard {guard} granted to job {job}, {mode}: {}", locks.join(", "))
            }
            Self::Held { guard, valid_for } => write!(f, "guard {guard} is held, for {valid_for:.3?} more"),
            Self::Ended { guard, loss: None } => write!(f, "guard {guard} releases"),
            Self::Ended { guard, loss: Some(loss) } => write!(f, "guard {guard} is lost: {loss}"),
            Self::Failed { name, kind, message, .. } => write!(f, "fails on {name} as {kind}: {message}"),
            Self::Read { guard, lock, value: Some(value) } => {
                write!(f, "guard {guard} reads {value} from {lock}")
            }
            Self::Read { guard, lock, value: None } => write!(f, "guard {guard} is refused a read of {lock}"),
            Self::Wrote { guard, lock, value, accepted } => {
                let verb = if *accepted { "writes" } else { "is refused a write of" };
                write!(f, "guard {guard} {verb} {value} to {lock}")
            }
            Self::Waiting { claims } => write!(f, "waits for {claims} claims of the old config"),
            Self::Idle => f.write_str("is idle"),
            Self::Killed => f.write_str("is killed"),
            Self::Crashed { how } => f.write_str(how),
            Self::Struck { fault, victim } => write!(f, "FAULT {fault}: {victim}"),
            Self::Emptied { .. } => f.write_str("EMPTIED"),
            Self::Healed { .. } => f.write_str("HEALED"),
            Self::Left { keys } => write!(f, "the store holds {keys:?}"),
        }
    }
}
