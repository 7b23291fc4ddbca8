//! Nodes of Redlock that are dead, silent, empty or ahead of time.

use leasehold::{ErrorKind, Loss, Severity};
use leasehold_testbed::{Topology, eventually};
use tokio::time::timeout;

use crate::scene::{
    IMPATIENT, LONG, PATIENCE, SHORT, Scene, assert_fails, client, findings, regain, until_renewed,
};

#[tokio::test]
async fn three_of_five_nodes_grant_and_renew_and_two_do_not() {
    let scene = Scene::new(Topology::redlock(5)).await;
    scene.redis.member(0).kill();
    scene.redis.member(1).kill();
    let locks = client(&(scene.table(SHORT) + IMPATIENT)).await;
    let held = locks.lock("held").await.unwrap();
    until_renewed(&held).await;
    assert_eq!(findings(&locks, Severity::Warning).await.matches("takes no part").count(), 2);

    scene.redis.member(2).kill();
    assert_fails(locks.try_lock("job").await, ErrorKind::Unavailable, "no 3 of the 5");
    assert_eq!(timeout(SHORT, held.lost()).await.unwrap(), Loss::Expired);
}

#[tokio::test]
async fn no_call_waits_for_a_silent_node() {
    let scene = Scene::new(Topology::redlock(3)).await;
    // A call that waited for the node would outlast the test's patience.
    let (locks, link) = scene.linked(LONG, "request_timeout = '5m'").await;
    link.member(0).silence();
    let calls = async {
        let held = locks.lock("job").await.unwrap();
        assert!(locks.try_lock("job").await.unwrap().is_none());
        assert_eq!(locks.inspect("job").await.unwrap().len(), 1);
        held.release().await.unwrap();
    };
    timeout(PATIENCE, calls).await.unwrap();
}

#[tokio::test]
async fn tokens_rise_after_a_node_that_was_ahead_of_time_has_gone() {
    let scene = Scene::new(Topology::redlock(3)).await;
    let locks = scene.unpausing(LONG).await;
    // What a clock that is decades ahead leaves in a node's counter.
    let ahead = 4_000_000_000_000_000;
    scene.command(&format!("HSET shop:{{0}}:record sequence {ahead}")).await;
    scene.redis.member(2).kill();
    let first = locks.lock("job").await.unwrap();
    let token = first.token();
    assert!(token.get() > ahead);
    first.release().await.unwrap();

    scene.redis.member(0).kill();
    scene.redis.member(2).restart().await.unwrap();
    assert!(regain(&locks, "job").await.token() > token);
}

#[tokio::test]
async fn a_holder_is_listed_with_its_token_although_a_node_has_yet_to_get_that() {
    let scene = Scene::new(Topology::redlock(3)).await;
    scene.redis.member(2).kill();
    let locks = scene.client(LONG).await;
    let held = locks.lock("job").await.unwrap();

    // The first node as it would be between the try and the write-back, had its clock been ahead.
    let mut node = scene.redis.member(0).redis().await.unwrap();
    let keys: Vec<String> = redis::cmd("KEYS").arg("*:lock:job").query_async(&mut node).await.unwrap();
    let state: String = redis::cmd("HGET").arg(&keys).arg("state").query_async(&mut node).await.unwrap();
    let own = state.replace(&held.token().get().to_string(), "4000000000000000");
    assert_ne!(own, state);
    let mut undo = redis::pipe();
    undo.hset(&keys[0], "state", own).hdel(&keys[0], "counted").exec_async(&mut node).await.unwrap();

    assert_eq!(locks.inspect("job").await.unwrap()[0].token, held.token());
}

#[tokio::test]
async fn a_hold_survives_one_empty_restart_after_another_and_two_at_once_are_a_loss() {
    let scene = Scene::new(Topology::redlock(3)).await;
    let held = scene.client(SHORT).await.lock("job").await.unwrap();
    for member in scene.redis.members() {
        member.restart_empty().await.unwrap();
        let restored = || async {
            let found: usize = member.redis_command("EXISTS shop:{26}:lock:job").await?;
            let has_record: bool = member.redis_command("HEXISTS shop:{0}:record version").await?;
            Ok((found == 1 && has_record).then_some(()))
        };
        eventually("the claim and the record to be put back", PATIENCE, restored).await.unwrap();
        until_renewed(&held).await;
    }
    assert_eq!(scene.client(SHORT).await.inspect("job").await.unwrap()[0].token, held.token());

    scene.redis.member(0).kill();
    scene.redis.member(1).restart_empty().await.unwrap();
    scene.redis.member(0).restart_empty().await.unwrap();
    timeout(PATIENCE, held.lost()).await.unwrap();
}

/// Runs one action on the lock `job` of the first node, as a request that was held up for long would.
async fn act(scene: &Scene, verb: &str, arguments: &[&str]) -> i64 {
    const SCRIPT: &str = concat!(
        "local answers = {}\n",
        include_str!("../../../backends/redis/src/scripts/batch.lua"),
        include_str!("../../../backends/redis/src/scripts/call.lua"),
        include_str!("../../../backends/redis/src/scripts/sequence.lua"),
        include_str!("../../../backends/redis/src/scripts/keep.lua"),
        include_str!("../../../backends/redis/src/scripts/claim.lua"),
        include_str!("../../../backends/redis/src/scripts/redlock.lua")
    );
    let mut call = redis::cmd("EVAL");
    call.arg(SCRIPT).arg(&["2", "job", "record", "60000", "a.1", verb, &"1".repeat(32)]);
    let mut connection = scene.redis.member(0).redis().await.unwrap();
    call.arg(arguments).arg("0").query_async::<(i64,)>(&mut connection).await.unwrap().0
}

#[tokio::test]
async fn a_late_undo_spares_a_claim_that_a_grant_or_a_renewal_counts_on() {
    let scene = Scene::single().await;
    scene.command("HSET record version 1").await;
    act(&scene, "try", &["1", "1", "{}"]).await;
    assert_eq!(act(&scene, "undo", &[]).await, 1);
    for (verb, arguments) in [("fence", &["1", "4000000000000000"][..]), ("renew", &[])] {
        act(&scene, "try", &["1", "1", "{}"]).await;
        assert!(act(&scene, verb, arguments).await > 0);
        assert_eq!((act(&scene, "undo", &[]).await, act(&scene, "release", &[]).await), (0, 1));
    }
}

#[tokio::test]
async fn a_node_that_took_the_claim_late_does_not_vouch_for_a_lower_token() {
    let scene = Scene::single().await;
    scene.command("HSET record version 1").await;
    let own = act(&scene, "try", &["1", "1", "{}"]).await;
    for _ in 0..2 {
        assert_eq!(act(&scene, "fence", &["1", &(own - 1).to_string()]).await, 0);
    }
    assert_eq!(act(&scene, "try", &["1", "1", "{}"]).await, own);
    assert_eq!(act(&scene, "fence", &["1", &own.to_string()]).await, own);
}

/// Whether a node without a record abstains after these votes, each with the arguments of `vote_record.lua`.
async fn abstains_after(scene: &Scene, votes: &[&[&str]]) -> bool {
    const SCRIPT: &str = concat!(
        include_str!("../../../backends/redis/src/scripts/call.lua"),
        include_str!("../../../backends/redis/src/scripts/vote_record.lua")
    );
    let node = scene.redis.member(0);
    let mut connection = node.redis().await.unwrap();
    scene.command("DEL record").await;
    for vote in votes {
        let mut call = redis::cmd("EVAL");
        call.arg(SCRIPT).arg(1).arg("record").arg(vote).exec_async(&mut connection).await.unwrap();
    }
    assert!(node.redis_command::<bool>("HEXISTS record version").await.unwrap());
    node.redis_command("HEXISTS record joined").await.unwrap()
}

#[tokio::test]
async fn an_empty_node_is_a_founder_only_of_a_record_that_it_saw_being_made() {
    let scene = Scene::single().await;
    let founded = [&["10", "1"][..], &["10", "1", "10", "{}"]];
    assert!(!abstains_after(&scene, &founded).await);
    let completed_by_a_rival = [&["10", "1"][..], &["12", "1"], &["12", "1", "10", "{}"]];
    assert!(!abstains_after(&scene, &completed_by_a_rival).await);
    let found_on_a_slow_node = [&["20", "1"][..], &["20", "1", "7", "{}"]];
    assert!(abstains_after(&scene, &found_on_a_slow_node).await);
    let rewritten = [&["30", "0"][..], &["30", "0", "30", "{}"]];
    assert!(abstains_after(&scene, &rewritten).await);
}
