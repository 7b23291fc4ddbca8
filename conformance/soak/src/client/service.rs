//! A singleton, partitions and a schedule. Each term enters the history as a guard, and is checked as any other.

use std::time::Duration;

use futures_util::future::try_join3;
use leasehold::{ErrorKind, Locks, Term};
use tokio::time::sleep;

use super::wire::Wire;
use crate::Result;
use crate::history::{Event, Lock, Time};

const PARTITIONS: u32 = 6;
const TICK_LENGTH: Duration = Duration::from_millis(200);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Runs those of the three that the store offers, under names that start with `prefix`, until the client finishes.
pub(super) async fn serve(locks: &Locks, wire: &Wire, job: usize, prefix: &str) -> Result<()> {
    let schedule = format!("{prefix}report");
    let relay = locks.singleton(format!("{prefix}relay")).run(|term| work(wire, job, term, Duration::MAX));
    let orders = locks
        .partitions(format!("{prefix}orders"), PARTITIONS)
        .run(|_, term| work(wire, job, term, Duration::MAX));
    let reports = locks.schedule(&schedule, "* * * * * *")?.run(|_, term| work(wire, job, term, TICK_LENGTH));
    let finishing = async {
        while !wire.is_finishing() {
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    tokio::select! {
        ended = try_join3(relay, if_offered(orders), if_offered(reports)) => drop(ended?),
        () = finishing => {}
    }
    // The mark would count as left behind. Under the lock, no write of it can still be on its way.
    let clearing = async {
        let guard = locks.lock(&schedule).await?;
        let cleared = locks.clear_mark(&schedule).await;
        guard.release().await.and(cleared.map(drop))
    };
    Ok(if_offered(clearing).await?)
}

async fn if_offered(call: impl Future<Output = leasehold::Result<()>>) -> leasehold::Result<()> {
    call.await.or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) })
}

/// Notes the end of a term, also of one whose work is dropped.
struct End<'a> {
    wire: &'a Wire,
    guard: u64,
    term: &'a Term,
}

impl Drop for End<'_> {
    fn drop(&mut self) {
        let loss = self.term.guard().loss().map(|loss| loss.as_str().into());
        self.wire.note(Time::now(), Event::Ended { guard: self.guard, loss });
    }
}

/// Shows that the term is valid until it is asked to stop, or for `length`.
async fn work(wire: &Wire, job: usize, term: Term, length: Duration) {
    let (guard, began) = (wire.next_guard(), Time::now());
    let lock = Lock { name: term.guard().name().into(), token: term.token().get() };
    wire.note(began, Event::Granted { guard, job, asked: began, limit: 1, locks: vec![lock] });
    let _end = End { wire, guard, term: &term };
    loop {
        // The clock is read first, so that the term was certainly valid then.
        let at = Time::now();
        if term.is_stopping() || at > began + length {
            return;
        }
        wire.note(at, Event::Held { guard, valid_for: term.guard().valid_for() });
        sleep(SAMPLE_INTERVAL).await;
    }
}
