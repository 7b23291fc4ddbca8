//! Tokens rise through every change from one kind of store to another, with the fleet stopped and no new generation.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{Config, Locks, Token};
use leasehold_testbed::{Deployment, Result, Topology, unique_namespace};

/// A stop of the fleet, which is longer than any store's clock takes to tick.
const DEPLOY: Duration = Duration::from_millis(20);

/// Starts a client, and returns the tokens of its grants.
async fn deploy(store: &Deployment, namespace: &str) -> Result<Vec<Token>> {
    let table = store.store_table(namespace, Duration::from_secs(20));
    let locks = Locks::from_config(&Config::from_toml(&format!("[stores.default]\n{table}"))?).await?;
    let mut tokens = Vec::new();
    for _ in 0..3 {
        let guard = locks.lock("coupon/42").await?;
        tokens.push(guard.token());
        guard.release().await?;
    }
    locks.close().await?;
    tokio::time::sleep(DEPLOY).await;
    Ok(tokens)
}

/// Each store is entered when it is new, and again with what it kept from its last turn.
#[tokio::test]
async fn tokens_rise_through_every_change_of_store() -> Result<()> {
    let topologies = [
        Topology::redis(),
        Topology::redlock(3),
        Topology::etcd(1),
        Topology::zookeeper(1),
        Topology::postgres(),
    ];
    let stores = try_join_all(topologies.map(Deployment::start)).await?;
    let namespace = unique_namespace();
    let mut tokens = Vec::new();
    // With a prime number of stores, a round of each stride passes from every store to every other.
    for stride in 1..stores.len() {
        for step in 0..=stores.len() {
            let store = &stores[step * stride % stores.len()];
            tokens.extend(deploy(store, &namespace).await?);
            assert!(tokens.is_sorted_by(|a, b| a < b), "a token fell on {:?}: {tokens:?}", store.topology());
        }
    }
    Ok(())
}
