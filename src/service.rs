//! The ways to start work that a fleet of replicas keeps going.

use crate::{Locks, Partitions, Singleton};

impl Locks {
    /// Prepares work that runs on one replica at a time, until the client closes.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let relay = locks.singleton("outbox").label("10.0.0.7:8080").run(async |term| {
    ///     println!("relaying under token {}", term.token());
    ///     term.stopping().await;
    /// });
    /// tokio::try_join!(relay, locks.close())?;
    /// # Ok(()) }
    /// ```
    pub fn singleton(&self, name: impl AsRef<str>) -> Singleton {
        self.0.singleton(name.as_ref())
    }

    /// Prepares `count` parts of some work, from 1 to [`MAX_PARTITIONS`](crate::MAX_PARTITIONS), which the replicas
    /// share evenly until their clients close.
    pub fn partitions(&self, name: impl AsRef<str>, count: u32) -> Partitions {
        self.0.partitions(name.as_ref(), count)
    }
}

#[cfg(feature = "schedule")]
impl Locks {
    /// Prepares work that one replica runs at each tick of a cron expression, until the client closes.
    ///
    /// The expression has five fields, or six with seconds first, and is read in UTC unless a
    /// [zone](crate::Schedule::zone) is given. It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for one that
    /// is malformed or never fires.
    pub fn schedule(&self, name: impl AsRef<str>, cron: &str) -> crate::Result<crate::Schedule> {
        self.0.schedule(name.as_ref(), cron)
    }

    /// The schedules whose names start with `prefix`, by name, each with its last success and its next tick. It fails
    /// as [`inspect`](Self::inspect).
    pub async fn schedules(&self, prefix: impl AsRef<str>) -> crate::Result<Vec<crate::ScheduleInfo>> {
        self.0.schedules(prefix.as_ref()).await
    }
}
