//! Containers that vanish, are edited by hand, or run out of sequence numbers.

use std::fs;
use std::path::Path;

use futures_util::future::try_join_all;
use leasehold_testbed::{Deployment, Topology, unique_namespace};
use zookeeper_client::{Acls, CreateMode};

use crate::scene::*;

#[tokio::test]
async fn tokens_rise_although_numbers_restart_in_a_collected_container() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let first = locks.lock("stock").await?;
    let waiter = Waiter::queue(&locks, "stock").await?;
    first.release().await?;
    let second = waiter.granted().await?;
    let before = second.token();
    second.release().await?;
    until("the server to collect it", async || Ok(servers.residue(&namespace).await?.is_empty())).await?;

    let third = locks.lock("stock").await?;
    assert!(claim_nodes(servers, &namespace).await?[0].ends_with("_0000000000"));
    assert!(third.token() > before);
    Ok(())
}

#[tokio::test]
async fn fixed_nodes_that_were_deleted_are_made_again() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&(servers.store_table(&namespace, LONG_TTL) + "after_data_loss = 'grant'")).await?;
    locks.lock("stock").await?.release().await?;
    let admin = servers.member(0).zookeeper().await?;

    admin.delete(&format!("/{namespace}/locks"), None).await?;
    locks.lock("stock").await?.release().await?;
    for path in servers.keys(&namespace).await?.iter().rev() {
        admin.delete(path, None).await?;
    }
    locks.lock("stock").await?.release().await?;
    assert_eq!(servers.keys(&namespace).await?.len(), 3, "the root, the record and the containers' parent");
    Ok(())
}

#[tokio::test]
async fn only_a_holders_release_hands_the_lock_over() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let held = locks.lock("stock").await?;
    let (quitter, last) = (Waiter::queue(&locks, "stock").await?, Waiter::queue(&locks, "stock").await?);

    let admin = servers.member(0).zookeeper().await?;
    for node in claim_nodes(servers, &namespace).await? {
        admin.set_data(&node, b"{}", None).await?;
    }
    quitter.0.abort();
    until("the waiter to leave", async || Ok(locks.inspect("stock").await?.len() == 2)).await?;
    stays_held(&held, TTL / 10).await?;
    assert!(!last.0.is_finished());
    held.release().await?;
    last.granted().await.map(drop)
}

#[tokio::test]
async fn an_evicted_waiter_notices_without_a_renewal() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let (locks, other) = (client(&table).await?, client(&table).await?);
    let _held = locks.lock("stock").await?;
    let _waiters = [Waiter::queue(&locks, "stock").await?, Waiter::queue(&other, "stock").await?];
    // Renewals come every four seconds, so they alone would take twenty.
    let evictions = async {
        for _ in 0..10 {
            assert!(locks.evict_now("stock", locks.inspect("stock").await?[1].token).await?);
            until("it to queue anew", async || Ok(locks.inspect("stock").await?.len() == 3)).await?;
        }
        Ok(())
    };
    tokio::time::timeout(LONG_TTL / 6, evictions).await?
}

#[tokio::test]
async fn a_large_semaphore_wakes_its_waiter_when_the_oldest_permit_is_released() -> Outcome {
    let servers = shared_server().await?;
    let locks = client(&servers.store_table(&unique_namespace(), LONG_TTL)).await?;
    let permit = async || locks.request("pool").permits(70).wait(PATIENCE).acquire().await;
    let mut held = try_join_all((0..70).map(|_| permit())).await?;
    let release = async {
        until("a waiter", async || Ok(locks.inspect("pool").await?.len() == 71)).await?;
        assert!(!locks.inspect("pool").await?[70].granted);
        Outcome::Ok(held.remove(0).release().await?)
    };
    let (next, released) = tokio::join!(permit(), release);
    released?;
    assert!(next?.is_held());
    Ok(())
}

/// Rewrites the parent's counter in the logged create of `child`, which is that transaction's last field
/// before a digest of 12 bytes. A log entry is a checksum of 8 bytes, a length of 4, its bytes, and a marker.
fn set_logged_counter(folder: &Path, child: &str, counter: i32) -> Outcome {
    let file = folder.join("version-2/log.1");
    let mut log = fs::read(&file)?;
    let mut at = 16;
    loop {
        let length = u32::from_be_bytes(log[at + 8..at + 12].try_into()?) as usize;
        assert!(length > 0, "the log has no create of {child}");
        let entry = &mut log[at + 12..at + 12 + length];
        if entry.windows(child.len()).any(|bytes| bytes == child.as_bytes()) {
            entry[length - 16..length - 12].copy_from_slice(&counter.to_be_bytes());
            let checksum = u64::from(adler2::adler32_slice(entry));
            log[at..at + 8].copy_from_slice(&checksum.to_be_bytes());
            return Ok(fs::write(file, log)?);
        }
        at += 12 + length + 1;
    }
}

#[tokio::test]
async fn contention_across_the_sequence_overflow_keeps_one_holder_and_the_order() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let (server, child) = (servers.member(0), "/shop/locks/stock/spent");
    let admin = server.zookeeper().await?;
    admin.mkdir(child, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
    admin.delete(child, None).await?;
    server.kill();
    set_logged_counter(&server.folder(), child, i32::MAX - 2)?;
    server.restart().await?;

    let table = servers.store_table("shop", LONG_TTL);
    let mut held = client(&table).await?.lock("stock").await?;
    let mut waiters = Vec::new();
    for _ in 0..7 {
        waiters.push(Waiter::queue(&client(&table).await?, "stock").await?);
    }
    let nodes = claim_nodes(&servers, "shop").await?;
    let overflowed = nodes.iter().filter(|node| node.ends_with("_2147483647") || node.contains("_-"));
    assert_eq!(overflowed.count(), 6, "{nodes:?}");

    while !waiters.is_empty() {
        assert!(waiters.iter().all(|waiter| !waiter.0.is_finished()));
        let before = held.token();
        held.release().await?;
        held = waiters.remove(0).granted().await?;
        assert!(held.token() > before);
    }
    Ok(())
}
