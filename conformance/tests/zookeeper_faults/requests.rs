//! How many requests and writes a lock takes.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use leasehold_testbed::{Deployment, Topology, unique_namespace};

use crate::scene::*;

#[tokio::test]
async fn a_new_name_takes_one_request_to_lock_and_one_to_release_without_a_trace() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let locks = client(&link.store_table(&namespace, LONG_TTL)).await?;
    locks.lock("warm-up").await?.release().await?;

    let before = link.sent().chunks;
    for name in ["a", "b", "c", "a", "a"] {
        locks.lock(name).await?.release().await?;
        locks.request(name).shared().acquire().await?.release().await?;
    }
    assert_eq!(link.sent().chunks - before, 20);
    assert_eq!(servers.residue(&namespace).await?, Vec::<String>::new());
    Ok(())
}

#[tokio::test]
async fn waiting_claims_share_a_transaction_unless_they_share_a_name() -> Outcome {
    let link = shared_server().await?.link()?;
    let locks = client(&link.store_table(&unique_namespace(), LONG_TTL)).await?;
    locks.lock("warm-up").await?.release().await?;
    link.delay(TTL / 100);

    let names: Vec<_> = (0..64).map(|index| format!("name/{index}")).collect();
    let guards = try_join_all(names.iter().map(|name| locks.lock(name))).await?;
    let transactions: BTreeSet<_> = guards.iter().map(|guard| guard.token()).collect();
    assert!(transactions.len() <= 16, "64 claims took {} transactions", transactions.len());

    let permits = try_join_all((0..6).map(|_| locks.request("pool").permits(6).acquire())).await?;
    assert!(permits.is_sorted_by(|earlier, later| earlier.token() < later.token()));
    Ok(())
}

#[tokio::test]
async fn a_waiter_is_granted_without_another_request() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let direct = client(&servers.store_table("shop", LONG_TTL)).await?;
    let link = servers.link()?;
    let linked = client(&link.store_table("shop", LONG_TTL)).await?;
    let first = direct.lock("stock").await?;
    let second = Waiter::queue(&direct, "stock").await?;
    let third = Waiter::queue(&linked, "stock").await?;
    // Each waiter watches its own node and the one ahead, and the last also for a hand-over.
    until("five watches", async || Ok(monitored(&servers, "zk_watch_count").await? == 5)).await?;

    link.hold_requests();
    first.release().await?;
    second.granted().await?.release().await?;
    assert!(third.granted().await?.is_held());
    Ok(())
}

#[tokio::test]
async fn renewing_a_thousand_locks_sends_no_more_than_renewing_one() -> Outcome {
    let link = shared_server().await?.link()?;
    let locks = client(&link.store_table(&unique_namespace(), TTL)).await?;
    let names: Vec<_> = (0..1000).map(|index| format!("name/{index}")).collect();
    let guards = try_join_all(names.iter().map(|name| locks.lock(name))).await?;

    let before = link.sent().bytes;
    stays_held(&guards[0], TTL).await?;
    assert!(guards.iter().all(|guard| guard.is_held()));
    let sent = link.sent().bytes - before;
    assert!(sent < 2000, "ten renewals sent {sent} bytes");
    Ok(())
}
