//! The locks that are compared, behind one interface.

mod etcd;
mod ours;
mod postgres;
mod redis;
mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;

use crate::Result;
use crate::server::{Server, Store, TTL};

/// How long a floor waits before it asks again for a busy lock.
const POLL: Duration = Duration::from_millis(1);

/// A kind of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// leasehold, through its public API and with its default settings.
    Ours,
    /// The least that a store allows, with no queue, token or renewal.
    Floor,
    /// The store's usual lock in Rust.
    Peer,
    /// PostgreSQL's session advisory lock.
    Advisory,
}

/// One task's use of one name.
#[async_trait]
pub trait Locker: Send {
    /// Returns once the task holds the lock.
    async fn lock(&mut self) -> Result<()>;
    /// Releases it, and awaits the answer if the lock's API allows that.
    async fn unlock(&mut self) -> Result<()>;
}

/// The lockers of the tasks that share one client.
pub type Lockers = Vec<Box<dyn Locker>>;

impl Contender {
    /// What it is called in reports.
    pub fn name(self, store: Store) -> &'static str {
        match (self, store) {
            (Self::Ours, _) => "leasehold",
            (Self::Floor, _) => "floor",
            (Self::Advisory, _) => "advisory",
            (Self::Peer, Store::Redis) => "rslock",
            (Self::Peer, Store::Etcd) => "etcd Lock",
            (Self::Peer, Store::Zookeeper) => "zookeeper-client",
            (Self::Peer, Store::Postgres) => "upsert",
        }
    }

    /// Connects one client, and makes a locker on it for each name.
    pub async fn connect(self, server: &Server, names: &[String]) -> Result<Lockers> {
        let address = server.address();
        match (self, server.store) {
            (Self::Ours, _) => Ok(ours::lockers(&server.locks(TTL).await?, names)),
            (Self::Floor, Store::Redis) => redis::floor(&address, names).await,
            (Self::Peer, Store::Redis) => Ok(redis::peer(&address, names)),
            (Self::Floor, Store::Etcd) => etcd::floor(&address, names).await,
            (Self::Peer, Store::Etcd) => etcd::peer(&address, names).await,
            (Self::Floor, Store::Zookeeper) => zookeeper::floor(&address, names).await,
            (Self::Peer, Store::Zookeeper) => zookeeper::peer(&address, names).await,
            (Self::Floor, Store::Postgres) => postgres::floor(&address, names).await,
            (Self::Peer, Store::Postgres) => postgres::peer(&address, names).await,
            (Self::Advisory, Store::Postgres) => postgres::advisory(&address, names).await,
            (Self::Advisory, _) => Err("only PostgreSQL has advisory locks".into()),
        }
    }
}

fn each<L: Locker + 'static>(names: &[String], make: impl Fn(&str) -> L) -> Lockers {
    names.iter().map(|name| Box::new(make(name)) as Box<dyn Locker>).collect()
}
