//! What an error lets its caller decide, and the manual's table of that.

use std::cell::Cell;
use std::error::Error as _;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use leasehold::testing::TestStore;
use leasehold::{Error, ErrorKind, Locks, Loss, Outcome, Result, locked};
use tokio::time::sleep;

use crate::{client, kind, namespace};

const HOUR: Duration = Duration::from_secs(3600);

/// The table's rows, without their second and last cells.
fn table() -> Vec<[&'static str; 3]> {
    let rows = include_str!("../../docs/errors.md").lines().filter_map(|line| line.strip_prefix("| `"));
    let cells = rows.map(|row| row.split(" | ").collect::<Vec<_>>()).filter(|cells| cells.len() == 5);
    cells.map(|cells| [cells[0], cells[2], cells[3]]).collect()
}

/// The error of a call that has work to do, and whether that began.
async fn attempt(request: leasehold::Request) -> (Error, bool) {
    let began = Cell::new(false);
    (request.run(|_| async { began.set(true) }).await.unwrap_err(), began.get())
}

/// One error for each of the table's rows, in its order.
async fn one_of_each() -> Result<Vec<(Error, bool)>> {
    let store = TestStore::new();
    let (locks, second) = (store.client()?, Duration::from_secs(1));
    let (held, lost) = (locks.lock("held").await?, locks.lock("lost").await?);
    locks.request("done").once_per(HOUR).acquire().await?.complete().await?;
    let strict =
        client(&format!("stores.default.url = 'memory://?namespace={}&max_waiters=1'", namespace()))?;
    let _first = strict.lock("full").await?;
    let overloaded = tokio::select! {
        biased;
        ended = attempt(strict.request("full")) => ended,
        ended = attempt(strict.request("full")) => ended,
    };
    let mut errors = vec![
        attempt(locks.request("held").wait(second)).await,
        (locks.request("done").once_per(HOUR).acquire().await.unwrap_err(), false),
        overloaded,
    ];
    store.lose("lost");
    let lost = lost.release().await.unwrap_err();
    store.set_available(false);
    errors.extend([
        attempt(locks.request("free")).await,
        (held.release().await.unwrap_err(), true),
        (lost, true),
    ]);
    let _ = locks.close().await;
    errors.extend([
        attempt(locks.request("free")).await,
        attempt(locks.request("")).await,
        attempt(locks.request("free").require_cp()).await,
        (Error::new(ErrorKind::Denied, "no login"), false),
        (client("stores.default.backend = 'none'").unwrap_err(), false),
    ]);
    Ok(errors)
}

#[tokio::test(start_paused = true)]
async fn the_manuals_table_says_what_the_errors_do() -> Result<()> {
    let rows: Vec<_> = table().into_iter().filter(|[result, ..]| !result.starts_with("Outcome::")).collect();
    let errors = one_of_each().await?;
    assert_eq!(rows.len(), errors.len());
    for ([result, ran, retry], (error, began)) in rows.into_iter().zip(errors) {
        assert!(result.starts_with(&format!("{:?}`", error.kind())), "{result}: {error:?}");
        let says = (ran != "no", retry == "yes", result.contains("due_in"));
        assert_eq!(says, (began, error.is_retryable(), error.due_in().is_some()), "{result}: {error}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_lock_and_its_store() -> Result<()> {
    let errors = one_of_each().await?;
    let names: Vec<_> = errors.iter().map(|(error, _)| error.lock().zip(error.store())).collect();
    let expected = ["held", "done", "full", "free", "held", "lost", "free", "", "free", "", ""];
    assert_eq!(names, expected.map(|name| (!name.is_empty()).then_some((name, "default"))));

    let locks = TestStore::new().client()?;
    let _held = locks.lock("b").await?;
    let busy = locks.request_all(["a", "b", "c"]).wait(HOUR).acquire().await.unwrap_err();
    assert_eq!(busy.lock(), Some("b"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_operators_call_names_its_lock_too() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let token = locks.lock("a").await?.token();
    store.set_available(false);
    let errors = [
        locks.inspect("a").await.err(),
        locks.evict("a", token).await.err(),
        locks.clear_mark("a").await.err(),
    ];
    assert_eq!(errors.each_ref().map(|error| error.as_ref()?.lock()), [Some("a"); 3]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_that_follows_work_is_retryable() -> Result<()> {
    let store = TestStore::new().ttl(HOUR);
    let locks = store.client()?;
    let (once, both) =
        (locks.request("a").once_per(HOUR).acquire().await?, locks.lock_all(["b", "c"]).await?);
    store.set_available(false);
    for result in [once.complete().await, both.release().await, locks.close().await] {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && !error.is_retryable(), "{error}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_source_of_an_expiry_is_why_the_renewal_failed() -> Result<()> {
    let store = TestStore::new();
    let guard = store.client()?.lock("a").await?;
    store.set_available(false);
    assert_eq!(guard.lost().await, Loss::Expired);
    let error = guard.release().await.unwrap_err();
    let cause = error.source().and_then(|cause| cause.downcast_ref::<Error>());
    assert_eq!(cause.map(Error::kind), Some(ErrorKind::Unavailable), "{error:?}");

    let refused = Error::unavailable("no way").with_source(std::io::Error::other("refused")).clone();
    assert!(refused.source().is_some_and(|cause| cause.is::<std::io::Error>()));
    assert!(Error::from(Loss::Removed).source().is_none());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_skip_says_when_the_work_is_due() -> Result<()> {
    let locks = TestStore::new().client()?;
    let once = || locks.request("a").once_per(HOUR);
    let work = |_| sleep(HOUR / 4).map(Ok::<_, ()>);
    assert_eq!(once().run(work).await?, Outcome::Finished(Ok(())));
    let due_in = once().acquire().await.unwrap_err().due_in().unwrap();
    assert!(due_in.abs_diff(HOUR * 3 / 4) < Duration::from_secs(1), "{due_in:?}");
    sleep(due_in - Duration::from_secs(1)).await;
    assert!(once().try_acquire().await?.is_none());
    sleep(Duration::from_secs(1)).await;
    once().acquire().await?.abandon().await
}

type Text = std::result::Result<String, Box<dyn std::error::Error>>;

#[locked(
    locks = locks,
    name = "job",
    once_per = "1h",
    late = |result, error| result.map(|text| format!("{} after {:?}", text.trim(), error.lock()))
)]
async fn job(locks: &Locks, step: impl AsyncFnOnce() -> Text) -> Text {
    step().await
}

#[locked(locks = locks, name = "plain")]
async fn plain(locks: &Locks, store: &TestStore) -> Result<bool> {
    Ok(store.lose("plain"))
}

#[tokio::test(start_paused = true)]
async fn the_attribute_keeps_a_late_value_and_marks_only_a_success() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let error_of = |result: Text| *result.unwrap_err().downcast::<Error>().unwrap();

    let late = job(&locks, async || Ok(format!("{} ", store.lose("job")))).await;
    assert_eq!(late.unwrap(), "true after Some(\"job\")");
    let cancelled = job(&locks, async || {
        store.lose("job");
        std::future::pending().await
    });
    let cancelled = error_of(cancelled.await);
    assert_eq!((cancelled.loss(), cancelled.lock()), (Some(Loss::Removed), Some("job")));
    assert_eq!(job(&locks, async || Err("failed".into())).await.unwrap_err().to_string(), "failed");

    assert_eq!(job(&locks, async || Ok("done".into())).await.unwrap(), "done");
    assert!(error_of(job(&locks, async || unreachable!()).await).due_in().is_some());
    sleep(HOUR).await;
    assert_eq!(job(&locks, async || Ok("again".into())).await.unwrap(), "again");

    assert_eq!(kind(plain(&locks, &store).await), ErrorKind::Lost);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listing_streams_every_page_and_ends_after_an_error() -> Result<()> {
    let store = TestStore::new();
    let (locks, mut guards) = (store.client()?, Vec::new());
    let names: Vec<_> = (0..2000).map(|number| format!("in/{number:04}")).collect();
    for name in names.iter().map(String::as_str).chain(["out"]) {
        guards.push(locks.lock(name).await?);
    }
    assert!(locks.list("in/").next_page().await?.is_some_and(|page| page.len() < names.len()));
    let listed = locks.list("in/").into_stream().map_ok(|claim| claim.name).try_collect::<Vec<_>>();
    assert_eq!(tokio::spawn(listed).await.unwrap()?, names);

    let mut stream = locks.list("in/").into_stream();
    assert!(stream.try_next().await?.is_some());
    store.set_available(false);
    let mut rest: Vec<_> = stream.collect().await;
    assert_eq!(kind(rest.pop().unwrap()), ErrorKind::Unavailable);
    assert!(rest.iter().all(Result::is_ok));
    Ok(())
}
