//! The floor and the peer on Redis.

use std::time::Duration;

use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Script};
use rslock::{Lock, LockManager};

use super::{Locker, Lockers, POLL, each};
use crate::Result;
use crate::server::TTL;

/// `SET NX PX`, and a delete that checks the owner.
struct Floor {
    connection: MultiplexedConnection,
    delete: Script,
    key: String,
    owner: u64,
}

pub async fn floor(address: &str, names: &[String]) -> Result<Lockers> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = Client::open(format!("redis://{address}"))?;
    let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    let delete =
        Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0");
    Ok(each(names, |name| Floor {
        connection: connection.clone(),
        delete: delete.clone(),
        key: format!("floor/{name}"),
        owner: fastrand::u64(..),
    }))
}

#[async_trait]
impl Locker for Floor {
    async fn lock(&mut self) -> Result<()> {
        let mut set = redis::cmd("SET");
        set.arg(&self.key).arg(self.owner).arg("NX").arg("PX").arg(TTL.as_millis());
        while !set.query_async::<bool>(&mut self.connection).await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.delete.key(&self.key).arg(self.owner).invoke_async(&mut self.connection).await?)
    }
}

/// `rslock` with its default pause between attempts, and no limit to their number.
struct Peer {
    manager: LockManager,
    key: String,
    lock: Option<Lock>,
}

pub fn peer(address: &str, names: &[String]) -> Lockers {
    let mut manager = LockManager::new(vec![format!("redis://{address}")]);
    manager.set_retry(u32::MAX, Duration::from_millis(200));
    each(names, |name| Peer { manager: manager.clone(), key: format!("peer/{name}"), lock: None })
}

#[async_trait]
impl Locker for Peer {
    async fn lock(&mut self) -> Result<()> {
        self.lock = Some(self.manager.lock(self.key.as_bytes(), TTL).await?);
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.manager.unlock(&self.lock.take().ok_or("not locked")?).await;
        Ok(())
    }
}
