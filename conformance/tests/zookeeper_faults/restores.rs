//! Ensembles that are restored from a backup, or made anew, under running clients.

use std::fs;
use std::path::PathBuf;

use futures_util::future::try_join_all;
use leasehold::{ErrorKind, Guard, Locks, Loss};
use leasehold_testbed::{Deployment, Member, Topology, unique_namespace};
use tokio::time::timeout;

use crate::scene::*;

/// The data files of every member.
struct Backup(Vec<(PathBuf, Vec<u8>)>);

impl Backup {
    fn take(servers: &Deployment) -> Outcome<Self> {
        let mut files = Vec::new();
        for member in servers.members() {
            for entry in fs::read_dir(member.folder().join("version-2"))? {
                let path = entry?.path();
                files.push((path.clone(), fs::read(path)?));
            }
        }
        Ok(Self(files))
    }

    async fn restore(&self, servers: &Deployment) -> Outcome {
        for member in servers.members() {
            member.kill();
            let data = member.folder().join("version-2");
            fs::remove_dir_all(&data)?;
            fs::create_dir(data)?;
        }
        for (path, content) in &self.0 {
            fs::write(path, content)?;
        }
        servers.members().iter().try_for_each(Member::spawn)?;
        servers.wait_ready().await
    }
}

/// Waits until the client can tell of a pause, and fails if it is granted the lock before.
async fn is_paused(locks: &Locks) -> Outcome {
    until("the pause", async || match locks.try_lock("stock").await {
        Ok(guard) => panic!("the try was answered with {guard:?}"),
        Err(error) => Ok(error.kind() == ErrorKind::Unavailable && error.paused_for().is_some()),
    })
    .await
}

/// Takes the lock, and checks that it follows the one that the store has lost.
async fn succeeds(locks: &Locks, lost: &Guard) -> Outcome {
    let next = locks.request("stock").wait(PATIENCE).acquire().await?;
    assert!(!lost.is_held(), "the lock has two holders");
    assert!(next.token() > lost.token(), "{} follows {}", next.token(), lost.token());
    Ok(next.release().await?)
}

/// The holder is cut off, so the other client has only its own writes to go by.
async fn a_restore_pauses_the_namespace(members: usize) -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(members)).await?;
    let link = servers.link()?;
    let holder = client(&link.store_table("shop", 2 * TTL)).await?;
    let rival = client(&servers.store_table("shop", 2 * TTL)).await?;
    for locks in [&holder, &rival] {
        locks.lock("stock").await?.release().await?;
    }
    let backup = Backup::take(&servers)?;

    for _ in 0..20 {
        holder.lock("stock").await?.release().await?;
    }
    let held = holder.lock("stock").await?;
    assert!(rival.try_lock("stock").await?.is_none());
    link.cut();
    backup.restore(&servers).await?;
    is_paused(&rival).await?;
    succeeds(&rival, &held).await?;

    // The holder comes with signs of its own, but the loss has had its pause.
    link.heal();
    until("the holder to reconnect", async || Ok(holder.inspect("stock").await.is_ok())).await?;
    assert!(holder.try_lock("other").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_restored_server_grants_nothing_until_the_lost_lease_has_ended() -> Outcome {
    a_restore_pauses_the_namespace(1).await
}

/// Its election raises the zxid above all that were lost.
#[tokio::test]
async fn a_restored_ensemble_grants_nothing_until_the_lost_lease_has_ended() -> Outcome {
    a_restore_pauses_the_namespace(3).await
}

#[tokio::test]
async fn each_restore_of_one_backup_is_noticed_and_its_old_nodes_are_swept() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let locks = client(&servers.store_table("shop", LONG_TTL)).await?;
    let kept = locks.lock("kept").await?;
    let released = locks.lock("stock").await?;
    let backup = Backup::take(&servers)?;
    let mut last = released.token();
    released.release().await?;

    for _ in 0..2 {
        let names: Vec<_> = (0..10).map(|number| format!("other-{number}")).collect();
        for guard in try_join_all(names.iter().map(|name| locks.lock(name))).await? {
            last = last.max(guard.token());
            guard.release().await?;
        }
        backup.restore(&servers).await?;
        is_paused(&locks).await?;
        until("the sweep", async || Ok(claim_nodes(&servers, "shop").await?.len() == 1)).await?;
        locks.resume().await?;
        let next = locks.lock("stock").await?;
        assert!(next.token() > last);
        next.release().await?;
    }
    Ok(kept.release().await?)
}

#[tokio::test]
async fn a_server_made_anew_is_paused_by_a_holder_for_a_newcomer_too() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1)).await?;
    let table = servers.store_table("shop", LONG_TTL);
    let holder = client(&table).await?;
    let held = holder.lock("stock").await?;

    servers.member(0).restart_empty().await?;
    assert_eq!(timeout(PATIENCE, held.lost()).await?, Loss::Removed);
    let newcomer = client(&table).await?;
    until("the holder's report", async || Ok(!newcomer.pauses().await?.is_empty())).await?;
    is_paused(&newcomer).await?;
    newcomer.resume().await?;
    succeeds(&newcomer, &held).await
}

#[tokio::test]
async fn the_expiry_of_a_session_is_no_loss_of_data() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let link = servers.link()?;
    let holder = client(&link.store_table(&namespace, TTL)).await?;
    let rival = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let held = holder.lock("stock").await?;
    link.cut();
    succeeds(&rival, &held).await?;
    link.heal();
    assert_eq!(held.release().await.map_err(|error| error.loss()), Err(Some(Loss::Expired)));
    holder.request("stock").wait(PATIENCE).acquire().await?.release().await?;
    assert!(rival.pauses().await?.is_empty());
    Ok(())
}
