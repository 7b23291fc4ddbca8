//! A server that restarts, or forgets its scripts or the time.

use std::time::Duration;

use leasehold::{Loss, Severity};
use leasehold_testbed::Topology;
use tokio::time::timeout;

use crate::scene::{LONG, SHORT, Scene, Waiter, findings, regain, until_renewed};

#[tokio::test]
async fn holds_and_waits_survive_a_restart_of_a_durable_server() {
    let scene = Scene::new(Topology::redis().durable()).await;
    let locks = scene.client(Duration::from_secs(8)).await;
    assert_eq!(findings(&locks, Severity::Warning).await, "");
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&scene.client(LONG).await, "job").await;
    let queued = locks.inspect("job").await.unwrap().remove(1);

    scene.redis.member(0).restart().await.unwrap();
    until_renewed(&held).await;
    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    assert_eq!(waiter.granted().await.token(), queued.token);
}

#[tokio::test]
async fn a_restart_without_data_is_a_loss_and_tokens_still_rise() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    assert!(findings(&locks, Severity::Warning).await.contains("appendfsync always"));
    let held = locks.lock("job").await.unwrap();

    scene.redis.member(0).restart().await.unwrap();
    assert_eq!(timeout(SHORT, held.lost()).await.unwrap(), Loss::Removed);
    assert!(regain(&locks, "job").await.token() > held.token());
}

#[tokio::test]
async fn flushed_scripts_are_sent_again() {
    let scene = Scene::single().await;
    let held = scene.client(SHORT).await.lock("job").await.unwrap();
    scene.command("SCRIPT FLUSH").await;
    until_renewed(&held).await;
    scene.command("SCRIPT FLUSH").await;
    held.release().await.unwrap();
}

#[tokio::test]
async fn tokens_rise_by_the_counter_while_the_clock_is_behind_it() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    // Near the largest number that Lua counts exactly, and so centuries ahead of the clock.
    let mut last = 9_000_000_000_000_001_u64;
    scene.command(&format!("HSET shop:{{0}}:record sequence {last}")).await;
    for _ in 0..3 {
        let token = locks.lock("job").await.unwrap().token().get();
        assert!(token > last && token < last + 10, "{token} after {last}");
        last = token;
    }
}
