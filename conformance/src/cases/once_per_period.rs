//! Work is skipped if a run of its name has succeeded within the period, and only then.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{ErrorKind, Locks, OnceGuard};
use tokio::time::sleep;

use super::residue::is_clean;
use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, SLACK, ensure, refused, soon, until, within};
use crate::stage::{NAME, Stage, Waiter, expiry, list};

list!("once_per_period":
    a_mark_ends_with_its_period_and_leaves_nothing[Marks, Residue],
    a_run_that_was_cut_off_leaves_no_mark[Marks, Link],
    calls_that_waited_for_a_run_skip_it_however_long_it_took[Marks, Fair],
    a_call_that_waited_for_a_failure_runs[Marks, Fair],
    a_mark_rides_out_an_outage_without_retries[Marks, Link, Settings],
    the_period_counts_from_the_grant[Marks],
    hosts_that_start_at_once_run_it_once[Marks],
    a_late_host_skips_it_whatever_its_clock_says[Marks],
    a_run_that_failed_or_was_dropped_leaves_no_mark[Marks],
    a_run_that_was_evicted_leaves_no_mark[Marks],
    a_mark_blocks_no_plain_lock_and_no_other_name[Marks],
    a_mark_is_listed_and_can_be_cleared[Marks],
    an_erasure_removes_marks[Marks],
);

const HOUR: Duration = Duration::from_secs(3600);

async fn begin(locks: &Locks, name: &str, period: Duration) -> Checked<OnceGuard> {
    Ok(soon("work that is due", locks.request(name).label("nightly").once_per(period).acquire()).await??)
}

async fn succeed(locks: &Locks, name: &str, period: Duration) -> Checked {
    Ok(begin(locks, name, period).await?.complete().await?)
}

async fn is_skipped(locks: &Locks, name: &str) -> Checked {
    let attempt = soon("work to be skipped", locks.request(name).once_per(HOUR).acquire()).await?;
    let due_in = refused(ErrorKind::Busy, "work that is not due", attempt)?.due_in();
    let is_right = due_in.is_some_and(|left| left > HOUR - PATIENCE * 4 && left <= HOUR);
    ensure!(is_right, "work that has just succeeded is due in {due_in:?}");
    Ok(())
}

async fn hosts_that_start_at_once_run_it_once(stage: &Stage) -> Checked {
    let work = async |_| -> Checked {
        sleep(MOMENT).await;
        Ok(())
    };
    let hosts = stage.clients(4).await?;
    let runs = hosts.iter().chain(&hosts).map(|locks| locks.request(NAME).once_per(HOUR).run(work));
    let (ran, skipped): (Vec<_>, Vec<_>) = join_all(runs).await.into_iter().partition(Result::is_ok);
    ensure!(ran.len() == 1, "the work ran {} times", ran.len());
    skipped.into_iter().try_for_each(|run| refused(ErrorKind::Busy, "a second run", run).map(drop))
}

/// There are more of them than one client keeps in the store.
async fn calls_that_waited_for_a_run_skip_it_however_long_it_took(stage: &Stage) -> Checked {
    let guard = begin(&stage.rival, NAME, MOMENT).await?;
    let locks = stage.client().await?;
    let waiters: Vec<_> =
        (0..12).map(|_| Waiter::start(locks.request(NAME).once_per(MOMENT).acquire())).collect();
    stage.queue_settles().await?;
    guard.complete().await?;
    for waiter in waiters {
        let skip = refused(ErrorKind::Busy, "a call that waited for a success", waiter.outcome().await?)?;
        ensure!(skip.due_in().is_some(), "a skip does not say that it is one: {skip}");
    }
    // A store may round a mark's life up to whole seconds.
    until(LEEWAY * 2, "the period to be over", async || Ok(locks.marks("").await?.is_empty())).await?;
    succeed(&locks, NAME, MOMENT).await
}

async fn a_call_that_waited_for_a_failure_runs(stage: &Stage) -> Checked {
    let guard = begin(&stage.rival, NAME, HOUR).await?;
    let waiter = stage.enqueue(NAME, stage.client().await?.request(NAME).once_per(HOUR).acquire()).await?;
    guard.abandon().await?;
    Ok(waiter.granted().await?.complete().await?)
}

async fn a_mark_rides_out_an_outage_without_retries(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting().with("retry_attempts", 0)).await?;
    let guard = begin(&locks, NAME, HOUR).await?;
    link.inject(Fault::Cut);
    let completion = Waiter::start(guard.complete());
    sleep(LEEWAY).await;
    link.heal();
    completion.outcome().await??;
    is_skipped(&stage.rival, NAME).await
}

async fn a_late_host_skips_it_whatever_its_clock_says(stage: &Stage) -> Checked {
    let first = stage.client().await?;
    succeed(&first, NAME, HOUR).await?;
    first.close().await?;
    let late = stage.client().await?;
    late.runtime().simulate_suspend(HOUR * 2);
    is_skipped(&late, NAME).await
}

async fn a_run_that_failed_or_was_dropped_leaves_no_mark(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let failed = locks.request(NAME).once_per(HOUR).run(async |_| Err::<(), _>("it failed")).await?;
    ensure!(failed.into_result()?.is_err(), "the work's failure did not reach its caller");
    drop(begin(&stage.rival, NAME, HOUR).await?);
    begin(&locks, NAME, HOUR).await?.abandon().await?;
    succeed(&stage.rival, NAME, HOUR).await
}

/// Its client has not noticed yet, so the store must refuse the mark.
async fn a_run_that_was_evicted_leaves_no_mark(stage: &Stage) -> Checked {
    let guard = begin(&stage.client().await?, NAME, HOUR).await?;
    stage.evict(NAME, guard.token()).await?;
    refused(ErrorKind::Lost, "the end of an evicted run", guard.complete().await)?;
    succeed(&stage.rival, NAME, HOUR).await
}

/// As when its host is killed.
async fn a_run_that_was_cut_off_leaves_no_mark(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = begin(&locks, NAME, HOUR).await?;
    link.inject(Fault::Silence);
    let next = stage.rival.request(NAME).once_per(HOUR).acquire();
    let next = within(expiry(guard.ttl()), "the next host to take over", next).await??;
    link.heal();
    refused(ErrorKind::Lost, "the end of a lost run", guard.complete().await)?;
    next.abandon().await?;
    succeed(&stage.rival, NAME, HOUR).await
}

async fn the_period_counts_from_the_grant(stage: &Stage) -> Checked {
    let guard = begin(&stage.rival, NAME, HOUR).await?;
    sleep(LEEWAY * 2).await;
    guard.complete().await?;
    let marks = stage.rival.marks("").await?;
    // A store may round a mark's life up to whole seconds.
    ensure!(marks.len() == 1 && marks[0].age >= LEEWAY, "a run of {:?} has left {marks:?}", LEEWAY * 2);
    Ok(())
}

async fn a_mark_ends_with_its_period_and_leaves_nothing(stage: &Stage) -> Checked {
    const PERIOD: Duration = Duration::from_secs(4);
    let (locks, began) = (stage.client().await?, std::time::Instant::now());
    succeed(&locks, NAME, PERIOD).await?;
    succeed(&locks, "never again", PERIOD).await?;
    locks.close().await?;
    let is_due = async || Ok(stage.rival.request(NAME).once_per(PERIOD).try_acquire().await?.is_some());
    until(PERIOD + SLACK + LEEWAY, "the work to be due again", is_due).await?;
    ensure!(began.elapsed() >= PERIOD, "the work was due again after {:?}", began.elapsed());
    until(PATIENCE, "the marks to end", async || Ok(stage.rival.marks("").await?.is_empty())).await?;
    // A store may collect as a side effect of other work.
    let other = stage.open(stage.brief()).await?;
    succeed(&other, "other", HOUR).await?;
    other.clear_mark("other").await?;
    is_clean(stage, PATIENCE).await
}

async fn a_mark_blocks_no_plain_lock_and_no_other_name(stage: &Stage) -> Checked {
    succeed(&stage.client().await?, "a/b", HOUR).await?;
    stage.is_freed("a/b").await?;
    until(PATIENCE, "no claim to be listed", async || Ok(list(&stage.rival, "").await?.is_empty())).await?;
    for name in ["a", "a/", "a/b/c", "a/bc", "A/B", "a/*", "a%2Fb", "{a/b}"] {
        succeed(&stage.rival, name, HOUR).await?;
    }
    succeed(&stage.open(stage.beside("-other")).await?, "a/b", HOUR).await?;
    is_skipped(&stage.rival, "a/b").await
}

async fn a_mark_is_listed_and_can_be_cleared(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    for name in ["job/é 2", "job/1", "jobless"] {
        succeed(&locks, name, HOUR).await?;
    }
    let marks = stage.rival.marks("job/").await?;
    ensure!(marks.iter().map(|mark| &mark.name).eq(["job/1", "job/é 2"]), "the marks of job/ are {marks:?}");
    let is_own = marks[0].label.as_deref() == Some("nightly") && marks[0].pid == std::process::id();
    ensure!(is_own, "a mark does not say whose run it was: {marks:?}");
    ensure!(stage.rival.clear_mark("job/1").await?, "a mark could not be cleared");
    ensure!(!stage.rival.clear_mark("job/1").await?, "a mark was cleared twice");
    succeed(&locks, "job/1", HOUR).await?;
    is_skipped(&locks, "job/é 2").await
}

async fn an_erasure_removes_marks(stage: &Stage) -> Checked {
    succeed(&stage.rival, NAME, HOUR).await?;
    stage.settles_at(NAME, 0).await?;
    stage.rival.erase_namespace().await?;
    succeed(&stage.client().await?, NAME, HOUR).await
}
