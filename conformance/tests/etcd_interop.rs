//! Sharing locks with the real `etcdctl lock`.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::{join, join_all};
use leasehold::{Config, Locks};
use leasehold_testbed::{Deployment, Topology, eventually};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const TTL: Duration = Duration::from_secs(4);

/// Below a TTL, so that only a release wakes a waiter in time.
const PROMPTLY: Duration = Duration::from_secs(3);

struct Fleet(Deployment);

impl Fleet {
    async fn start() -> Self {
        Self(Deployment::start(Topology::etcd(1)).await.unwrap())
    }

    fn config(&self) -> String {
        let table = self.0.store_table("shop", TTL);
        let route = "[[routes]]\nprefix = \"job\"\nstore = \"default\"\nalso = \"legacy\"";
        format!("[stores.default]\n{table}[stores.legacy]\n{table}protocol = \"etcd-mutex\"\n{route}\n")
    }

    async fn ours(&self) -> Locks {
        Locks::from_config(&Config::from_toml(&self.config()).unwrap()).await.unwrap()
    }

    /// Without a command, it holds the lock until it is interrupted.
    fn theirs(&self, command: &[&str]) -> Child {
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.env("ETCDCTL_API", "3").args(["--endpoints", &self.0.member(0).address()]);
        etcdctl.args(["lock", "--ttl=4", "job", "--"]).args(command);
        etcdctl.stdout(Stdio::null()).kill_on_drop(true).spawn().expect("etcdctl is installed")
    }

    async fn until_contenders_are(&self, count: usize) {
        let probe = || async { Ok((self.0.keys("job").await?.len() == count).then_some(())) };
        eventually(&format!("{count} contenders"), 5 * TTL, probe).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn their_holder_excludes_ours_and_its_release_wakes_it() {
    let (fleet, folder) = (Fleet::start().await, tempfile::tempdir().unwrap());
    let done = folder.path().join("done");
    let wait = r#"until [ -e "$0" ] || [ ! -d "${0%/*}" ]; do sleep 0.05; done"#;
    let mut holder = fleet.theirs(&["sh", "-c", wait, done.to_str().unwrap()]);
    fleet.until_contenders_are(1).await;
    let locks = fleet.ours().await;
    assert!(locks.try_lock("job").await.unwrap().is_none());

    let waiter = tokio::spawn(async move { locks.lock("job").await });
    fleet.until_contenders_are(2).await;
    assert!(!waiter.is_finished());
    std::fs::write(&done, "").unwrap();
    assert!(timeout(PROMPTLY, waiter).await.unwrap().unwrap().unwrap().is_held());
    assert!(holder.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn our_holder_excludes_theirs_beyond_its_ttl_and_its_release_wakes_it() {
    let fleet = Fleet::start().await;
    let held = fleet.ours().await.lock("job").await.unwrap();
    let mut waiter = fleet.theirs(&["true"]);
    fleet.until_contenders_are(2).await;
    sleep(TTL + TTL / 2).await;
    assert!(waiter.try_wait().unwrap().is_none());
    held.release().await.unwrap();
    assert!(timeout(PROMPTLY, waiter.wait()).await.unwrap().unwrap().success());
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn a_dead_holder_of_either_kind_is_outlived() {
    let fleet = Fleet::start().await;
    let mut holder = fleet.theirs(&[]);
    fleet.until_contenders_are(1).await;
    holder.kill().await.unwrap();

    // To the server, a client that is cut off is as dead as a killed one.
    let link = fleet.0.link().unwrap();
    let config = fleet.config().replace(&fleet.0.member(0).address(), &link.address_of(0));
    let locks = Locks::from_config(&Config::from_toml(&config).unwrap()).await.unwrap();
    let held = timeout(2 * TTL, locks.lock("job")).await.unwrap().unwrap();
    link.cut();
    assert!(timeout(2 * TTL, fleet.theirs(&["true"]).wait()).await.unwrap().unwrap().success());
    assert!(!held.is_held());
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn a_mixed_crowd_keeps_a_counter_exact() {
    let (fleet, counter) = (&Fleet::start().await, &tempfile::NamedTempFile::new().unwrap());
    std::fs::write(counter, "0").unwrap();
    let count = || std::fs::read_to_string(counter).unwrap().trim().parse::<u32>().unwrap();
    let ours = (0..3).map(async |_| {
        let locks = fleet.ours().await;
        for _ in 0..10 {
            let (held, seen) = (locks.lock("job").await.unwrap(), count());
            sleep(Duration::from_millis(30)).await;
            std::fs::write(counter, (seen + 1).to_string()).unwrap();
            held.release().await.unwrap();
        }
    });
    let theirs = (0..3).map(async |_| {
        let add = r#"seen=$(cat "$0"); sleep 0.03; echo $((seen + 1)) >"$0""#;
        for _ in 0..10 {
            let mut run = fleet.theirs(&["sh", "-c", add, counter.path().to_str().unwrap()]);
            assert!(run.wait().await.unwrap().success());
        }
    });
    join(join_all(ours), join_all(theirs)).await;
    assert_eq!(count(), 60);
}
