//! Nothing is granted twice when a server forgets a claim, or is replaced by one that never had it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, Severity};
use leasehold_testbed::{Link, Topology};
use tokio::time::{sleep, timeout};

use crate::front::Front;
use crate::scene::{LONG, PATIENCE, SHORT, Scene, Waiter, client, findings, until_renewed};

/// Longer than any fault takes to stage, and than the TTL of the rivals.
const HOLDERS_TTL: Duration = Duration::from_secs(8);

/// A client that has used the namespace, so that the store has a record which names its TTL.
async fn holder(scene: &Scene) -> (Locks, Link) {
    let (locks, link) = scene.linked(HOLDERS_TTL, "").await;
    locks.lock("earlier").await.unwrap().release().await.unwrap();
    (locks, link)
}

/// Takes a lock, and cuts its holder off, so that it neither notices a loss nor tells anybody.
async fn hold_unaware((locks, link): &(Locks, Link), name: &str) -> Guard {
    let held = locks.lock(name).await.unwrap();
    link.silence();
    held
}

async fn assert_granted_only_after(held: &Guard, rival: &Locks) {
    assert!(held.is_held(), "the fault took longer than the lease, so this shows nothing");
    let next = timeout(PATIENCE, rival.lock(held.name())).await.unwrap().unwrap();
    assert!(!held.is_held(), "there are two holders");
    assert!(next.token() > held.token());
}

#[tokio::test]
async fn a_running_client_waits_after_an_empty_restart() {
    let scene = Scene::single().await;
    let (holder, rival) = (holder(&scene).await, scene.client(SHORT).await);
    rival.lock("earlier").await.unwrap().release().await.unwrap();
    let held = hold_unaware(&holder, "job").await;
    scene.redis.member(0).restart_empty().await.unwrap();
    assert_granted_only_after(&held, &rival).await;
}

#[tokio::test]
async fn a_running_client_waits_after_a_flush() {
    let scene = Scene::single().await;
    let (holder, rival) = (holder(&scene).await, scene.client(SHORT).await);
    rival.lock("earlier").await.unwrap().release().await.unwrap();
    let held = hold_unaware(&holder, "job").await;
    scene.command("FLUSHALL").await;
    assert_granted_only_after(&held, &rival).await;
}

#[tokio::test]
async fn a_newcomer_waits_after_a_restart_from_a_snapshot_even_without_config() {
    let scene = Scene::single().await;
    let holder = holder(&scene).await;
    scene.command("SAVE").await;
    let held = hold_unaware(&holder, "job").await;
    scene.redis.member(0).restart().await.unwrap();
    let refuse_config = |words: &[String]| (words[0] == "CONFIG").then(|| "ERR not on this plan".into());
    let front = Front::new(scene.redis.member(0).port(), refuse_config);
    assert_granted_only_after(&held, &client(&(front.table() + "ttl = '3s'")).await).await;
}

/// The file that a server appends to. Redis 7 keeps it in a folder.
fn log_file(folder: &Path) -> PathBuf {
    let files = [folder.join("appendonlydir/appendonly.aof.1.incr.aof"), folder.join("appendonly.aof")];
    files.into_iter().find(|file| file.exists()).unwrap()
}

#[tokio::test]
async fn a_newcomer_waits_after_a_restart_from_a_log_that_lags() {
    let scene = Scene::new(Topology::redis().args(["--appendonly", "yes", "--appendfsync", "no"])).await;
    let (holder, log) = (holder(&scene).await, log_file(&scene.redis.member(0).folder()));
    let on_disk = std::fs::read(&log).unwrap();
    let held = hold_unaware(&holder, "job").await;
    scene.redis.member(0).kill();
    std::fs::write(&log, on_disk).unwrap();
    scene.redis.member(0).restart().await.unwrap();
    assert_granted_only_after(&held, &scene.client(SHORT).await).await;
}

#[tokio::test]
async fn nobody_waits_after_a_restart_of_a_server_that_syncs_every_write() {
    let scene = Scene::new(Topology::redis().durable()).await;
    let _held = scene.client(LONG).await.lock("job").await.unwrap();
    scene.redis.member(0).restart().await.unwrap();
    assert!(scene.client(LONG).await.try_lock("other").await.unwrap().is_some());
}

#[tokio::test]
async fn nobody_waits_after_a_restart_that_is_longer_ago_than_any_lease() {
    let (scene, ttl) = (Scene::single().await, Duration::from_secs(1));
    let earlier = scene.client(ttl).await;
    earlier.lock("job").await.unwrap().release().await.unwrap();
    earlier.close().await.unwrap();
    scene.command("SAVE").await;
    scene.redis.member(0).restart().await.unwrap();
    // The uptime is told in whole seconds.
    sleep(ttl + Duration::from_secs(3)).await;
    assert!(scene.client(ttl).await.try_lock("job").await.unwrap().is_some());
}

#[tokio::test]
async fn a_newcomer_waits_after_a_failover_behind_one_address() {
    let scene = Scene::new(Topology::redis_replicated(1).min_replicas(0)).await;
    let holder = holder(&scene).await;
    scene.redis.wait_ready().await.unwrap();
    scene.redis.isolate(1).await.unwrap();
    let held = hold_unaware(&holder, "job").await;
    let replica = scene.redis.member(1);
    replica.redis_command::<()>("REPLICAOF NO ONE").await.unwrap();
    let front = Front::new(replica.port(), |_| None);
    assert_granted_only_after(&held, &client(&(front.table() + "ttl = '3s'")).await).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_with_the_old_primary_of_sentinel_ends_before_the_next_grant() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let (locks, link) = holder(&scene).await;
    scene.redis.wait_ready().await.unwrap();
    scene.redis.isolate(1).await.unwrap();
    let held = locks.lock("job").await.unwrap();
    // It still reaches the old primary, which takes writes for about 10 s after the failover.
    for member in 1..scene.redis.members().len() {
        link.member(member).silence();
    }
    scene.redis.fail_over().await.unwrap();
    assert_granted_only_after(&held, &scene.client(SHORT).await).await;
}

/// A name that another node serves than the record, and that node.
async fn name_away_from_the_record(scene: &Scene) -> (&'static str, usize) {
    let owner = async |key| scene.redis.owner_of(scene.redis.slot_of(key).await.unwrap()).await.unwrap();
    let names =
        [("job", "shop:{26}:"), ("pool", "shop:{17}:"), ("coupon/42", "shop:{27}:"), ("café", "shop:{39}:")];
    for (name, prefix) in names {
        if owner(prefix).await != owner("shop:{0}:").await {
            return (name, owner(prefix).await);
        }
    }
    panic!("one node serves all of these names");
}

#[tokio::test]
async fn a_newcomer_waits_after_a_failover_in_a_cluster() {
    let scene = Scene::new(Topology::redis_cluster(1)).await;
    let (holder, (name, primary)) = (holder(&scene).await, name_away_from_the_record(&scene).await);
    scene.redis.wait_ready().await.unwrap();
    scene.redis.isolate(primary + 3).await.unwrap();
    let held = hold_unaware(&holder, name).await;
    scene.redis.member(primary).kill();
    scene.redis.member(primary + 3).redis_command::<()>("CLUSTER FAILOVER TAKEOVER").await.unwrap();
    scene.redis.wait_ready().await.unwrap();
    assert_granted_only_after(&held, &scene.client(SHORT).await).await;
}

#[tokio::test]
async fn the_pause_of_a_cluster_also_covers_an_old_primary_that_stops_late() {
    let scene = Scene::new(Topology::redis_cluster(1)).await;
    scene.client(SHORT).await.lock("earlier").await.unwrap().release().await.unwrap();
    let (name, primary) = name_away_from_the_record(&scene).await;
    let successor = scene.redis.member(scene.redis.fail_over_from(primary).await.unwrap());
    successor.redis_command::<()>("CONFIG SET cluster-node-timeout 200000").await.unwrap();
    let pause = scene.client(SHORT).await.try_lock(name).await.unwrap_err().paused_for().unwrap();
    assert!((90..=104).contains(&pause.as_secs()), "{pause:?}");

    successor.redis_command::<()>("ACL SETUSER default -config").await.unwrap();
    assert!(findings(&scene.client(SHORT).await, Severity::Unknown).await.contains("cluster-node-timeout"));
}

#[tokio::test]
async fn a_newcomer_waits_after_any_one_node_of_a_cluster_is_flushed() {
    let trial = async |has_record: bool| {
        let scene = Scene::new(Topology::redis_cluster(0)).await;
        let holder = holder(&scene).await;
        let (name, node) = if has_record {
            // Its hash tag is that of the record.
            let slot = scene.redis.slot_of("shop:{0}:record").await.unwrap();
            ("job-15", scene.redis.owner_of(slot).await.unwrap())
        } else {
            name_away_from_the_record(&scene).await
        };
        let held = hold_unaware(&holder, name).await;
        scene.redis.member(node).redis_command::<()>("FLUSHALL").await.unwrap();
        assert_granted_only_after(&held, &scene.client(SHORT).await).await;
    };
    tokio::join!(trial(true), trial(false));
}

#[tokio::test]
async fn a_slot_that_moves_to_a_clock_that_is_ahead_frees_no_lock_early() {
    let scene = Scene::new(Topology::redis_cluster(0).clock_ahead(1, Duration::from_secs(40))).await;
    let (holder, slot) = (holder(&scene).await, scene.redis.slot_of("shop:{26}:").await.unwrap());
    assert_ne!(scene.redis.owner_of(slot).await.unwrap(), 1);
    let held = hold_unaware(&holder, "job").await;
    scene.redis.move_slot(slot, 1).await.unwrap();
    assert_granted_only_after(&held, &scene.client(SHORT).await).await;
}

#[tokio::test]
async fn a_waiter_does_not_take_the_grant_that_an_early_expiry_publishes() {
    let scene = Scene::new(Topology::redis_cluster(0).clock_ahead(1, Duration::from_secs(40))).await;
    let slot = scene.redis.slot_of("shop:{26}:").await.unwrap();
    let holder = scene.linked(PATIENCE, "").await;
    let held = hold_unaware(&holder, "job").await;
    let waiter = Waiter::enqueue(&scene.client(LONG).await, "job").await;
    // By then it has subscribed and asked once more, and will not speak to any server for long.
    sleep(Duration::from_millis(500)).await;
    scene.redis.move_slot(slot, 1).await.unwrap();

    // This try finds the holder's claim expired, and so grants the waiter.
    assert!(!matches!(scene.client(SHORT).await.try_lock("job").await, Ok(Some(_))));
    sleep(Duration::from_secs(1)).await;
    assert!(held.is_held() && waiter.is_waiting());
}

#[tokio::test]
async fn nobody_waits_after_a_slot_has_moved_between_even_clocks() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let (locks, slot) = (scene.client(LONG).await, scene.redis.slot_of("shop:{26}:").await.unwrap());
    locks.lock("job").await.unwrap().release().await.unwrap();
    let owner = scene.redis.owner_of(slot).await.unwrap();
    scene.redis.move_slot(slot, (owner + 1) % 3).await.unwrap();
    assert!(locks.try_lock("job").await.unwrap().is_some());
}

#[tokio::test]
async fn a_cache_that_evicts_keys_with_an_expiry_evicts_no_claim_and_no_mark() {
    let scene = Scene::new(Topology::redis().args(["--maxmemory-policy", "volatile-lru"])).await;
    let (locks, rival) = (scene.client(SHORT).await, scene.client(SHORT).await);
    locks.request("report").once_per(LONG).acquire().await.unwrap().complete().await.unwrap();
    let (alone, awaited) = (locks.lock("alone").await.unwrap(), locks.lock("awaited").await.unwrap());
    let waiter = Waiter::enqueue(&rival, "awaited").await;
    // What a client of an earlier release does to a queue that it joins.
    scene.command(&format!("PEXPIRE {} 60000", scene.key_of("awaited").await)).await;
    until_renewed(&awaited).await;

    scene.command("SET cache:1 text EX 600").await;
    scene.command("CONFIG SET maxmemory 1").await;
    until_renewed(&alone).await;
    scene.command("CONFIG SET maxmemory 0").await;
    assert!(!scene.redis.member(0).redis_command::<bool>("EXISTS cache:1").await.unwrap());
    assert!(rival.try_lock("alone").await.unwrap().is_none() && waiter.is_waiting());
    assert_eq!(rival.marks("").await.unwrap().len(), 1);
    awaited.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_cache_that_may_evict_any_key_is_refused_unless_double_grants_are_accepted() {
    for topology in [Topology::redis(), Topology::redlock(3)] {
        let cache = ["--maxmemory-policy", "allkeys-lru", "--maxmemory", "100mb"];
        let scene = Scene::new(topology.args(cache)).await;
        let locks = scene.client(LONG).await;
        let error = locks.lock("job").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misconfigured);
        assert!(
            ["allkeys-lru", "after_data_loss"].iter().all(|it| error.to_string().contains(it)),
            "{error}"
        );
        assert!(findings(&locks, Severity::Error).await.contains("allkeys-lru"));
        let careless = scene.unpausing(LONG).await;
        careless.lock("job").await.unwrap().release().await.unwrap();

        for member in scene.redis.members() {
            member.redis_command::<()>("CONFIG SET maxmemory 0").await.unwrap();
        }
        assert!(locks.lock("job").await.unwrap().is_held());
    }
}

#[tokio::test]
async fn a_server_of_redlock_that_has_forgotten_does_not_vote_and_the_others_go_on() {
    let trial = async |fault: &str| {
        let scene = Scene::new(Topology::redlock(3)).await;
        let (holder, forgetful) = (holder(&scene).await, scene.redis.member(1));
        // The holder's majority is the first two.
        holder.1.member(2).cut();
        if fault == "snapshot" {
            forgetful.redis_command::<()>("SAVE").await.unwrap();
        }
        let held = hold_unaware(&holder, "job").await;
        match fault {
            "flush" => forgetful.redis_command::<()>("FLUSHALL").await.unwrap(),
            _ => forgetful.restart().await.unwrap(),
        }
        let rival = scene.client(SHORT).await;
        assert!(rival.try_lock("other").await.unwrap().is_some(), "{fault}");
        assert_granted_only_after(&held, &rival).await;
    };
    tokio::join!(trial("empty"), trial("snapshot"), trial("flush"));
}

#[tokio::test]
async fn a_newcomer_waits_after_most_servers_of_redlock_have_restarted_empty() {
    let scene = Scene::new(Topology::redlock(3)).await;
    let held = hold_unaware(&holder(&scene).await, "job").await;
    for member in &scene.redis.members()[..2] {
        member.restart_empty().await.unwrap();
    }
    assert_granted_only_after(&held, &scene.client(SHORT).await).await;
}
