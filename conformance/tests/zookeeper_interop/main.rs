//! Locks shared with Curator and kazoo: with their stored formats, and under `scripts/interop` with the real clients.

mod peer;

use std::pin::pin;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leasehold::{Config, ErrorKind, Locks, Loss};
use leasehold_testbed::{Deployment, Link, Result, Topology, eventually, unique_namespace};
use peer::Peer;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

const NAME: &str = "coupon/42";
const TTL: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(40);
/// How long a call is watched that must go on waiting.
const A_WHILE: Duration = Duration::from_millis(300);

struct Fleet {
    servers: &'static Deployment,
    protocol: &'static str,
    /// Of our own locks. The other library's are below `/NAMESPACE-legacy`.
    namespace: String,
}

impl Fleet {
    async fn new(protocol: &'static str) -> Result<Self> {
        static SERVER: OnceCell<Deployment> = OnceCell::const_new();
        let servers = SERVER.get_or_try_init(|| Deployment::start(Topology::zookeeper(1))).await?;
        Ok(Self { servers, protocol, namespace: unique_namespace() })
    }

    fn path(&self, name: &str) -> String {
        format!("/{}-legacy/{name}", self.namespace)
    }

    async fn client(&self) -> Result<(Locks, Link)> {
        let link = self.servers.link()?;
        let config = format!(
            "[stores.default]\n{}\n[stores.legacy]\nbackend = \"zookeeper\"\nendpoints = {:?}\nttl = \"4s\"\n\
             protocol = {:?}\nkey = {:?}\n[[routes]]\nprefix = \"coupon/\"\nstore = \"default\"\nalso = \"legacy\"\n",
            link.store_table(&self.namespace, TTL),
            link.endpoints(),
            self.protocol,
            self.path("{name}"),
        );
        Ok((Locks::from_config(&Config::from_toml(&config)?).await?, link))
    }

    async fn peer(&self, real: bool) -> Result<Peer> {
        if real {
            Peer::real(self.protocol, &self.servers.member(0).address(), &self.path(NAME))
        } else {
            Peer::stored(self.protocol, self.servers.link()?, &self.path(NAME)).await
        }
    }

    async fn contenders(&self) -> Result<Vec<String>> {
        let mut nodes = self.servers.keys(&format!("{}-legacy", self.namespace)).await?;
        nodes.retain(|node| node.starts_with(&self.path(&format!("{NAME}/"))));
        Ok(nodes)
    }

    async fn until_contenders(&self, count: usize) -> Result<()> {
        eventually("the contenders", PATIENCE, || async {
            Ok((self.contenders().await?.len() == count).then_some(()))
        })
        .await
    }
}

async fn each_excludes_and_wakes_the_other(fleet: &Fleet, peer: &mut Peer) -> Result<()> {
    let (locks, _link) = fleet.client().await?;
    peer.lock().await?;
    let busy = locks.request(NAME).wait(A_WHILE).acquire().await.err().ok_or("both hold the lock")?;
    assert_eq!(busy.kind(), ErrorKind::Busy, "{busy}");
    fleet.until_contenders(1).await?;
    let (mut listing, mut foreign) = (locks.list(""), Vec::new());
    while let Some(claims) = listing.next_page().await? {
        foreign.extend(claims.into_iter().filter(|it| it.foreign).map(|it| (it.name, it.label)));
    }
    assert_eq!(foreign, [(NAME.to_owned(), Some("peer-1".to_owned()))]);

    let unlock = async {
        fleet.until_contenders(2).await?;
        peer.unlock().await
    };
    let (held, unlocked) = tokio::join!(locks.lock(NAME), unlock);
    unlocked?;
    {
        let mut granted = pin!(peer.lock());
        tokio::select! {
            _ = &mut granted => return Err("the peer was granted over our lock".into()),
            queued = fleet.until_contenders(2) => queued?,
        }
        assert!(timeout(A_WHILE, &mut granted).await.is_err(), "the peer was granted over our lock");
        held?.release().await?;
        granted.await?;
    }
    peer.unlock().await
}

async fn a_mixed_crowd_keeps_a_counter_exact(fleet: &Fleet, peer: &mut Peer) -> Result<()> {
    const ROUNDS: u32 = 20;
    let counter = AtomicU32::new(0);
    let add_one = async || {
        let seen = counter.load(SeqCst);
        sleep(Duration::from_millis(2)).await;
        counter.store(seen + 1, SeqCst);
    };
    let ours = async || {
        let (locks, _link) = fleet.client().await?;
        for _ in 0..ROUNDS {
            let held = locks.lock(NAME).await?;
            add_one().await;
            held.release().await?;
        }
        Result::<()>::Ok(())
    };
    let theirs = async {
        for _ in 0..ROUNDS {
            peer.lock().await?;
            add_one().await;
            peer.unlock().await?;
        }
        Ok(())
    };
    tokio::try_join!(ours(), ours(), theirs)?;
    assert_eq!(counter.into_inner(), 3 * ROUNDS);
    fleet.until_contenders(0).await
}

async fn each_outlives_the_others_death(fleet: &Fleet, peer: &mut Peer) -> Result<()> {
    let (locks, link) = fleet.client().await?;
    let held = locks.lock(NAME).await?;
    link.cut();
    peer.lock().await?;
    assert_eq!(held.loss(), Some(Loss::Expired));

    peer.kill().await?;
    let (locks, _link) = fleet.client().await?;
    Ok(locks.lock(NAME).await?.release().await?)
}

async fn share_a_lock(protocol: &'static str, real: bool) -> Result<()> {
    let fleet = Fleet::new(protocol).await?;
    let mut peer = fleet.peer(real).await?;
    timeout(2 * PATIENCE, each_excludes_and_wakes_the_other(&fleet, &mut peer)).await??;
    timeout(PATIENCE, a_mixed_crowd_keeps_a_counter_exact(&fleet, &mut peer)).await??;
    timeout(PATIENCE, each_outlives_the_others_death(&fleet, &mut peer)).await?
}

#[tokio::test]
async fn the_stored_formats_share_a_lock() -> Result<()> {
    tokio::try_join!(share_a_lock("curator", false), share_a_lock("kazoo", false)).map(drop)
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn curator_shares_a_lock() -> Result<()> {
    share_a_lock("curator", true).await
}

#[tokio::test]
#[ignore = "needs the real clients: scripts/interop"]
async fn kazoo_shares_a_lock() -> Result<()> {
    share_a_lock("kazoo", true).await
}

#[tokio::test]
async fn a_foreign_lock_is_renewed_and_its_removal_is_a_loss() -> Result<()> {
    let fleet = Fleet::new("curator").await?;
    let (locks, link) = fleet.client().await?;
    let held = locks.lock(NAME).await?;
    link.disconnect();
    assert!(timeout(TTL, held.lost()).await.is_err());
    fleet.servers.member(0).zookeeper().await?.delete(&fleet.contenders().await?[0], None).await?;
    assert_eq!(timeout(PATIENCE, held.lost()).await?, Loss::Removed);
    Ok(())
}

#[tokio::test]
async fn only_kazoos_paths_outlast_their_locks_and_check_leaves_none() -> Result<()> {
    // Both leave the anchor of their ACL, and the folder of that.
    for (protocol, left) in [("curator", 2), ("kazoo", 4)] {
        let fleet = Fleet::new(protocol).await?;
        let (locks, _link) = fleet.client().await?;
        locks.lock(NAME).await?.release().await?;
        let report = locks.check().await;
        assert!(report.stores.iter().all(|store| store.error.is_none()), "{report:?}");
        let nodes = async || fleet.servers.keys(&format!("{}-legacy", fleet.namespace)).await;
        eventually("the collection", PATIENCE, || async { Ok((nodes().await?.len() == left).then_some(())) })
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_name_that_is_no_path_is_refused() -> Result<()> {
    let (locks, _link) = Fleet::new("kazoo").await?.client().await?;
    for name in ["coupon/", "coupon//1", "coupon/../1", "coupon/.", "coupon/a\nb", "coupon/🎟"] {
        let error = locks.try_lock(name).await.err().ok_or("it was taken")?;
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{name:?}: {error}");
    }
    Ok(locks.lock("coupon/库存 1.5").await?.release().await?)
}
