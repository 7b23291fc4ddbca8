//! Work that a fleet of replicas keeps going: a singleton, balanced partitions and a schedule.
//!
//! Each is a [`Duty`](replica::Duty), which a [`Replica`](replica::Replica) repeats until its client closes: get a
//! lock, work, let go, try again.

/// The terms that all three offer. Each has its [`Replica`](replica::Replica) in the field `replica`.
macro_rules! common_terms {
    () => {
        /// Stores up to [`MAX_LABEL_BYTES`](crate::MAX_LABEL_BYTES) of text, such as an address, with each lock that
        /// the work runs under.
        pub fn label(mut self, label: impl Into<String>) -> Self {
            self.replica.label = Some(label.into());
            self
        }

        /// Ends the term of work that has not called [`Term::beat`](crate::Term::beat) for this long, even in a
        /// blocked runtime. As with `max_hold`, only the token then stops work that wakes up.
        pub fn must_progress(mut self, limit: std::time::Duration) -> Self {
            self.replica.must_progress = Some(limit);
            self
        }

        /// Has the work asked to stop but never dropped, for work that minds its guard itself and must clean up.
        #[doc(hidden)]
        pub fn stops_by_itself(mut self) -> Self {
            self.replica.stops_by_itself = true;
            self
        }
    };
}

mod backoff;
mod partitions;
mod replica;
#[cfg(feature = "schedule")]
mod schedule;
mod singleton;
mod term;

pub use partitions::{MAX_PARTITIONS, Partitions};
#[cfg(feature = "schedule")]
pub use schedule::{Schedule, ScheduleInfo, Tick};
pub use singleton::Singleton;
pub use term::{Term, WorkOutput};
