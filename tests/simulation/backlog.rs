//! Calls that wait to begin, because their client has more requests than the store can take at once.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold::{ErrorKind, Guard, Locks, Request, Result};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep};

use crate::client::Client;
use crate::judge::Judge;
use crate::network::Weather;
use crate::plan::{Config, Plan};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// At a millisecond each, the store takes a second for this many.
const CROWD: usize = 1000;

/// A client that has taken a few locks, and so knows how long its stores take.
async fn open(config: Config, service: Duration) -> (Locks, Arc<Judge>) {
    let mut random = Rng::with_seed(1);
    let weather = Weather { faults: 0, service };
    let clients = vec![(config, 0)];
    let plan = Plan { weather, clients, request_timeout: SECOND, ..Plan::draw(&mut random) };
    let judge = Judge::new(&plan, false);
    let locks = Client::open(&judge, &plan, 0, None, &mut random).locks;
    for _ in 0..20 {
        locks.lock("first").await.unwrap().release().await.unwrap();
    }
    (locks, judge)
}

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
        let (locks, judge) = open(Config::Old, service).await;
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
fn post(request: Request) -> impl Future<Output = Result<Guard>> {
    let mut call = Box::pin(request.acquire());
    assert!((&mut call).now_or_never().is_none());
    call
}

fn send(request: Request) -> JoinHandle<Result<Guard>> {
    tokio::spawn(post(request))
}

/// Each call that has begun is one of them.
fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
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

#[tokio::test(start_paused = true)]
async fn a_burst_waits_to_begin_on_every_kind_of_route() {
    const BURST: usize = 10 * CROWD;
    for config in [Config::Old, Config::Also, Config::Moving] {
        let (locks, _judge) = open(config, Duration::ZERO).await;
        let call = |number| post(locks.request(format!("job/{number}")).wait(SECOND * 60));
        let before = tasks();
        let calls: Vec<_> = (0..BURST).map(call).collect();
        sleep(MILLISECOND).await;
        let new_tasks = tasks().saturating_sub(before);
        assert!(new_tasks < BURST / 2, "{config:?}: {new_tasks} tasks");
        drop(calls);
        locks.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_to_begin_although_its_name_is_still_being_released() {
    let (locks, _judge) = open(Config::Old, MILLISECOND).await;
    let job = |number| locks.request(format!("job/{number}"));
    let guards = join_all((0..CROWD).map(|number| job(number).acquire())).await;
    let _crowd: Vec<_> = (0..CROWD).map(|number| send(locks.request(format!("crowd/{number}")))).collect();
    drop(guards);
    sleep(MILLISECOND).await;
    let before = tasks();
    let _calls: Vec<_> = (0..CROWD).map(|number| post(job(number).wait(SECOND * 60))).collect();
    sleep(MILLISECOND).await;
    assert!(tasks() < before + CROWD / 2, "{before} tasks became {}", tasks());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_overdue_when_it_reaches_an_idle_client_is_not_overloaded() {
    for config in [Config::Old, Config::Also, Config::Moving] {
        let (locks, _judge) = open(config, Duration::ZERO).await;
        sleep(SECOND / 10).await;
        let call = post(locks.request("job").wait(MILLISECOND));
        // The clock moves on before the client's tasks run.
        advance(MILLISECOND * 2).await;
        assert_eq!(call.await.unwrap_err().kind(), ErrorKind::Unavailable, "{config:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn turns_take_no_permits_from_the_calls_that_have_them() {
    let (locks, _judge) = open(Config::Also, Duration::ZERO).await;
    // Each of a call's two requests takes up to 40 ms.
    let call = |number| post(locks.request(format!("job/{number}")).wait(MILLISECOND * 90));
    for guard in join_all((0..250).map(call)).await {
        assert!(guard.unwrap().is_held());
    }
}
