//! The protocols `set-nx` and `redisson`, against clients that imitate what those libraries store and publish.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use leasehold::{Config, ErrorKind, Locks, Loss, Severity};
use leasehold_testbed::{Member, Topology, eventually};
use redis::aio::{MultiplexedConnection, PubSubStream};
use tokio::time::{sleep, timeout};

use crate::fleet::{self, KEY, NAME, Peer, joined};
use crate::scene::{LONG, PATIENCE, SHORT, Scene, assert_fails};

const PROTOCOLS: [&str; 2] = ["set-nx", "redisson"];
const CHANNEL: &str = "redisson_lock__channel:{lock:coupon/42}";

struct Imitation {
    connection: MultiplexedConnection,
    /// Only Redisson listens.
    releases: Option<PubSubStream>,
    owner: String,
}

async fn listen(server: &Member, channel: &str) -> PubSubStream {
    let mut subscriber = redis::Client::open(format!("redis://{}", server.address()))
        .unwrap()
        .get_async_pubsub()
        .await
        .unwrap();
    subscriber.subscribe(channel).await.unwrap();
    subscriber.into_on_message()
}

/// The server that has the lock.
async fn home(scene: &Scene) -> &Member {
    let in_a_cluster = async { scene.redis.owner_of(scene.redis.slot_of(KEY).await?).await };
    scene.redis.member(in_a_cluster.await.unwrap_or(0))
}

impl Imitation {
    async fn new(scene: &Scene, protocol: &str) -> Self {
        let server = home(scene).await;
        let releases = if protocol == "redisson" { Some(listen(server, CHANNEL).await) } else { None };
        let owner = format!("{:08x}-0000-4000-8000-000000000000:1", fastrand::u32(..));
        Self { connection: server.redis().await.unwrap(), releases, owner }
    }

    async fn run(&mut self, string: &str, hash: &str, ttl: Duration) -> i64 {
        let mut call = redis::cmd("EVAL");
        call.arg(if self.releases.is_some() { hash } else { string }).arg((
            1,
            KEY,
            &self.owner,
            ttl.as_millis(),
            CHANNEL,
        ));
        call.query_async(&mut self.connection).await.unwrap()
    }
}

impl Peer for Imitation {
    async fn try_lock(&mut self, ttl: Duration) -> bool {
        let string = "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0";
        let hash =
            "if redis.call('HEXISTS', KEYS[1], ARGV[1]) < redis.call('EXISTS', KEYS[1]) then return 0 end
            redis.call('HINCRBY', KEYS[1], ARGV[1], 1) return redis.call('PEXPIRE', KEYS[1], ARGV[2])";
        self.run(string, hash, ttl).await == 1
    }

    async fn lock(&mut self) {
        while !self.try_lock(LONG).await {
            let left: i64 = redis::cmd("PTTL").arg(KEY).query_async(&mut self.connection).await.unwrap();
            match &mut self.releases {
                Some(releases) => {
                    drop(timeout(Duration::from_millis(left.max(0) as u64), releases.next()).await)
                }
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn unlock(&mut self) {
        let string = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";
        let hash = "if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
            redis.call('PUBLISH', ARGV[3], 0) return redis.call('DEL', KEYS[1])";
        assert_eq!(self.run(string, hash, LONG).await, 1);
    }
}

async fn client(scene: &Scene, protocol: &str, ttl: Duration) -> Locks {
    joined(&scene.table(ttl), &scene.table(ttl), protocol).await
}

#[tokio::test]
async fn each_side_excludes_and_wakes_the_other_and_a_mixed_crowd_counts_exactly() {
    let trial = async |topology| {
        let scene = Scene::new(topology).await;
        for protocol in PROTOCOLS {
            let clients = [client(&scene, protocol, LONG).await, client(&scene, protocol, LONG).await];
            let mut peers = [Imitation::new(&scene, protocol).await, Imitation::new(&scene, protocol).await];
            fleet::each_excludes_and_wakes_the_other(&clients[0], &mut peers[0]).await;
            fleet::a_mixed_crowd_keeps_a_counter_exact(&clients, &mut peers).await;
            assert!(
                clients[0].check().await.worst() < Some(Severity::Error),
                "{:?}",
                clients[0].check().await
            );
            assert_eq!(scene.redis.keys_from("lock:").await.unwrap(), [""; 0]);
        }
    };
    join_all([Topology::redis(), Topology::redis_sentinel(1), Topology::redis_cluster(0)].map(trial)).await;
}

#[tokio::test]
async fn each_side_outlives_a_dead_holder() {
    let trial = async |protocol| {
        let scene = Scene::single().await;
        let link = scene.redis.link().unwrap();
        let table = link.store_table("shop", SHORT);
        let (locks, doomed) = (client(&scene, protocol, LONG).await, joined(&table, &table, protocol).await);
        let (dead, mut peer) =
            (Imitation::new(&scene, protocol).await, Imitation::new(&scene, protocol).await);
        fleet::each_outlives_a_dead_holder(&locks, &doomed, || link.silence(), dead, &mut peer).await;
    };
    join_all(PROTOCOLS.map(trial)).await;
}

#[tokio::test]
async fn a_lock_that_another_has_taken_over_is_a_loss_and_is_left_alone() {
    let scene = Scene::single().await;
    for protocol in PROTOCOLS {
        let mut peer = Imitation::new(&scene, protocol).await;
        for ttl in [SHORT, LONG] {
            let held = client(&scene, protocol, ttl).await.lock(NAME).await.unwrap();
            scene.command(&format!("DEL {KEY}")).await;
            assert!(peer.try_lock(LONG).await);
            if ttl == SHORT {
                assert_eq!(timeout(PATIENCE, held.lost()).await.unwrap(), Loss::Removed);
            }
            assert_eq!(held.release().await.unwrap_err().kind(), ErrorKind::Lost);
            peer.unlock().await;
        }
    }
}

#[tokio::test]
async fn a_hold_stops_every_kind_of_redissons_locks_and_its_release_wakes_each() {
    let scene = Scene::single().await;
    let (server, head) = (scene.redis.member(0), "first-in-line:7");
    scene.command(&format!("RPUSH redisson_lock_queue:{{{KEY}}} {head} second:8")).await;
    let mut listeners = Vec::new();
    for (channel, message) in [
        (CHANNEL.into(), "0"),
        (format!("{CHANNEL}:{head}"), "0"),
        (format!("redisson_rwlock:{{{KEY}}}"), "1"),
    ] {
        listeners.push((listen(server, &channel).await, message));
    }
    let held = client(&scene, "redisson", LONG).await.lock(NAME).await.unwrap();
    let fields: HashMap<String, String> = server.redis_command(&format!("HGETALL {KEY}")).await.unwrap();
    assert_eq!((fields.len(), &*fields["mode"]), (2, "write"));
    held.release().await.unwrap();
    for (mut listener, message) in listeners {
        assert_eq!(
            timeout(PATIENCE, listener.next()).await.unwrap().unwrap().get_payload_bytes(),
            message.as_bytes()
        );
    }
}

#[tokio::test]
async fn a_release_wakes_the_waiters_of_older_and_newer_springs() {
    let scene = Scene::single().await;
    for channel in ["lock-channel".to_owned(), format!("lock-channel:{KEY}")] {
        let mut listener = listen(scene.redis.member(0), &channel).await;
        client(&scene, "set-nx", LONG).await.lock(NAME).await.unwrap().release().await.unwrap();
        let message = timeout(PATIENCE, listener.next()).await.unwrap().unwrap();
        assert_eq!(message.get_payload_bytes(), KEY.as_bytes());
    }
}

#[tokio::test]
async fn neither_a_listing_nor_a_busy_error_shows_what_a_key_holds() {
    for (protocol, command) in [("set-nx", "SET"), ("redisson", "HSET")] {
        let scene = Scene::single().await;
        let value = if command == "HSET" { " 1" } else { "" };
        scene.command(&format!("{command} {KEY} ab-cd:1-session-token{value}")).await;
        let locks = client(&scene, protocol, LONG).await;
        let busy = locks.request(NAME).wait(Duration::from_millis(300)).acquire().await.unwrap_err();
        assert_eq!(busy.kind(), ErrorKind::Busy);
        let shown = format!("{busy} {busy:?} {:?}", locks.list("").next_page().await.unwrap());
        assert!(!shown.contains("session-token"), "{shown}");
    }
}

/// Redis 6 has no sharded channels, so there Redisson publishes as it does elsewhere.
#[tokio::test]
async fn on_a_cluster_a_waiter_listens_in_both_ways_and_only_while_it_waits() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let (server, mut peer) = (home(&scene).await, Imitation::new(&scene, "set-nx").await);
    peer.releases = Some(listen(server, "unused").await);
    let listeners = async |kind: &str| {
        server.redis_command::<(String, u32)>(&format!("PUBSUB {kind} {CHANNEL}")).await.map(|it| it.1)
    };
    let kinds =
        if listeners("SHARDNUMSUB").await.is_ok() { &["NUMSUB", "SHARDNUMSUB"][..] } else { &["NUMSUB"] };
    let until_listeners = async |count| {
        for kind in kinds {
            eventually(kind, PATIENCE, || async { Ok((listeners(kind).await? == count).then_some(())) })
                .await
                .unwrap();
        }
    };
    let locks = client(&scene, "redisson", LONG).await;
    assert!(peer.try_lock(LONG).await);
    let release = async {
        until_listeners(1).await;
        // The lock stays held, so only a message makes the waiter try again, with a script.
        for publish in ["PUBLISH", "SPUBLISH"].into_iter().take(kinds.len()) {
            server.redis_command::<()>("CONFIG RESETSTAT").await.unwrap();
            let tried = || async {
                server.redis_command::<()>(&format!("{publish} {CHANNEL} 0")).await?;
                Ok(server
                    .redis_command::<String>("INFO commandstats")
                    .await?
                    .contains("cmdstat_exists")
                    .then_some(()))
            };
            eventually("another try", PATIENCE, tried).await.unwrap();
        }
        peer.unlock().await;
    };
    let held = tokio::join!(locks.lock(NAME), release).0.unwrap();
    until_listeners(0).await;
    assert!(held.is_held());
}

#[tokio::test]
async fn on_a_cluster_a_wait_for_redisson_does_not_hold_up_the_next() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    // A subscription whose reply never came would outlast the test's patience.
    let locks = joined(&scene.table(LONG), &(scene.table(LONG) + "request_timeout = '5m'"), "redisson").await;
    let mut peer = Imitation::new(&scene, "redisson").await;
    for _ in 0..3 {
        assert!(peer.try_lock(Duration::from_millis(400)).await);
        timeout(PATIENCE, locks.lock(NAME)).await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_listing_shows_the_other_librarys_holders_and_nothing_else() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    for protocol in PROTOCOLS {
        let (locks, mut peer) =
            (client(&scene, protocol, LONG).await, Imitation::new(&scene, protocol).await);
        let own = locks.lock("coupon/own").await.unwrap();
        assert!(peer.try_lock(LONG).await);
        let (mut listing, mut seen) = (locks.list(""), Vec::new());
        while let Some(page) = listing.next_page().await.unwrap() {
            seen.extend(page.into_iter().map(|claim| (claim.name, claim.foreign, claim.label)));
        }
        seen.sort();
        let holder = if protocol == "redisson" { peer.owner.clone() } else { "a set-nx client".into() };
        assert_eq!(seen, [(NAME.into(), true, Some(holder)), ("coupon/own".into(), false, None)]);
        peer.unlock().await;
        own.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_of_another_type_an_unknown_protocol_and_redlock_are_refused() {
    let scene = Scene::single().await;
    for (protocol, other, kind) in [("set-nx", "redisson", "string"), ("redisson", "set-nx", "hash")] {
        let mut peer = Imitation::new(&scene, other).await;
        assert!(peer.try_lock(LONG).await);
        let refusal = format!("{KEY:?} is not a {kind}");
        assert_fails(
            client(&scene, protocol, LONG).await.lock(NAME).await,
            ErrorKind::Misconfigured,
            &refusal,
        );
        peer.unlock().await;
    }
    let redlock =
        "mode = 'redlock'\nendpoints = ['127.0.0.1:1', '127.0.0.1:2', '127.0.0.1:3']\nprotocol = 'set-nx'";
    let one = "endpoints = ['127.0.0.1:1']\nprotocol = ";
    for (keys, cause) in [
        (redlock, "redlock"),
        (&format!("{one}'curator'"), "set-nx and redisson"),
        (&format!("{one}'set-nx'\nkey = 'x'"), "{name}"),
    ] {
        let config =
            format!("[stores.default]\nbackend = 'memory'\n[stores.legacy]\nbackend = 'redis'\n{keys}");
        let opened = async { Locks::from_config(&Config::from_toml(&config)?).await };
        assert_fails(opened.await, ErrorKind::Misconfigured, cause);
    }
}

#[tokio::test]
async fn the_rights_in_the_manual_suffice_and_check_misses_the_one_to_publish() {
    let scene = Scene::single().await;
    let manual = include_str!("../../../docs/stores/redis.md");
    scene.command(manual.lines().find(|line| line.starts_with("ACL SETUSER fleet")).unwrap()).await;
    let login = scene.table(LONG) + "username = 'fleet'\npassword = 'PASSWORD'";
    for protocol in PROTOCOLS {
        let locks = joined(&scene.table(LONG), &login, protocol).await;
        fleet::each_excludes_and_wakes_the_other(&locks, &mut Imitation::new(&scene, protocol).await).await;
        let report = locks.check().await;
        assert!(
            report.worst() < Some(Severity::Error) && !format!("{report:?}").contains("ACL"),
            "{report:?}"
        );
    }
    scene.command("ACL SETUSER fleet -publish").await;
    let report = joined(&scene.table(LONG), &login, "redisson").await.check().await;
    assert!(
        report.worst() == Some(Severity::Error) && format!("{report:?}").contains("+publish"),
        "{report:?}"
    );
}

#[tokio::test]
async fn a_node_that_is_out_of_reach_fails_only_its_own_names() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let (link, own) = (scene.redis.link().unwrap(), Scene::single().await);
    let legacy = link.store_table("shop", LONG) + "retry_attempts = 1\nbreaker_threshold = 2\n";
    let locks = joined(&own.table(LONG), &legacy, "set-nx").await;
    let name_on = async |node| {
        for name in (0..).map(|number| format!("coupon/{number}")) {
            let slot = scene.redis.slot_of(&format!("lock:{name}")).await.unwrap();
            if scene.redis.owner_of(slot).await.unwrap() == node {
                return name;
            }
        }
        unreachable!()
    };
    let (far, near) = (name_on(0).await, name_on(2).await);
    locks.lock(&far).await.unwrap().release().await.unwrap();
    link.member(0).cut();
    for _ in 0..3 {
        assert_eq!(locks.lock(&far).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_fails(locks.lock(&far).await, ErrorKind::Unavailable, "breaker");
    assert!(locks.lock(&near).await.unwrap().is_held());
}
