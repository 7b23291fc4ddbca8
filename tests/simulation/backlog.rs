//! Calls that wait to begin, because their client has more requests than the store can take at once.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use leasehold::{ErrorKind, Guard, Locks, Request, Result};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::judge::Judge;
use crate::network::Weather;
use crate::plan::{Config, Plan};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// At a millisecond each, the store takes a second for this many.
const CROWD: usize = 1000;

struct Scene {
    locks: Locks,
    judge: Arc<Judge>,
    /// The store's last sequence before the crowd came.
    sequence: u64,
    crowd: Vec<JoinHandle<Result<Guard>>>,
}

impl Scene {
    /// A client whose scheduler has no permit left, on a store that takes `service` for each request.
    async fn overloaded(service: Duration) -> Self {
        let mut random = Rng::with_seed(1);
        let weather = Weather { faults: 0, service };
        let clients = vec![(Config::Old, 0)];
        let plan = Plan { weather, clients, request_timeout: SECOND, ..Plan::draw(&mut random) };
        let judge = Judge::new(&plan, false);
        let locks = Client::open(&judge, &plan, 0, None, &mut random).locks;
        locks.lock("first").await.unwrap().release().await.unwrap();
        let sequence = judge.stores[0].table().counter;
        let call = |number| tokio::spawn(locks.request(format!("crowd/{number}")).acquire());
        let crowd = (0..CROWD).map(call).collect();
        sleep(SECOND / 10).await;
        Self { locks, judge, sequence, crowd }
    }

    /// Waits until the crowd is served, and returns how many claims the store has been given besides.
    async fn further_claims(self) -> usize {
        for call in self.crowd {
            drop(call.await.unwrap().unwrap());
        }
        sleep(SECOND * 2).await;
        let table = self.judge.stores[0].table();
        usize::try_from(table.counter - self.sequence).unwrap() - CROWD
    }
}

/// Sends the call now, so that calls are in the order of these lines.
fn send(request: Request) -> JoinHandle<Result<Guard>> {
    let mut call = Box::pin(request.acquire());
    assert!((&mut call).now_or_never().is_none());
    tokio::spawn(call)
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_to_begin_is_not_passed_by_a_later_one_for_its_name() {
    let scene = Scene::overloaded(MILLISECOND).await;
    // When its turn comes, it has so little time left that the scheduler would send every other request first.
    let first = send(scene.locks.request("job").wait(SECOND * 11 / 10));
    let second = send(scene.locks.request("job"));
    let guard = first.await.unwrap().unwrap();
    assert!(!second.is_finished());
    guard.release().await.unwrap();
    second.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_fails_at_its_own_limit_and_is_never_sent() {
    let scene = Scene::overloaded(MILLISECOND).await;
    let mut calls = Vec::new();
    // Each is due sooner than the one that is waited for when it comes.
    for millis in [300, 200, 100] {
        let name = format!("job/{millis}");
        let limit = MILLISECOND * millis;
        calls.push((Instant::now() + limit, send(scene.locks.request(&name).wait(limit)), name));
        sleep(MILLISECOND).await;
    }
    for (due, call, name) in calls.into_iter().rev() {
        let error = call.await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.lock()), (ErrorKind::Overloaded, Some(&*name)));
        assert!((due..due + MILLISECOND * 5).contains(&Instant::now()), "{name}: {:?} late", due.elapsed());
    }
    assert_eq!(scene.further_claims().await, 0);
}

#[tokio::test(start_paused = true)]
async fn those_that_are_cancelled_are_never_sent_and_keep_no_permit() {
    let scene = Scene::overloaded(MILLISECOND).await;
    let patient = |name: String| scene.locks.request(name).wait(SECOND * 60);
    for number in 0..CROWD {
        assert!(patient(format!("cancelled/{number}")).acquire().now_or_never().is_none());
    }
    patient("last".into()).acquire().await.unwrap().release().await.unwrap();
    assert_eq!(scene.further_claims().await, 1);
}

#[tokio::test(start_paused = true)]
async fn closing_the_client_fails_them_at_once() {
    // No answer frees a permit at the moment of the close.
    let scene = Scene::overloaded(MILLISECOND * 20).await;
    let call = |number| send(scene.locks.request(format!("job/{number}")).wait(SECOND * 60));
    let calls: Vec<_> = (0..CROWD).map(call).collect();
    sleep(MILLISECOND).await;
    let began = Instant::now();
    let locks = scene.locks.clone();
    let _closing = tokio::spawn(async move { locks.close().await });
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn an_owner_reenters_its_lock_without_waiting_for_a_turn() {
    let scene = Scene::overloaded(MILLISECOND).await;
    let owner = scene.locks.owner();
    let _outer = owner.lock("job").await.unwrap();
    let call = |number| tokio::spawn(scene.locks.request(format!("more/{number}")).acquire());
    let _more: Vec<_> = (0..CROWD).map(call).collect();
    sleep(SECOND / 10).await;
    owner.request("job").wait(MILLISECOND * 10).acquire().await.unwrap().release().await.unwrap();
}
