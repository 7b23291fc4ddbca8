//! A store's server with the settings that it ships with, and the way to it.

use std::time::Duration;

use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::{Config, Guard, Locks};
use leasehold_testbed::{Deployment, Link, Topology};

use crate::Result;

/// The TTL of every contender's locks: leasehold's default.
pub const TTL: Duration = Duration::from_secs(30);

/// How many of many locks are taken or released at once.
pub const AT_ONCE: usize = 256;

/// The namespace of leasehold's locks.
pub const NAMESPACE: &str = "bench";

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Store {
    /// One Redis server
    Redis,
    /// One etcd member
    Etcd,
    /// One ZooKeeper server
    Zookeeper,
    /// One PostgreSQL server
    Postgres,
}

/// A running server, which ends when this is dropped.
#[derive(Debug)]
pub struct Server {
    /// Its kind.
    pub store: Store,
    /// Its process.
    pub deployment: Deployment,
    link: Option<Link>,
}

impl Server {
    /// Starts a server. Unless `delay` is zero, clients reach it through a proxy that adds that to a round trip.
    pub async fn start(store: Store, delay: Duration) -> Result<Self> {
        Self::start_with(store, delay, false).await
    }

    /// The same. With `login`, leasehold's clients log in as a user other than the administrator.
    pub async fn start_with(store: Store, delay: Duration, login: bool) -> Result<Self> {
        let topology = match store {
            Store::Redis => Topology::redis(),
            Store::Etcd => Topology::etcd(1),
            Store::Zookeeper => Topology::zookeeper(1),
            // It ships with 100, and each client of a crowd takes one.
            Store::Postgres => Topology::postgres().args(["max_connections=2500"]),
        };
        let deployment = Deployment::start(if login { topology.auth() } else { topology }.stock()).await?;
        let link = (!delay.is_zero()).then(|| deployment.link()).transpose()?;
        link.iter().for_each(|link| link.delay(delay / 2));
        Ok(Self { store, deployment, link })
    }

    /// The `host:port` that clients connect to.
    pub fn address(&self) -> String {
        self.link.as_ref().map_or_else(|| self.deployment.member(0).address(), |link| link.address_of(0))
    }

    /// A config with default settings but for the TTL.
    pub fn config(&self, ttl: Duration) -> String {
        let (backend, address) = (self.deployment.store().name(), self.address());
        let ttl = humantime::format_duration(ttl);
        let login = match self.deployment.credentials() {
            Some(login) => format!("username = '{}'\npassword = '{}'\n", login.username, login.password),
            None if self.store == Store::Postgres => "username = 'app'\n".into(),
            None => String::new(),
        };
        format!(
            "[stores.default]\nbackend = '{backend}'\nendpoints = ['{address}']\n\
             namespace = '{NAMESPACE}'\nttl = '{ttl}'\n{login}"
        )
    }

    /// A new leasehold client.
    pub async fn locks(&self, ttl: Duration) -> Result<Locks> {
        Ok(Locks::from_config(&Config::from_toml(&self.config(ttl))?).await?)
    }

    /// The processor time that the server has used since it started. It needs Linux.
    pub fn processor_time(&self) -> Result<Duration> {
        processor_time(self.deployment.member(0).process_id().ok_or("the server is not running")?)
    }

    /// How many requests the server has counted. On Redis those are `SET` and script calls, without the commands
    /// inside scripts. On PostgreSQL they are the transactions that wrote.
    pub async fn requests(&self) -> Result<u64> {
        if self.store != Store::Redis {
            return self.deployment.requests().await;
        }
        let statistics: String = self.deployment.member(0).redis_command("INFO commandstats").await?;
        let calls = |command: &str| -> Option<u64> {
            let (_, rest) = statistics.split_once(&format!("cmdstat_{command}:calls="))?;
            rest.split(',').next()?.parse().ok()
        };
        Ok(["set", "eval", "evalsha"].into_iter().filter_map(calls).sum())
    }
}

/// Of a process and its descendants, in steps of 10 ms.
fn processor_time(process: u32) -> Result<Duration> {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    // After the program's name come its own user and system time, and those of its children that have ended.
    let ticks = status.rsplit(") ").take(1).flat_map(|fields| fields.split(' ').skip(11).take(4));
    let own =
        Duration::from_millis(10) * ticks.map(str::parse::<u32>).sum::<std::result::Result<u32, _>>()?;
    let children =
        std::fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap_or_default();
    Ok(own + children.split_whitespace().filter_map(|child| processor_time(child.parse().ok()?).ok()).sum())
}

/// The name of one of the locks that [`hold_many`] takes.
pub fn name_among_many(number: u32) -> String {
    format!("order/{number:08}")
}

/// Takes this many locks, each on a name of its own.
pub async fn hold_many(locks: &Locks, count: u32) -> Result<Vec<Guard>> {
    let calls = stream::iter(0..count).map(|number| locks.lock(name_among_many(number)));
    Ok(calls.buffer_unordered(AT_ONCE).try_collect().await?)
}

/// Lists the whole namespace.
pub async fn count_claims(locks: &Locks) -> Result<usize> {
    let (mut listing, mut count) = (locks.list(""), 0);
    while let Some(page) = listing.next_page().await? {
        count += page.len();
    }
    Ok(count)
}
