//! Sessions that are clamped, idle, replaced, left behind or full.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold::backend::Severity;
use leasehold::{ErrorKind, Loss};
use leasehold_testbed::{Deployment, Topology, unique_namespace};

use crate::scene::*;

async fn owner_of(servers: &Deployment, node: &str) -> Outcome<i64> {
    let stat = servers.member(0).zookeeper().await?.check_stat(node).await?;
    Ok(stat.ok_or("the node is gone")?.ephemeral_owner)
}

#[tokio::test]
async fn deadlines_follow_a_clamped_timeout_and_check_reports_it() -> Outcome {
    let settings = ["maxSessionTimeout=2000", "4lw.commands.whitelist=srvr"];
    let servers = Deployment::start(Topology::zookeeper(1).args(settings)).await?;
    let link = servers.link()?;
    let a = client(&link.store_table("shop", LONG_TTL)).await?;
    let b = client(&servers.store_table("shop", LONG_TTL)).await?;
    let report = a.check().await.stores.remove(0);
    assert_eq!(report.granted_ttl, Some(Duration::from_secs(2)));
    assert_eq!(report.version, Some(servers.version().await?));
    let warning = report.findings.iter().find(|finding| finding.message.contains("maxSessionTimeout"));
    assert_eq!(warning.map(|finding| finding.severity), Some(Severity::Warning), "{report:?}");

    let held = a.lock("stock").await?;
    assert_eq!(held.ttl(), Duration::from_secs(2));
    let waiter = Waiter::queue(&b, "stock").await?;
    stays_held(&held, held.ttl()).await?;
    link.silence();
    let _next = waiter.granted().await?;
    assert_eq!(held.loss(), Some(Loss::Expired));
    Ok(())
}

#[tokio::test]
async fn a_client_that_sat_idle_gets_a_fresh_lease_on_the_same_connection() -> Outcome {
    let link = shared_server().await?.link()?;
    let locks = client(&link.store_table(&unique_namespace(), TTL)).await?;
    locks.lock("stock").await?.release().await?;
    let sent = link.sent().chunks;
    until("more than a TTL of keepalives", async || Ok(link.sent().chunks >= sent + 10)).await?;

    let held = locks.lock("stock").await?;
    assert!(held.valid_for() > TTL / 3, "{:?} is left", held.valid_for());
    assert!(held.valid_for() < TTL * 7 / 10, "the lease counts from an earlier request");
    assert_eq!(link.sent().connections, 1);
    Ok(())
}

#[tokio::test]
async fn a_session_that_expired_locally_is_retired_and_closed() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let old = locks.lock("stock").await?;
    let old_session = owner_of(servers, &claim_nodes(servers, &namespace).await?[0]).await?;

    locks.runtime().simulate_suspend(2 * LONG_TTL);
    assert!(!old.is_held());
    let new = locks.request("stock").wait(PATIENCE).acquire().await?;
    assert!(new.token() > old.token());
    let nodes = claim_nodes(servers, &namespace).await?;
    assert_eq!(nodes.len(), 1);
    assert_ne!(owner_of(servers, &nodes[0]).await?, old_session);
    Ok(())
}

#[tokio::test]
async fn the_node_of_a_claims_old_session_is_no_grant() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let table = link.store_table(&namespace, LONG_TTL) + "retry_attempts = 100\nbreaker_threshold = 0\n";
    let locks = client(&table).await?;
    locks.lock("warm-up").await?.release().await?;

    link.drop_replies();
    let waiter = Waiter(tokio::spawn({
        let locks = locks.clone();
        async move { locks.lock("stock").await }
    }));
    until("the unanswered create", async || Ok(claim_nodes(servers, &namespace).await?.len() == 1)).await?;
    let old_node = claim_nodes(servers, &namespace).await?.remove(0);
    // The session lapses here, and the attempt to close it does not get through.
    locks.runtime().simulate_suspend(2 * LONG_TTL);
    let connections = link.sent().connections;
    link.cut();
    until("that attempt and the next", async || Ok(link.sent().connections >= connections + 2)).await?;
    link.heal();

    until("a second node", async || Ok(claim_nodes(servers, &namespace).await?.len() == 2)).await?;
    let claims = locks.inspect("stock").await?;
    assert!(!waiter.0.is_finished());
    servers.member(0).zookeeper().await?.delete(&old_node, None).await?;
    assert_eq!(waiter.granted().await?.token(), claims[1].token);
    Ok(())
}

#[tokio::test]
async fn a_create_whose_reply_was_lost_is_found_again() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let locks = client(&link.store_table(&namespace, LONG_TTL)).await?;
    locks.lock("warm-up").await?.release().await?;

    link.drop_replies();
    let heal = async {
        until("the create", async || Ok(claim_nodes(servers, &namespace).await?.len() == 1)).await?;
        let nodes = claim_nodes(servers, &namespace).await;
        link.heal();
        nodes
    };
    let (held, unanswered) = tokio::join!(locks.try_lock("stock"), heal);
    let held = held?.ok_or("its own node made the lock busy")?;
    assert_eq!(claim_nodes(servers, &namespace).await?, unanswered?);
    assert_eq!(locks.inspect("stock").await?[0].token, held.token());
    Ok(())
}

#[tokio::test]
async fn an_orphan_is_swept_while_its_session_lives_on() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let table = link.store_table(&namespace, LONG_TTL) + "retry_attempts = 0\nbreaker_threshold = 0\n";
    let locks = client(&table).await?;
    let kept = locks.lock("kept").await?;

    link.drop_replies();
    let cut = async {
        until("the create", async || Ok(claim_nodes(servers, &namespace).await?.len() == 2)).await?;
        link.cut();
        Outcome::Ok(())
    };
    let (refused, cut) = tokio::join!(locks.lock("stock"), cut);
    cut?;
    assert_eq!(refused.expect_err("no reply came").kind(), ErrorKind::Unavailable);
    let connections = link.sent().connections;
    until("the clean-up to fail too", async || Ok(link.sent().connections >= connections + 5)).await?;

    link.heal();
    until("the sweep", async || Ok(claim_nodes(servers, &namespace).await?.len() == 1)).await?;
    Ok(kept.release().await?)
}

#[tokio::test]
async fn closing_under_a_live_guard_leaves_the_session_to_expire() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, TTL);
    let (a, b) = (client(&table).await?, client(&table).await?);
    let held = a.lock("stock").await?;
    let _ = a.close_within(Duration::ZERO).await;
    assert_eq!(held.loss(), Some(Loss::Closed));

    let early = b.request("stock").wait(TTL / 4).acquire().await;
    assert_eq!(early.expect_err("the claim was freed under its guard").kind(), ErrorKind::Busy);
    assert!(b.request("stock").wait(PATIENCE).acquire().await?.token() > held.token());
    Ok(())
}

/// Their paths add up to 3 MB. A server cannot read back the end of one session that has them all.
#[tokio::test]
async fn the_death_of_a_client_with_very_many_locks_does_no_harm_to_the_server() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let link = servers.link()?;
    let locks = client(&link.store_table("shop", 2 * TTL)).await?;
    let names: Vec<_> = (0..2000).map(|index| format!("{index:/>512}")).collect();
    let mut guards = Vec::new();
    for names in names.chunks(500) {
        guards.extend(try_join_all(names.iter().map(|name| locks.lock(name))).await?);
    }
    assert_eq!(monitored(&servers, "zk_ephemerals_count").await?, 2000);

    link.cut();
    until("the expiry", async || Ok(monitored(&servers, "zk_ephemerals_count").await? == 0)).await?;
    servers.member(0).restart().await?;
    let next = client(&servers.store_table("shop", TTL)).await?.lock(&names[0]).await?;
    assert!(guards.iter().all(|guard| !guard.is_held() && guard.token() < next.token()));
    Ok(())
}

#[tokio::test]
async fn a_release_that_has_to_be_repeated_succeeds_only_if_it_finds_its_node() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let locks = client(&link.store_table(&namespace, LONG_TTL)).await?;
    for removed in [false, true] {
        let held = locks.lock("stock").await?;
        link.hold_requests();
        if removed {
            servers
                .member(0)
                .zookeeper()
                .await?
                .delete(&claim_nodes(servers, &namespace).await?[0], None)
                .await?;
        }
        let sent = link.sent().bytes;
        let lose_it = async {
            until("the request", async || Ok(link.sent().bytes > sent)).await?;
            link.cut();
            link.heal();
            Outcome::Ok(())
        };
        let (released, lost) = tokio::join!(held.release(), lose_it);
        lost?;
        assert_eq!(released.is_err(), removed, "{released:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_idle_connection_of_a_long_session_is_not_forgotten() -> Outcome {
    let link = shared_server().await?.link()?;
    link.forget_idle(Duration::from_secs(6));
    let locks = client(&link.store_table(&unique_namespace(), LONG_TTL)).await?;
    locks.inspect("stock").await?;
    let sent = link.sent().chunks;
    until("a keepalive", async || Ok(link.sent().chunks > sent || link.sent().connections > 1)).await?;
    locks.lock("stock").await?.release().await?;
    assert_eq!(link.sent().connections, 1);
    Ok(())
}

#[tokio::test]
async fn a_client_that_is_refused_a_connection_waits_for_one_within_its_limit() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).args(["maxClientCnxns=1"])).await?;
    let table = servers.store_table("shop", LONG_TTL);
    let occupant = client(&table).await?;
    occupant.request("other").wait(PATIENCE).acquire().await?.release().await?;

    let locks = client(&(table + "retry_attempts = 0\n")).await?;
    let began = Instant::now();
    let waiter = Waiter(tokio::spawn(locks.request("stock").wait(PATIENCE).acquire()));
    let error = locks.request("brief").wait(TTL).acquire().await.err().ok_or("it was let in")?;
    assert!(began.elapsed() >= TTL / 2, "it gave up after {:?}: {error}", began.elapsed());
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("maxClientCnxns"), "{error}");

    occupant.close().await?;
    waiter.granted().await.map(drop)
}

#[tokio::test]
async fn a_holder_needs_only_one_connection_to_resume_its_session() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).args(["maxClientCnxns=1"])).await?;
    let link = servers.link()?;
    let locks = client(&link.store_table("shop", 2 * TTL)).await?;
    let held = locks.request("stock").wait(PATIENCE).acquire().await?;
    // The end of one connection then reaches the server well after the start of the next.
    link.delay_requests(TTL / 100);
    link.disconnect();
    stays_held(&held, 2 * TTL).await
}
