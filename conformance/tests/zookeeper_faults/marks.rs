//! Marks, on a server that ends no node by time.

use std::time::Duration;

use leasehold::Locks;
use leasehold::backend::decode_name;
use leasehold_testbed::unique_namespace;

use crate::scene::*;
use crate::tap::{GET_DATA, Tap};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

async fn run(locks: &Locks, name: &str, period: Duration) -> Outcome<bool> {
    let Some(guard) = locks.request(name).once_per(period).try_acquire().await? else { return Ok(false) };
    guard.complete().await?;
    Ok(true)
}

#[tokio::test]
async fn a_mark_is_collected_by_its_client_or_by_the_next_that_sets_one() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let locks = client(&table).await?;
    assert!(run(&locks, "own", TTL / 3).await?);
    until("the collection", async || Ok(servers.residue(&namespace).await?.is_empty())).await?;

    assert!(run(&locks, "left", TTL / 3).await?);
    locks.close().await?;
    assert_eq!(servers.residue(&namespace).await?.len(), 2);
    until("a later job to collect it", async || {
        let later = client(&table).await?;
        later.clear_mark("later").await?;
        assert!(run(&later, "later", DAY).await?);
        later.close().await?;
        Ok(servers.residue(&namespace).await?.iter().all(|path| path.contains("/later%FF")))
    })
    .await
}

#[tokio::test]
async fn a_mark_that_is_replaced_while_it_is_cleared_leaves_nothing() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let tap = Tap::open(servers.member(0).address(), None).await?;
    let operator = client(&(tap.table(&namespace) + "request_timeout = '30s'")).await?;
    assert!(run(&locks, "job", DAY).await?);
    tokio::time::sleep(TTL).await;

    let resumed = tap.pause_after(GET_DATA);
    let replace = async {
        until("the mark to be read", async || Ok(tap.take().contains(&GET_DATA))).await?;
        assert!(run(&locks, "job", TTL).await?);
        Outcome::Ok(resumed.set(())?)
    };
    let (cleared, replaced) = tokio::join!(operator.clear_mark("job"), replace);
    assert!(replaced.and(Ok(cleared?))?);
    until("the mark to go", async || Ok(servers.residue(&namespace).await?.is_empty())).await
}

/// Released clients list only the containers whose names they can decode, and erase every leaf beside them.
#[tokio::test]
async fn a_mark_is_leaves_among_the_containers_with_no_name_of_a_lock() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    assert!(run(&locks, "jobs/nightly", DAY).await?);
    assert!(!run(&locks, "jobs/nightly", DAY).await?);
    let nodes = servers.residue(&namespace).await?;
    assert_eq!(nodes.len(), 2);
    for node in nodes {
        let child = node.strip_prefix(&format!("/{namespace}/locks/")).ok_or("it is elsewhere")?;
        assert!(!child.contains('/') && decode_name(child).is_none(), "{node}");
    }
    assert_eq!(listed(&locks).await?, Vec::<String>::new());
    let report = locks.check().await;
    assert!(report.worst() <= Some(leasehold::backend::Severity::Note), "{report:?}");
    locks.erase_namespace().await?;
    assert_eq!(servers.keys(&namespace).await?, Vec::<String>::new());
    Ok(())
}
