//! How many requests and writes a lock takes.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::SystemTime;

use futures_util::future::try_join_all;
use leasehold::Locks;
use leasehold::backend::{Endpoint, LockBackend, Settings};
use leasehold_testbed::{Deployment, Topology, unique_namespace};
use leasehold_zookeeper::ZooKeeperBackend;
use tokio::task::JoinSet;
use tokio::time::timeout;
use zookeeper_client::{Acls, CreateMode};

use crate::scene::*;
use crate::tap::{GET_CHILDREN, GET_DATA, MULTI, Tap};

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
async fn a_waiter_is_granted_without_another_request_and_takes_six_in_all() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let (table, tap) =
        (servers.store_table("shop", LONG_TTL), Tap::open(servers.member(0).address(), None).await?);
    let (observer, tapped) = (client(&table).await?, client(&tap.table("shop")).await?);
    let mut held = observer.lock("stock").await?;
    let mut waiters = Vec::new();
    for _ in 0..2 {
        waiters.push(Waiter::queue(&client(&table).await?, "stock").await?);
    }
    assert!(tapped.try_lock("stock").await?.is_none(), "from this it knows of the container");
    tap.take();
    let last = Waiter(tokio::spawn(async move { tapped.lock("stock").await }));
    // Each watches its own node. The first two watch all that are ahead, and the last one claim and its hand-over.
    until("eight watches", async || Ok(monitored(&servers, "zk_watch_count").await? == 8)).await?;
    assert_eq!(tap.take().len(), 5, "a create, a listing and three watches");

    for waiter in waiters {
        held.release().await?;
        held = waiter.granted().await?;
    }
    held.release().await?;
    last.granted().await?.release().await?;
    assert_eq!(tap.take(), [MULTI]);
    Ok(())
}

#[tokio::test]
async fn a_claim_behind_its_clients_own_is_granted_before_that_is_deleted() -> Outcome {
    let link = shared_server().await?.link()?;
    let locks = client(&link.store_table(&unique_namespace(), LONG_TTL)).await?;
    let first = locks.lock("stock").await?;
    let (second, before) = (Waiter::queue(&locks, "stock").await?, first.token());

    link.hold_requests();
    drop(first);
    assert!(second.granted().await?.token() > before);
    Ok(())
}

#[tokio::test]
async fn a_claim_between_two_of_one_client_has_its_turn() -> Outcome {
    let table = shared_server().await?.store_table(&unique_namespace(), LONG_TTL);
    let (locks, other) = (client(&table).await?, client(&table).await?);
    let first = locks.lock("stock").await?;
    let (between, last) = (Waiter::queue(&other, "stock").await?, Waiter::queue(&locks, "stock").await?);
    first.release().await?;
    let held = between.granted().await?;
    stays_held(&held, TTL / 10).await?;
    assert!(!last.0.is_finished());
    held.release().await?;
    last.granted().await.map(drop)
}

#[tokio::test]
async fn readers_share_transactions_and_listings() -> Outcome {
    let tap = Tap::open(shared_server().await?.member(0).address(), None).await?;
    let locks = client(&tap.table(&unique_namespace())).await?;
    let _first = locks.request("read").shared().acquire().await?;
    tap.take();
    let _readers = try_join_all((0..200).map(|_| locks.request("read").shared().acquire())).await?;
    let requests = tap.take();
    assert!(requests.len() <= 40, "200 readers took {requests:?}");
    Ok(())
}

#[tokio::test]
async fn a_waiter_for_a_permit_reads_the_queue_twice_however_many_come_and_go() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let tap = Tap::open(servers.member(0).address(), None).await?;
    let (locks, tapped) =
        (client(&servers.store_table(&namespace, LONG_TTL)).await?, client(&tap.table(&namespace)).await?);
    let permit = async |locks: &Locks| locks.request("pool").permits(20).wait(PATIENCE).acquire().await;
    let held = try_join_all((0..20).map(|_| permit(&locks))).await?;
    tapped.lock("warm-up").await?.release().await?;
    tap.take();
    let churn = async {
        until("a waiter", async || Ok(locks.inspect("pool").await?.len() == 21)).await?;
        let other = client(&servers.store_table(&namespace, LONG_TTL)).await?;
        for _ in 0..10 {
            assert!(other.request("pool").permits(20).try_acquire().await?.is_none());
        }
        drop(held);
        Outcome::Ok(())
    };
    let (granted, churned) = tokio::join!(permit(&tapped), churn);
    churned?;
    granted?.release().await?;
    assert!(tap.take().iter().filter(|code| **code == GET_CHILDREN).count() <= 2);
    Ok(())
}

#[tokio::test]
async fn a_listing_asks_for_the_names_once() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let admin = servers.member(0).zookeeper().await?;
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    admin.mkdir(&format!("/{namespace}/locks"), &options).await?;
    let paths: Vec<_> = (0..1100).map(|index| format!("/{namespace}/locks/{index}")).collect();
    try_join_all(paths.iter().map(|path| admin.create(path, &[], &options))).await?;
    let tap = Tap::open(servers.member(0).address(), None).await?;
    let locks = client(&tap.table(&namespace)).await?;
    let _held = locks.lock_all(["0", "999"]).await?;

    tap.take();
    assert_eq!(listed(&locks).await?, ["0", "999"]);
    // The other looks for foreign nodes beside the names' parent.
    assert_eq!(tap.take().iter().filter(|code| **code == GET_CHILDREN).count(), 2);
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
    // A round is a heartbeat and a read of the record, of about 210 bytes together.
    assert!(sent < 4000, "fifteen rounds of renewals sent {sent} bytes");
    Ok(())
}

#[tokio::test]
async fn waiters_on_many_names_have_few_requests_under_way_on_a_new_connection() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let (names, link) = (|| (0..1000).map(|number| format!("job{number}")), servers.link()?);
    let holder = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let held = try_join_all(names().map(|name| holder.lock(name))).await?;
    let tap = Tap::open(link.address_of(0), None).await?;
    let locks = client(&tap.table(&namespace)).await?;
    let waiters: JoinSet<_> = names().map(|name| locks.request(name).acquire()).collect();
    // Each watches its own node and the holder's.
    let all_watch = async || {
        let watches = Cell::new(0);
        until("every waiter's watches", async || {
            watches.set(watches.get() + tap.take().iter().filter(|code| **code == GET_DATA).count());
            Ok(watches.get() >= 2000)
        })
        .await
    };
    all_watch().await?;

    link.delay_replies(TTL / 30);
    tap.take_most_under_way();
    link.disconnect();
    all_watch().await?;
    let under_way = tap.take_most_under_way();
    assert!((2..500).contains(&under_way), "{under_way} requests were under way");
    drop(held);
    assert!(timeout(PATIENCE, waiters.join_all()).await?.iter().all(Result::is_ok));
    Ok(())
}

#[tokio::test]
async fn the_stores_time_is_read_without_leaving_a_node() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let mut settings = Settings::default();
    settings.endpoints = vec![Endpoint::new("127.0.0.1", servers.member(0).port())];
    settings.namespace = namespace.clone();
    let backend = ZooKeeperBackend::new(settings, locks.runtime().clone())?;
    for nodes in [0, 3] {
        let before = SystemTime::now();
        let time = backend.time().await?.ok_or("it shows no time")?;
        assert!(before < time.at + time.resolution && time.at <= SystemTime::now(), "{time:?}");
        let tops = servers.keys_from(&namespace).await?;
        assert_eq!(tops.iter().filter(|top| **top != namespace).count(), 0, "{tops:?}");
        assert_eq!(servers.keys(&namespace).await?.len(), nodes);
        locks.lock("stock").await?.release().await?;
    }
    Ok(())
}
