//! What piles up, or is asked again and again, while a server or a replica is slow or gone.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use leasehold::Locks;
use leasehold_testbed::{Topology, eventually};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::fleet::joined;
use crate::scene::{IMPATIENT, LONG, NAMESPACE, PATIENCE, Scene, Waiter, calls};

const MOMENT: Duration = Duration::from_millis(300);

async fn cycle(locks: &Locks, name: String) {
    locks.lock(name).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn redlock_sends_nothing_but_a_release_for_a_call_that_has_ended() {
    let scene = Scene::new(Topology::redlock(3)).await;
    let ((locks, link), node) = (scene.linked(LONG, "request_timeout = '5m'").await, scene.redis.member(0));
    // An acquire and a fence each set one field.
    let until_fields_are = async |count| {
        let is_there = || async { Ok((calls(node, "hsetnx").await >= count).then_some(())) };
        eventually("an acquire to arrive", PATIENCE, is_there).await.unwrap();
    };
    let first = locks.lock("first").await.unwrap();
    until_fields_are(2).await;

    // A node gets one batch at a time, so no reply that is held may be the fence's.
    sleep(MOMENT * 3).await;
    link.hold_replies();
    let under_way = tokio::spawn(locks.request("under way").acquire());
    until_fields_are(3).await;
    under_way.abort();
    let tries = (0..20).map(|number| locks.request(format!("job{number}")).wait(MOMENT).acquire());
    assert!(join_all(tries).await.iter().all(Result::is_err));
    link.heal();
    drop(first);
    locks.close().await.unwrap();
    assert_eq!(calls(node, "hsetnx").await, 3);
}

#[tokio::test]
async fn a_slow_node_of_redlock_is_not_sent_what_has_waited_too_long() {
    const LATE: Duration = Duration::from_secs(1);
    let scene = Scene::new(Topology::redlock(3)).await;
    let (locks, link) = scene.linked(LONG, "request_timeout = '2s'").await;
    cycle(&locks, "first".into()).await;
    let slow = link.member(0);
    slow.delay_replies(LATE);
    // Their releases alone are ten batches, of which the node takes one a second.
    for round in 0..50 {
        join_all((0..100).map(|number| cycle(&locks, format!("{round}/{number}")))).await;
    }
    sleep(LATE * 4).await;
    let sent = slow.sent().bytes;
    sleep(LATE * 2).await;
    // It may be probed.
    assert!(slow.sent().bytes - sent < 1000, "it was still sent {} bytes", slow.sent().bytes - sent);
}

#[tokio::test]
async fn a_dead_node_of_redlock_is_not_dialled_for_every_lock() {
    let scene = Scene::new(Topology::redlock(3)).await;
    let (locks, link) = scene.linked(LONG, "").await;
    let (dead, began) = (link.member(0), Instant::now());
    dead.cut();
    for number in 0..500 {
        cycle(&locks, format!("job{number}")).await;
    }
    let (dials, time) = (dead.sent().connections, began.elapsed());
    assert!(u128::from(dials) <= 5 + time.as_millis() / 40, "{dials} dials in {time:?}");
}

#[tokio::test]
async fn a_release_does_not_wait_with_the_acquires_for_a_replica() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    // An acquire waits for longer than the test.
    let (locks, _link) = scene.linked(LONG, "request_timeout = '5m'").await;
    let held = locks.lock("held").await.unwrap();
    scene.redis.member(1).freeze();
    let acquire = tokio::spawn(locks.request("job").acquire());
    let is_placed =
        || async { Ok((scene.redis.member(0).redis_command::<u64>("DBSIZE").await? > 2).then_some(())) };
    eventually("the acquire to arrive", PATIENCE, is_placed).await.unwrap();
    timeout(PATIENCE, held.release()).await.expect("the release is answered").unwrap();
    assert!(!acquire.is_finished());
}

#[tokio::test]
async fn a_node_that_cannot_be_dialled_makes_no_waiter_on_another_ask_again() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let (holder, (locks, link)) = (scene.client(LONG).await, scene.linked(LONG, IMPATIENT).await);
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let (_held, mut owners) = (try_join_all(names.map(|name| holder.lock(name))).await.unwrap(), Vec::new());
    for name in names {
        let slot = scene.redis.slot_of(&scene.key_of(name).await).await.unwrap();
        owners.push(scene.redis.owner_of(slot).await.unwrap());
    }
    let elsewhere = owners.iter().position(|owner| *owner != owners[0]).unwrap();
    let (home, failing) = (scene.redis.member(owners[0]), names[elsewhere]);
    let waiter = Waiter::enqueue(&locks, names[0]).await;

    link.member(owners[elsewhere]).cut();
    let fail = async || assert!(locks.try_lock(failing).await.is_err());
    fail().await;
    // The subscription may have been on that node, and has moved by now.
    sleep(MOMENT * 5).await;
    let before = calls(home, "evalsha").await;
    for _ in 0..10 {
        fail().await;
    }
    let asked = calls(home, "evalsha").await - before;
    assert!(asked < 5 && waiter.is_waiting(), "the waiter asked {asked} times");
}

#[tokio::test]
async fn waiters_for_many_of_another_librarys_locks_have_few_polls_under_way() {
    const NAMES: u64 = 1000;
    let scene = Scene::single().await;
    let link = scene.redis.link().unwrap();
    let other = link.store_table(NAMESPACE, LONG) + "request_timeout = '5m'";
    let locks = joined(&scene.table(LONG), &other, "set-nx").await;
    let pairs: String = (0..NAMES).map(|number| format!(" lock:coupon/{number:04} theirs")).collect();
    scene.command(&format!("MSET{pairs}")).await;
    let calls_made = (0..NAMES).map(|number| locks.request(format!("coupon/{number:04}")).acquire());
    let waiters: JoinSet<_> = calls_made.collect();
    let all_poll = || async { Ok((calls(scene.redis.member(0), "pttl").await > NAMES * 5).then_some(())) };
    eventually("every call to poll", PATIENCE, all_poll).await.unwrap();

    link.hold_replies();
    let before = calls(scene.redis.member(0), "pttl").await;
    sleep(MOMENT * 3).await;
    let under_way = calls(scene.redis.member(0), "pttl").await - before;
    assert!(under_way <= 256, "{under_way} polls were under way");
    link.heal();
    scene.command(&format!("DEL{}", pairs.replace(" theirs", ""))).await;
    assert!(timeout(PATIENCE, waiters.join_all()).await.unwrap().iter().all(Result::is_ok));
}
