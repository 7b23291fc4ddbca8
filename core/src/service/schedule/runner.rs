//! One replica's turns at a schedule.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::clock::store_time;
use super::timetable::{Tick, Timetable, second_of};
use crate::claim::{Details, ScheduleNote, millis};
use crate::service::backoff::Backoff;
use crate::service::replica::{Duty, Ending, Replica};
use crate::service::term::{Term, WorkOutput};
use crate::{Guard, Result};

/// The store's clock is read again this often, since the host's timers drift, and stand still while it is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// How long a mark outlasts the next tick. A start within that time is not taken for a first one.
const LONGEST_ABSENCE: Duration = Duration::from_secs(366 * 24 * 3600);

pub(super) struct Runner<'a, W> {
    replica: &'a Replica,
    timetable: &'a Timetable,
    work: W,
    /// What this replica last knew. It stands in for a mark that the store has lost, or never took.
    known: Option<ScheduleNote>,
    /// The tick to sleep for, once the mark is known to have nothing due before it.
    awaited: Option<Tick>,
    /// The tick that was last tried here, and the pauses after its failures.
    tried: Option<Tick>,
    backoff: Backoff,
}

impl<W: FnMut(Tick, Term) -> F, F: Future<Output: WorkOutput>> Duty for Runner<'_, W> {
    async fn turn(&mut self) -> Result<Duration> {
        let Replica { client, name, .. } = self.replica;
        client.routes().of(name)?.own_stores().try_for_each(|store| store.ensure_marks())?;
        if let Some(tick) = self.awaited {
            let now = store_time(client, name).await?;
            self.replica.store_works();
            if let Some(left) = tick.time().duration_since(now.at).ok().filter(|left| !left.is_zero()) {
                // A clock that shows whole seconds is watched through the last one, so that no tick starts that late.
                return Ok(left.saturating_sub(now.resolution).max(now.resolution / 10).min(LONGEST_SLEEP));
            }
            self.awaited = None;
        }
        let guard = self.replica.lock().await?;
        let pause = self.run_if_due(&guard).await;
        // A release that fails goes on in the background.
        let _ = guard.release().await;
        pause
    }
}

impl<'a, W: FnMut(Tick, Term) -> F, F: Future<Output: WorkOutput>> Runner<'a, W> {
    pub(super) fn new(replica: &'a Replica, timetable: &'a Timetable, work: W) -> Self {
        Self {
            replica,
            timetable,
            work,
            known: None,
            awaited: None,
            tried: None,
            backoff: Backoff::for_work(),
        }
    }

    /// Returns the pause before the next turn.
    async fn run_if_due(&mut self, guard: &Guard) -> Result<Duration> {
        let (replica, timetable) = (self.replica, self.timetable);
        let notes = guard.marks().await?.into_iter().filter_map(|mark| mark.details.schedule);
        let recorded = notes.max_by_key(|note| note.settled);
        let now = store_time(&replica.client, &replica.name).await?.at;
        let looked = replica.client.runtime().now();
        let mut note = self.reconcile(recorded.as_ref(), second_of(now));
        self.known = Some(note.clone());
        let due = timetable.due(note.settled, second_of(now));
        // A claim writes one note at most. An earlier write that arrived late would undo the record of a success.
        if due.is_none() && recorded.as_ref() != Some(&note) {
            record(guard, timetable, &note, second_of(now)).await?;
        }
        replica.store_works();

        if let Some(tick) = due {
            if self.tried.replace(tick) != Some(tick) {
                self.backoff.reset();
            }
            let work = &mut self.work;
            let ending = replica.serve(guard, &CancellationToken::new(), |term| work(tick, term)).await;
            if ending != Ending::Succeeded {
                let now = now + (replica.client.runtime().now() - looked);
                let until_next = timetable.first_after(tick.second())?.time().duration_since(now);
                return Ok(self.backoff.next_pause().min(until_next.unwrap_or_default()));
            }
            tracing::debug!(target: "leasehold", lock = ?replica.name, %tick, "tick succeeded");
            note.settled = tick.second();
            note.succeeded = Some(tick.second());
            self.known = Some(note.clone());
            record(guard, timetable, &note, second_of(now)).await?;
        }
        self.awaited = Some(timetable.first_after(note.settled)?);
        Ok(Duration::ZERO)
    }

    /// What the mark should say, from what it does say and what this replica knows.
    fn reconcile(&self, recorded: Option<&ScheduleNote>, now: u64) -> ScheduleNote {
        let settled = match (recorded, &self.known) {
            (Some(recorded), Some(known)) => recorded.settled.max(known.settled),
            (None, Some(known)) => known.settled,
            // Ticks that a changed expression would have had in the past were not missed.
            (Some(recorded), None) if !self.is_same(recorded) && !has_tick_due(recorded, now) => {
                recorded.settled.max(now)
            }
            (Some(recorded), None) => recorded.settled,
            (None, None) => now,
        };
        ScheduleNote {
            cron: self.timetable.expression.clone(),
            zone: self.timetable.zone_name().into(),
            settled,
            succeeded: recorded.into_iter().chain(&self.known).filter_map(|note| note.succeeded).max(),
        }
    }

    fn is_same(&self, note: &ScheduleNote) -> bool {
        note.cron == self.timetable.expression && note.zone == self.timetable.zone_name()
    }
}

fn has_tick_due(note: &ScheduleNote, now: u64) -> bool {
    Timetable::new(&note.cron, &note.zone).is_ok_and(|timetable| timetable.due(note.settled, now).is_some())
}

/// Writes the schedule's mark.
async fn record(guard: &Guard, timetable: &Timetable, note: &ScheduleNote, now: u64) -> Result<()> {
    let keep =
        Duration::from_secs(timetable.first_after(now)?.second().saturating_sub(now)) + LONGEST_ABSENCE;
    let details = Details {
        period: Some(millis(keep)),
        schedule: Some(note.clone()),
        ..Details::own(guard.runtime(), 0, Duration::ZERO)
    }
    .text();
    guard.set_marks(|| (details.clone(), keep)).await
}
