//! The floor and the peer on etcd.

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, KvClient, LockClient, LockOptions, PutOptions, Txn, TxnOp};

use super::{Locker, Lockers, POLL, each};
use crate::Result;

/// Outlasts any run, so that neither has to renew.
const LEASE_SECONDS: i64 = 24 * 60 * 60;

/// A transaction that creates a key on a lease, and a delete.
struct Floor {
    client: KvClient,
    key: String,
    lease: i64,
}

pub async fn floor(address: &str, names: &[String]) -> Result<Lockers> {
    let mut client = Client::connect([address], None).await?;
    let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
    Ok(each(names, |name| Floor { client: client.kv_client(), key: format!("floor/{name}"), lease }))
}

#[async_trait]
impl Locker for Floor {
    async fn lock(&mut self) -> Result<()> {
        loop {
            let absent = Compare::create_revision(&*self.key, CompareOp::Equal, 0);
            let put = TxnOp::put(&*self.key, "", Some(PutOptions::new().with_lease(self.lease)));
            if self.client.txn(Txn::new().when([absent]).and_then([put])).await?.succeeded() {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn unlock(&mut self) -> Result<()> {
        self.client.delete(&*self.key, None).await?;
        Ok(())
    }
}

/// etcd's own Lock call. Tasks that shared a lease would share the lock, so each has one.
struct Peer {
    client: LockClient,
    name: String,
    lease: i64,
    key: Option<Vec<u8>>,
}

pub async fn peer(address: &str, names: &[String]) -> Result<Lockers> {
    let mut client = Client::connect([address], None).await?;
    let mut lockers = Lockers::new();
    for name in names {
        let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
        lockers.push(Box::new(Peer {
            client: client.lock_client(),
            name: format!("peer/{name}"),
            lease,
            key: None,
        }));
    }
    Ok(lockers)
}

#[async_trait]
impl Locker for Peer {
    async fn lock(&mut self) -> Result<()> {
        let granted = self.client.lock(&*self.name, Some(LockOptions::new().with_lease(self.lease))).await?;
        self.key = Some(granted.key().to_vec());
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.client.unlock(self.key.take().ok_or("not locked")?).await?;
        Ok(())
    }
}
