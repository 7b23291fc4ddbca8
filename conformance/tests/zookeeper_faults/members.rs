//! Members that die, fall silent or are cut off.

use std::time::{Duration, Instant};

use leasehold::backend::Severity;
use leasehold::{ErrorKind, Loss};
use leasehold_testbed::{Deployment, Link, Topology, unique_namespace};

use crate::scene::*;
use crate::tap::{GET_EPHEMERALS, Tap};

/// Cases that leave the ensemble whole share it.
async fn shared_ensemble() -> Outcome<&'static Deployment> {
    static ENSEMBLE: tokio::sync::OnceCell<Deployment> = tokio::sync::OnceCell::const_new();
    ENSEMBLE.get_or_try_init(|| Deployment::start(Topology::zookeeper(3))).await
}

/// The member that a client has sent the most to.
fn member_in_use(link: &Link) -> Link {
    let members = (0..3).map(|index| link.member(index));
    members.max_by_key(|member| member.sent().bytes).expect("there are three members")
}

#[tokio::test]
async fn a_holder_on_a_follower_that_is_cut_off_loses_before_the_next_grant() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(3).peer_links()).await?;
    let leader = servers.leader().await?;
    let follower = (leader + 1) % 3;
    let on = |member: usize| bare_table(&[servers.member(member).address()], "shop") + "ttl = \"2s\"\n";
    let (a, b) = (client(&on(follower)).await?, client(&on(leader)).await?);
    let held = a.lock("stock").await?;
    let waiter = Waiter::queue(&b, "stock").await?;
    stays_held(&held, held.ttl()).await?;
    let reader = servers.member(follower).zookeeper().await?;

    servers.isolate(follower).await?;
    let next = waiter.granted().await?;
    assert_eq!(held.loss(), Some(Loss::Expired));
    assert!(next.token() > held.token());
    let seen_by_follower = reader.list_children("/shop/locks/stock").await?;
    assert_eq!(seen_by_follower.len(), 2, "the follower still serves reads, and still shows the holder");
    Ok(())
}

#[tokio::test]
async fn holds_and_waits_survive_their_member_falling_silent_or_dead() -> Outcome {
    let servers = shared_ensemble().await?;
    let survive = async |fault: fn(&Link)| -> Outcome {
        let (namespace, links) = (unique_namespace(), [servers.link()?, servers.link()?]);
        let a = client(&links[0].store_table(&namespace, TTL)).await?;
        let b = client(&links[1].store_table(&namespace, TTL)).await?;
        let held = a.lock("stock").await?;
        let waiter = Waiter::queue(&b, "stock").await?;
        stays_held(&held, TTL / 2).await?;

        links.iter().for_each(|link| fault(&member_in_use(link)));
        stays_held(&held, TTL + TTL / 4).await?;
        let token = held.token();
        held.release().await?;
        assert!(waiter.granted().await?.token() > token);
        Ok(())
    };
    tokio::try_join!(survive(Link::silence), survive(Link::cut)).map(drop)
}

#[tokio::test]
async fn a_hold_survives_a_broken_connection_when_every_member_is_slow() -> Outcome {
    const LONG: Duration = Duration::from_secs(10);
    let link = shared_ensemble().await?.link()?;
    let locks = client(&link.store_table(&unique_namespace(), LONG)).await?;
    let held = locks.lock("stock").await?;
    // Three round trips then take over a fifth of the TTL, and a change of member takes six.
    link.delay_replies(LONG / 14);
    link.disconnect();
    stays_held(&held, LONG).await
}

#[tokio::test]
async fn a_member_that_is_silent_from_the_start_costs_under_eight_seconds() -> Outcome {
    let link = shared_ensemble().await?.link()?;
    link.member(0).silence();
    // A client starts at a random endpoint. One that starts at the silent member tries that twice.
    let mut connections = 0;
    while connections < 2 {
        let before = link.member(0).sent().connections;
        let locks = client(&bare_table(&link.endpoints(), &unique_namespace())).await?;
        let began = Instant::now();
        for _ in 0..10 {
            locks.lock("stock").await?.release().await?;
        }
        assert!(began.elapsed() < Duration::from_secs(8), "it took {:?}", began.elapsed());
        locks.close().await?;
        connections = link.member(0).sent().connections - before;
    }
    assert_eq!(connections, 2, "it is tried once for a session, and once as a member");
    Ok(())
}

#[tokio::test]
async fn locks_survive_the_leader_and_end_with_the_quorum() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(3)).await?;
    let table = servers.store_table("shop", LONG_TTL);
    let (a, b) = (client(&table).await?, client(&table).await?);
    let held = a.lock("stock").await?;
    let waiter = Waiter::queue(&b, "stock").await?;

    let first_leader = servers.leader().await?;
    servers.member(first_leader).kill();
    let second_leader = servers.leader().await?;
    let before = held.token();
    held.release().await?;
    waiter.granted().await?.release().await?;

    let brief = client(&(servers.store_table("shop", TTL) + "retry_attempts = 0\n")).await?;
    let held = brief.lock("stock").await?;
    assert!(held.token() > before);
    servers.member(second_leader).kill();
    assert_eq!(tokio::time::timeout(PATIENCE, held.lost()).await?, Loss::Expired);
    let refused = brief.try_lock("other").await.expect_err("one member of three grants nothing");
    assert_eq!(refused.kind(), ErrorKind::Unavailable, "{refused}");
    Ok(())
}

#[tokio::test]
async fn a_restart_with_data_keeps_locks_and_tokens() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let locks = client(&servers.store_table("shop", Duration::from_secs(20))).await?;
    let held = locks.lock("stock").await?;
    let before = held.token();

    servers.member(0).restart().await?;
    held.release().await?;
    let held = locks.lock("stock").await?;
    assert!(held.token() > before);
    assert!(locks.pauses().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_member_with_a_shorter_timeout_is_reported_and_never_hears_of_a_longer_session() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(3)).await?;
    let odd = (servers.leader().await? + 1) % 3;
    reconfigure(servers.member(odd), "zoo.cfg", "maxSessionTimeout=60000", "maxSessionTimeout=1500").await?;
    let link = servers.link()?;
    link.member(odd).cut();
    let locks = client(&link.store_table("shop", LONG_TTL)).await?;
    let held = locks.lock("stock").await?;
    let leader = [servers.member(servers.leader().await?).address()];
    let rival = client(&bare_table(&leader, "shop")).await?;

    link.heal();
    (0..3).filter(|member| *member != odd).for_each(|member| link.member(member).cut());
    let early = rival.request("stock").wait(TTL + TTL / 2).acquire().await;
    assert_eq!(early.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Busy));
    link.heal();
    held.release().await?;

    let report = locks.check().await.stores.remove(0);
    let warning = report.findings.iter().find(|finding| finding.message.contains("cannot move"));
    assert_eq!(warning.map(|finding| finding.severity), Some(Severity::Warning), "{report:?}");
    Ok(())
}

#[tokio::test]
async fn check_refuses_endpoints_that_are_not_one_ensemble() -> Outcome {
    let (ensemble, namespace) = (shared_ensemble().await?, unique_namespace());
    let report = client(&bare_table(&ensemble.endpoints(), &namespace)).await?.check().await;
    assert!(report.worst() <= Some(Severity::Note), "{report:?}");

    let endpoints = [ensemble.member(0).address(), shared_server().await?.member(0).address()];
    let report = client(&bare_table(&endpoints, &namespace)).await?.check().await.stores.remove(0);
    let error = report.error.ok_or("the check passed")?;
    assert_eq!(error.kind(), ErrorKind::Misconfigured);
    assert!(endpoints.iter().all(|endpoint| error.to_string().contains(endpoint)), "{error}");

    let legacy = beside_curator(&bare_table(&endpoints, "shop"), &format!("/{namespace}/locks")).await?;
    let report = legacy.check().await;
    assert!(report.stores.iter().any(|store| store.error.is_some()), "{report:?}");
    assert_eq!(ensemble.keys_from(&namespace).await?, Vec::<String>::new());
    Ok(())
}

#[tokio::test]
async fn no_lock_is_granted_through_endpoints_that_are_not_one_ensemble() -> Outcome {
    let (ensemble, namespace) = (shared_ensemble().await?, unique_namespace());
    let endpoints = [ensemble.member(0).address(), shared_server().await?.member(0).address()];
    let table = bare_table(&endpoints, &namespace);
    for locks in [client(&table).await?, beside_curator(&table, &format!("/{namespace}")).await?] {
        let error = locks.lock("job").await.err().ok_or("it was granted")?;
        assert_eq!(error.kind(), ErrorKind::Misconfigured);
        assert!(endpoints.iter().all(|endpoint| error.to_string().contains(endpoint)), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_second_ensemble_that_was_down_at_first_is_refused_once_it_answers() -> Outcome {
    let other = shared_server().await?.link()?;
    other.cut();
    let endpoints = [shared_ensemble().await?.member(0).address(), other.address_of(0)];
    let locks = client(&(bare_table(&endpoints, &unique_namespace()) + "ttl = '3s'")).await?;
    locks.lock("stock").await?.release().await?;
    other.heal();
    let is_refused =
        async || Ok(locks.try_lock("stock").await.is_err_and(|it| it.kind() == ErrorKind::Misconfigured));
    until("the refusal", is_refused).await
}

#[tokio::test]
async fn a_server_that_cannot_list_a_sessions_nodes_is_refused_as_too_old() -> Outcome {
    let tap = Tap::open(shared_server().await?.member(0).address(), Some(GET_EPHEMERALS)).await?;
    let locks = client(&tap.table(&unique_namespace())).await?;
    let error = locks.lock("stock").await.err().ok_or("it granted a lock that it cannot renew")?;
    assert_eq!(error.kind(), ErrorKind::Misconfigured);
    assert!(error.to_string().contains("3.6 or later"), "{error}");
    Ok(())
}
