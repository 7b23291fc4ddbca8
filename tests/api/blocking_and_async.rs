//! `leasehold::blocking` in a program that also has a tokio runtime: a call works or is refused, and never hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use leasehold::blocking::Locks;
use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Outcome, Result};
use tokio::runtime::Builder;
use tokio::task::{LocalSet, block_in_place, spawn_blocking};

use crate::{kind, namespace};

const MOMENT: Duration = Duration::from_millis(20);

fn url() -> String {
    format!("memory://?namespace={}", namespace())
}

/// Makes a deadlock a failure.
fn promptly<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = mpsc::channel();
    thread::spawn(move || done.send(test()).ok());
    result.recv_timeout(Duration::from_secs(30)).expect("the calls return")
}

/// More calls than tokio's budget allows a task between two yields, with waits among them.
fn many_calls(locks: &Locks) -> Result<()> {
    (0..300).try_for_each(|_| locks.lock("many")?.release())?;
    let held = locks.lock("many")?;
    assert_eq!(kind(locks.request("many").wait(MOMENT).acquire()), ErrorKind::Busy);
    held.release()
}

#[test]
fn work_may_panic_or_start_a_runtime() -> Result<()> {
    let locks = Locks::connect(url())?;
    assert!(
        catch_unwind(AssertUnwindSafe(|| locks.request("a").run(|_| panic!("in the work")).map(drop)))
            .is_err()
    );
    let work = |_: &_| Builder::new_current_thread().build().unwrap().block_on(async { 7 });
    assert_eq!(locks.request("a").wait(Duration::from_secs(20)).run(work)?, Outcome::Finished(7));
    Ok(())
}

/// Each call would wait for ever, as the lock's holder is the code that it blocks.
#[test]
fn a_call_in_async_code_is_refused_with_what_to_do_instead() {
    let call = || async {
        let shared = leasehold::Locks::connect(url()).await.unwrap();
        let (locks, _held) = (Locks::try_from(shared.clone()).unwrap(), shared.lock("a").await.unwrap());
        locks.lock("a").unwrap_err()
    };
    let errors = promptly(move || {
        let single = Builder::new_current_thread().build().unwrap();
        let multi = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let local = LocalSet::new();
        [
            single.block_on(call()),
            single.block_on(single.spawn(call())).unwrap(),
            multi.block_on(call()),
            multi.block_on(multi.spawn(call())).unwrap(),
            local.block_on(&multi, local.spawn_local(call())).unwrap(),
        ]
    });
    for error in errors {
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains("spawn_blocking"),
            "{error}"
        );
    }
}

#[test]
fn a_call_on_the_clients_own_thread_is_refused() {
    let shared = crate::client(&format!("stores.default.url = '{}'", url())).unwrap();
    let locks = Locks::try_from(shared.clone()).unwrap();
    let call = shared.runtime().spawn(async move { locks.close() });
    assert_eq!(kind(promptly(|| pollster::block_on(call)).unwrap()), ErrorKind::Unsupported);
}

#[test]
fn a_guard_that_is_released_in_async_code_is_freed_all_the_same() -> Result<()> {
    let locks = Locks::connect(url())?;
    let guard = locks.lock("a")?;
    let released = Builder::new_current_thread().build().unwrap().block_on(async { guard.release() });
    assert_eq!(kind(released), ErrorKind::Unsupported);
    locks.request("a").wait(Duration::from_secs(20)).acquire()?.release()
}

#[test]
fn calls_work_wherever_tokio_lets_a_thread_block() -> Result<()> {
    promptly(|| {
        let calls = || many_calls(&Locks::connect(url())?);
        let single = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let multi = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        single.block_on(async { spawn_blocking(calls).await }).unwrap()?;
        multi.block_on(async { block_in_place(calls) })?;
        multi.block_on(multi.spawn(async move { block_in_place(calls) })).unwrap()?;
        let _idle_runtime = single.enter();
        calls()
    })
}

#[tokio::test]
async fn a_test_stores_client_is_refused() -> Result<()> {
    let error = Locks::try_from(TestStore::new().client()?).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("memory://"), "{error}");
    Ok(())
}
