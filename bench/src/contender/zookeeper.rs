//! The floor and the peer on ZooKeeper.

use async_trait::async_trait;
use zookeeper_client::{Acls, Client, CreateMode, Error, LockOptions, LockPrefix, OwnedLockClient};

use super::{Locker, Lockers, POLL, each};
use crate::Result;
use crate::server::TTL;

async fn connect(address: &str) -> Result<Client> {
    Ok(Client::connector().with_session_timeout(TTL).connect(address).await?)
}

/// A create of an ephemeral node, and a delete.
struct Floor {
    client: Client,
    path: String,
}

pub async fn floor(address: &str, names: &[String]) -> Result<Lockers> {
    let client = connect(address).await?;
    Ok(each(names, |name| Floor { client: client.clone(), path: format!("/floor-{name}") }))
}

#[async_trait]
impl Locker for Floor {
    async fn lock(&mut self) -> Result<()> {
        let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
        loop {
            match self.client.create(&self.path, &[], &options).await {
                Err(Error::NodeExists) => tokio::time::sleep(POLL).await,
                created => return Ok(created.map(drop)?),
            }
        }
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.client.delete(&self.path, None).await?)
    }
}

/// `zookeeper-client`'s lock, under a parent that stays. Its only release is a drop, which is not awaited.
struct Peer {
    client: Client,
    parent: String,
    lock: Option<OwnedLockClient>,
}

pub async fn peer(address: &str, names: &[String]) -> Result<Lockers> {
    let client = connect(address).await?;
    Ok(each(names, |name| Peer { client: client.clone(), parent: format!("/peer/{name}"), lock: None }))
}

#[async_trait]
impl Locker for Peer {
    async fn lock(&mut self) -> Result<()> {
        let parent = CreateMode::Persistent.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parent)?;
        let lock = self.client.lock(LockPrefix::new_curator(&self.parent, "lock-")?, &[], options).await?;
        self.lock = Some(lock.into_owned());
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.lock = None;
        Ok(())
    }
}
