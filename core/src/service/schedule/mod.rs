//! Work that runs at set times, on one replica of the fleet.
//!
//! The schedule's mark says up to when its ticks are settled. At each tick every replica queues for the lock of the
//! schedule's name, and reads the mark and the store's clock under it. The first runs the tick and moves the mark on.
//! The others find nothing due, unless that run failed or died. Between ticks no lock is held.

mod clock;
mod runner;
mod timetable;

use self::clock::store_time;
use self::runner::Runner;
pub use self::timetable::Tick;
use self::timetable::{Timetable, second_of};
use super::replica::Replica;
use super::term::{Term, WorkOutput};
use crate::{Client, Result};

/// Work that runs at the ticks of a cron expression, each on one replica and never beside another tick.
///
/// It uses the lock and the mark of its name, so the store must keep marks. Ticks follow the store's clock.
#[derive(Debug)]
#[must_use = "a schedule does nothing until it is run"]
pub struct Schedule {
    replica: Replica,
    timetable: Timetable,
}

/// What the store knows of a schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// The schedule's name.
    pub name: String,
    /// The configured name of the store that has its mark.
    pub store: String,
    /// Its cron expression.
    pub cron: String,
    /// The name of its time zone.
    pub zone: String,
    /// The last tick that succeeded, if any has.
    pub last_success: Option<Tick>,
    /// The first tick that is still to come.
    pub next_tick: Tick,
}

impl Client {
    /// The schedule of this name, in UTC.
    pub fn schedule(&self, name: &str, cron: &str) -> Result<Schedule> {
        Ok(Schedule { replica: Replica::new(self, name), timetable: Timetable::new(cron, "UTC")? })
    }

    /// The schedules whose names start with a prefix, by name.
    pub async fn schedules(&self, prefix: &str) -> Result<Vec<ScheduleInfo>> {
        let mut schedules = Vec::new();
        for mark in self.mark_entries(prefix).await? {
            let Some(note) = mark.details.schedule else { continue };
            // A later release may know a zone that this one does not.
            let Ok(timetable) = Timetable::new(&note.cron, &note.zone) else { continue };
            let now = second_of(store_time(self, &mark.name).await?.at);
            schedules.push(ScheduleInfo {
                last_success: note.succeeded.and_then(|second| timetable.tick_at(second)),
                next_tick: timetable.first_after(now.max(note.settled))?,
                name: mark.name,
                store: mark.store.to_string(),
                cron: note.cron,
                zone: note.zone,
            });
        }
        Ok(schedules)
    }
}

impl Schedule {
    common_terms!();

    /// Reads the expression in this time zone, such as `Europe/Berlin`. A job at fixed times of day runs once on the
    /// days when clocks change. It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) for an unknown zone.
    pub fn zone(mut self, zone: &str) -> Result<Self> {
        self.timetable = Timetable::new(&self.timetable.expression, zone)?;
        Ok(self)
    }

    /// Calls `work` for each tick that this replica gets, until the client closes.
    ///
    /// A tick has succeeded if its work returns no error with the lock held, and has not seen that it is asked to
    /// [stop](Term::stopping). Any other is tried again, here or elsewhere, until the next is due. After a time with no
    /// replica the last missed tick runs at once, and a schedule's first start runs none.
    ///
    /// It fails, and is cancelled, as [`Singleton::run`](crate::Singleton::run).
    pub async fn run<F: Future<Output: WorkOutput>>(self, work: impl FnMut(Tick, Term) -> F) -> Result<()> {
        self.replica.repeat(Runner::new(&self.replica, &self.timetable, work)).await
    }
}
