//! The locks without an async runtime.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use leasehold::blocking::Locks;
use leasehold::{ErrorKind, Loss, Outcome};

fn client() -> Locks {
    Locks::connect(format!("memory://?ttl=1s&namespace={}", crate::namespace())).unwrap()
}

#[test]
fn threads_take_turns_with_rising_tokens() {
    let (locks, last) = (client(), AtomicU64::new(0));
    let turn = || {
        let outcome = locks.request("counter").run(|guard| {
            let before = last.load(Ordering::SeqCst);
            thread::yield_now();
            assert!(
                before < guard.token().get() && last.swap(guard.token().get(), Ordering::SeqCst) == before
            );
        });
        assert_eq!(outcome.unwrap(), Outcome::Finished(()));
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..50).for_each(|_| turn())))));
    assert_eq!(locks.list("").unwrap(), []);
    locks.close().unwrap();
}

#[test]
fn a_lock_is_renewed_while_its_thread_waits_for_another() {
    let (locks, longer_than_the_ttl) = (client(), Duration::from_millis(1300));
    let owner = locks.owner();
    let (both, again) = (owner.lock_all(["a", "b"]).unwrap(), owner.lock("a").unwrap());
    assert_eq!(both.token("a"), Some(again.token()));
    assert_eq!(crate::kind(locks.request("b").shared().wait(longer_than_the_ttl).acquire()), ErrorKind::Busy);
    both.release().unwrap();
    assert!(locks.try_lock("a").unwrap().is_none() && locks.try_lock("b").unwrap().is_some());
}

#[test]
fn work_that_outlasts_its_lock_is_late_and_work_after_it_does_not_begin() {
    let locks = client();
    let outcome = locks.request("job").run(|guard| {
        assert!(locks.evict_now("job", guard.token()).unwrap());
        "done"
    });
    assert_eq!(outcome.unwrap(), Outcome::Late("done", Loss::Removed));

    let guard = locks.request("brief").max_hold(Duration::from_millis(20)).acquire().unwrap();
    assert_eq!(guard.lost().unwrap(), Loss::MaxHold);
    assert_eq!(guard.run(|_| "done"), Outcome::Cancelled(Loss::MaxHold));
}

#[test]
fn a_task_is_refused_and_its_blocking_thread_is_served() {
    use tokio::runtime::Builder;

    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let locks = client();
        builder.build().unwrap().block_on(async {
            let (in_task, on_thread) = (locks.clone(), locks.clone());
            assert_eq!(crate::kind(locks.lock("a")), ErrorKind::Unsupported);
            let error = tokio::spawn(async move { in_task.lock("a") }).await.unwrap().unwrap_err();
            assert!(error.to_string().contains("spawn_blocking"), "{error}");
            let guard = tokio::task::spawn_blocking(move || on_thread.lock("a")).await.unwrap().unwrap();
            assert_eq!(guard.run(|_| 7), Outcome::Finished(7));
        });
        locks.request("a").wait(Duration::from_secs(30)).acquire().unwrap().release().unwrap();
    }
}

#[test]
fn work_is_due_until_it_has_succeeded() {
    let locks = client();
    let run = |result: Result<(), ()>| locks.request("job").once_per(Duration::from_secs(60)).run(|_| result);
    for result in [Err(()), Ok(())] {
        assert_eq!(run(result).unwrap(), Outcome::Finished(result));
    }
    assert!(run(Ok(())).unwrap_err().due_in().is_some());
    assert!(locks.marks("").unwrap().len() == 1 && locks.clear_mark("job").unwrap() && run(Ok(())).is_ok());
}
