//! Members that die, fall silent or are cut off.

use std::time::{Duration, Instant};

use leasehold::{ErrorKind, Loss};
use leasehold_testbed::{Deployment, Link, Topology, unique_namespace};

use crate::scene::{LONG_TTL, Outcome, PATIENCE, TTL, Waiter, bare_table, client, stays_held};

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
async fn a_member_that_is_silent_from_the_start_costs_under_eight_seconds() -> Outcome {
    let link = shared_ensemble().await?.link()?;
    link.member(0).silence();
    // A client starts at a random endpoint.
    while link.member(0).sent().connections == 0 {
        let locks = client(&bare_table(&link.endpoints(), &unique_namespace())).await?;
        let began = Instant::now();
        for _ in 0..10 {
            locks.lock("stock").await?.release().await?;
        }
        assert!(began.elapsed() < Duration::from_secs(8), "it took {:?}", began.elapsed());
        locks.close().await?;
    }
    assert_eq!(link.member(0).sent().connections, 1, "the silent member is not tried again");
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
async fn a_restart_with_data_keeps_locks_and_tokens_and_one_without_is_noticed() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let locks = client(&servers.store_table("shop", Duration::from_secs(20))).await?;
    let held = locks.lock("stock").await?;
    let before = held.token();

    servers.member(0).restart().await?;
    held.release().await?;
    let held = locks.lock("stock").await?;
    assert!(held.token() > before);

    servers.member(0).restart_empty().await?;
    assert_eq!(tokio::time::timeout(PATIENCE, held.lost()).await?, Loss::Removed);
    assert!(locks.try_lock("stock").await?.is_some());
    Ok(())
}
