//! The protocol `set-nx` against the real redis-py.

#[path = "../redis_faults/fleet.rs"]
mod fleet;

use std::process::Stdio;
use std::time::Duration;

use fleet::{KEY, Peer, joined};
use leasehold::Locks;
use leasehold_testbed::{Deployment, Topology};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

const LONG: Duration = Duration::from_secs(600);

/// A Python process, which is killed when this is dropped.
struct RedisPy(Child, Lines<BufReader<ChildStdout>>);

impl RedisPy {
    fn new(redis: &Deployment) -> Self {
        let mut python = Command::new("python3");
        python.args(["-c", include_str!("peer.py"), &redis.member(0).port().to_string(), KEY]);
        let mut child =
            python.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, answers)
    }

    async fn ask(&mut self, verb: &str, ttl: Duration) -> bool {
        let line = format!("{verb} {}\n", ttl.as_secs_f64());
        self.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
        self.1.next_line().await.unwrap().expect("redis-py answers") == "True"
    }
}

impl Peer for RedisPy {
    async fn try_lock(&mut self, ttl: Duration) -> bool {
        self.ask("try", ttl).await
    }

    async fn lock(&mut self) {
        assert!(self.ask("lock", LONG).await);
    }

    async fn unlock(&mut self) {
        assert!(self.ask("unlock", LONG).await);
    }
}

async fn client(table: String) -> Locks {
    joined(&table, &table, "set-nx").await
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn each_side_excludes_and_wakes_the_other() {
    let redis = Deployment::start(Topology::redis()).await.unwrap();
    let locks = client(redis.store_table("shop", LONG)).await;
    fleet::each_excludes_and_wakes_the_other(&locks, &mut RedisPy::new(&redis)).await;
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn each_side_outlives_a_dead_holder() {
    let redis = Deployment::start(Topology::redis()).await.unwrap();
    let link = redis.link().unwrap();
    let locks = client(redis.store_table("shop", LONG)).await;
    let doomed = client(link.store_table("shop", Duration::from_secs(3))).await;
    let (dead, mut peer) = (RedisPy::new(&redis), RedisPy::new(&redis));
    fleet::each_outlives_a_dead_holder(&locks, &doomed, || link.silence(), dead, &mut peer).await;
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn a_mixed_crowd_keeps_a_counter_exact() {
    let redis = Deployment::start(Topology::redis()).await.unwrap();
    let table = redis.store_table("shop", LONG);
    let clients = [client(table.clone()).await, client(table.clone()).await, client(table).await];
    fleet::a_mixed_crowd_keeps_a_counter_exact(&clients, &mut [(); 3].map(|()| RedisPy::new(&redis))).await;
}
