//! Each tick runs on one replica, and never beside another. One that failed is tried again, and one that was missed is
//! made up for.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leasehold::{Locks, Tick};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, ensure, until};
use crate::stage::{NAME, Stage, Waiter, expiry};

list!("schedule":
    a_tick_that_died_is_taken_over[Marks, Link],
    each_tick_runs_once_and_alone[Marks],
    a_tick_that_failed_is_tried_again[Marks],
    only_the_last_missed_tick_is_made_up_for[Marks],
    a_first_start_runs_nothing_and_is_listed[Marks],
);

const EACH_SECOND: &str = "* * * * * *";

/// The ticks that were begun, in order.
type Runs = Rc<RefCell<Vec<Tick>>>;

/// A replica whose work for each tick is what `work` gives.
fn replica<F>(
    locks: &Locks,
    cron: &str,
    runs: &Runs,
    mut work: impl FnMut() -> F + 'static,
) -> Checked<Waiter<()>>
where
    F: Future<Output = Result<(), &'static str>> + 'static,
{
    let runs = runs.clone();
    Ok(Waiter::start(locks.schedule(NAME, cron)?.run(move |tick, _| {
        runs.borrow_mut().push(tick);
        work()
    })))
}

async fn reaches(runs: &Runs, count: usize) -> Checked {
    until(PATIENCE, &format!("{count} runs"), async || Ok(runs.borrow().len() >= count)).await
}

async fn last_success(stage: &Stage) -> Checked<Option<Tick>> {
    Ok(stage.rival.schedules(NAME).await?.first().and_then(|schedule| schedule.last_success))
}

/// A client that is connected, so that its first start does not miss a tick that comes soon.
async fn connected(stage: &Stage) -> Checked<Locks> {
    let locks = stage.client().await?;
    locks.lock(NAME).await?.release().await?;
    Ok(locks)
}

/// An expression for `count` ticks a second apart, the first of them soon, and no others in the same hour.
fn a_few_ticks(count: u64) -> Checked<String> {
    let soonest = (SystemTime::now() + LEEWAY * 2).duration_since(UNIX_EPOCH)?.as_secs();
    let first = if soonest % 60 + count > 60 { soonest.next_multiple_of(60) } else { soonest };
    Ok(format!("{}-{} {} * * * *", first % 60, first % 60 + count - 1, first / 60 % 60))
}

async fn each_tick_runs_once_and_alone(stage: &Stage) -> Checked {
    let (runs, running, overlaps) = (Runs::default(), Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    for locks in stage.clients(3).await? {
        let (running, overlaps) = (running.clone(), overlaps.clone());
        replica(&locks, EACH_SECOND, &runs, move || {
            overlaps.set(overlaps.get() + running.replace(1));
            let running = running.clone();
            async move {
                // It outlasts the next tick.
                sleep(MOMENT * 4).await;
                running.set(0);
                Ok(())
            }
        })?;
    }
    reaches(&runs, 4).await?;
    let runs = runs.borrow().clone();
    ensure!(overlaps.get() == 0, "ticks ran side by side");
    ensure!(runs.is_sorted_by(|earlier, later| earlier < later), "a tick ran twice: {runs:?}");
    ensure!(runs.iter().all(|tick| tick.time() <= SystemTime::now() + LEEWAY), "a tick ran early: {runs:?}");
    let listed = last_success(stage).await?;
    ensure!(listed >= Some(runs[2]), "after {runs:?} the last success is listed as {listed:?}");
    Ok(())
}

async fn a_tick_that_failed_is_tried_again(stage: &Stage) -> Checked {
    let clients = [connected(stage).await?, connected(stage).await?];
    let (runs, cron) = (Runs::default(), a_few_ticks(1)?);
    for locks in clients {
        let attempts = runs.clone();
        replica(&locks, &cron, &runs, move || {
            std::future::ready(if attempts.borrow().len() < 4 { Err("it failed") } else { Ok(()) })
        })?;
    }
    until(PATIENCE, "the tick to succeed", async || Ok(last_success(stage).await?.is_some())).await?;
    sleep(LEEWAY).await;
    let runs = runs.borrow();
    ensure!(runs[..] == [runs[0]; 4], "three failures and a success were {runs:?}");
    Ok(())
}

async fn a_tick_that_died_is_taken_over(stage: &Stage) -> Checked {
    let (runs, setup) = (Runs::default(), stage.brief());
    let limit = expiry(setup.ttl());
    let (locks, link) = stage.linked(setup).await?;
    let cron = a_few_ticks(1)?;
    replica(&locks, &cron, &runs, pending)?;
    reaches(&runs, 1).await?;
    replica(&stage.client().await?, &cron, &runs, async || Ok(()))?;
    link.inject(Fault::Silence);
    until(limit + LEEWAY, "the tick to succeed", async || Ok(last_success(stage).await?.is_some())).await?;
    let runs = runs.borrow();
    ensure!(runs[..] == [runs[0]; 2], "a death and a success were {runs:?}");
    Ok(())
}

async fn only_the_last_missed_tick_is_made_up_for(stage: &Stage) -> Checked {
    let (runs, first) = (Runs::default(), connected(stage).await?);
    let cron = a_few_ticks(3)?;
    replica(&first, &cron, &runs, async || Ok(()))?;
    until(PATIENCE, "the first start", async || Ok(!stage.rival.schedules(NAME).await?.is_empty())).await?;
    first.close().await?;
    let next_tick =
        async || Checked::Ok(stage.rival.schedules(NAME).await?.first().ok_or("no schedule")?.next_tick);
    let missed = next_tick().await?.time();
    let all_are_missed = async || Ok(next_tick().await?.time() > missed + Duration::from_secs(60));
    until(PATIENCE, "three ticks to pass", all_are_missed).await?;

    replica(&stage.client().await?, &cron, &runs, async || Ok(()))?;
    until(PATIENCE, "a tick to succeed", async || Ok(last_success(stage).await?.is_some())).await?;
    let times: Vec<_> = runs.borrow().iter().map(|tick| tick.time()).collect();
    ensure!(
        times == [missed + Duration::from_secs(2)],
        "after three ticks from {missed:?}, it ran {times:?}"
    );
    Ok(())
}

async fn a_first_start_runs_nothing_and_is_listed(stage: &Stage) -> Checked {
    let runs = Runs::default();
    replica(&stage.client().await?, "0 0 29 2 *", &runs, async || Ok(()))?;
    until(PATIENCE, "the first start", async || Ok(!stage.rival.schedules("").await?.is_empty())).await?;
    stage.settles_at(NAME, 0).await?;
    let listed = stage.rival.schedules("").await?.remove(0);
    ensure!(listed.name == NAME && listed.last_success.is_none(), "it is listed as {listed:?}");
    ensure!(
        listed.next_tick.to_string().ends_with("-02-29T00:00:00Z"),
        "its next tick is {}",
        listed.next_tick
    );
    ensure!(runs.borrow().is_empty() && stage.rival.marks("").await?.is_empty(), "it counts as having run");
    Ok(())
}
