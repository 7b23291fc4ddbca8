//! A claim that a backend's batcher drops before it is sent costs no release either. Under a flood those
//! would crowd out every acquire.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Config, Locks};
use leasehold_testbed::{Deployment, Result, Topology};
use tokio::time::sleep;

const TTL: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(200);
/// Few enough to gather for one batch.
const CALLS: u64 = 20;
/// The same on ZooKeeper, whose batches are bounded in bytes.
const ZOOKEEPER_CALLS: u64 = 14;
/// How many batches that are not full a backend has under way.
const BATCHES: usize = 8;
const POSTGRES_BATCHES: usize = 2;
const NAME_LENGTH: usize = 500;

async fn calls_that_end_behind_the_batches_under_way_send_nothing(
    topology: Topology,
    batches: usize,
    calls: u64,
) -> Result<()> {
    let servers = Deployment::start(topology).await?;
    let link = servers.link()?;
    let table = link.store_table("shop", TTL);
    let locks = Locks::builder(Config::from_toml(&format!("[stores.default]\n{table}"))?).build()?;
    locks.lock("first").await?.release().await?;

    link.hold_replies();
    let mut under_way = Vec::new();
    for number in 0..batches {
        under_way.push(tokio::spawn(locks.request(number.to_string()).acquire()));
        sleep(PAUSE).await;
    }
    let before = link.sent().bytes;
    let call = |number| locks.request(format!("{number:0NAME_LENGTH$}")).wait(PAUSE).acquire();
    assert!(join_all((0..calls).map(call)).await.iter().all(|outcome| outcome.is_err()));
    link.heal();
    for call in under_way {
        call.await??.release().await?;
    }
    locks.close().await?;

    let sent = link.sent().bytes - before;
    assert!(sent < calls * NAME_LENGTH as u64, "{sent} bytes were sent");
    Ok(())
}

#[tokio::test]
async fn on_redis() -> Result<()> {
    calls_that_end_behind_the_batches_under_way_send_nothing(Topology::redis(), BATCHES, CALLS).await
}

#[tokio::test]
async fn on_etcd() -> Result<()> {
    calls_that_end_behind_the_batches_under_way_send_nothing(Topology::etcd(1), BATCHES, CALLS).await
}

#[tokio::test]
async fn on_zookeeper() -> Result<()> {
    calls_that_end_behind_the_batches_under_way_send_nothing(Topology::zookeeper(1), BATCHES, ZOOKEEPER_CALLS)
        .await
}

#[tokio::test]
async fn on_postgres() -> Result<()> {
    calls_that_end_behind_the_batches_under_way_send_nothing(Topology::postgres(), POSTGRES_BATCHES, CALLS)
        .await
}
