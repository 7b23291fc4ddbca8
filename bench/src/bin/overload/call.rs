//! The kinds of call that a flood can be made of.

use std::time::Duration;

use clap::ValueEnum;
use leasehold::{Config, Guard, Locks, MultiGuard, OnceGuard};
use leasehold_bench::Result;
use leasehold_bench::server::{NAMESPACE, Server, Store};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Call {
    /// One lock
    Plain,
    /// Four locks together
    Several,
    /// A run once per period, which leaves its mark
    Once,
    /// One lock on a route that moves between two namespaces
    Moving,
    /// One lock on a route with `also`
    Also,
}

impl Call {
    /// A client for such calls, if the store can serve them.
    pub async fn client(self, server: &Server, ttl: Duration) -> Result<Option<Locks>> {
        let own = server.config(ttl);
        let other = own.replace("stores.default", "stores.other");
        let namespace = format!("namespace = '{NAMESPACE}'");
        let route = "[[routes]]\nprefix = 'task/'\n";
        let also =
            |keys| format!("{}{route}store = 'default'\nalso = 'other'", other.replace(&namespace, keys));
        let rest = match (self, server.store) {
            (Self::Moving, _) => {
                let new = other.replace(&namespace, "namespace = 'new'\ngeneration = 1");
                format!("{new}{route}store = 'other'\nfrom = 'default'")
            }
            (Self::Also, Store::Redis) => also("protocol = 'redisson'"),
            (Self::Also, Store::Etcd) => also("protocol = 'etcd-mutex'"),
            (Self::Also, Store::Zookeeper) => also("protocol = 'curator'\nkey = '/{name}'"),
            (Self::Also, Store::Postgres) => return Ok(None),
            _ => String::new(),
        };
        Ok(Some(Locks::from_config(&Config::from_toml(&(own + &rest))?).await?))
    }

    /// Takes what `name` stands for.
    pub async fn take(self, locks: &Locks, name: &str, wait: Duration) -> leasehold::Result<Taken> {
        Ok(match self {
            Self::Several => {
                let names = ["a", "b", "c", "d"].map(|part| format!("{name}/{part}"));
                Taken::Several(locks.request_all(names).wait(wait).acquire().await?)
            }
            Self::Once => {
                let request = locks.request(format!("{name}/{}", fastrand::u64(..))).wait(wait);
                Taken::Once(request.once_per(Duration::from_secs(60)).acquire().await?)
            }
            _ => Taken::One(locks.request(name).wait(wait).acquire().await?),
        })
    }
}

pub enum Taken {
    One(Guard),
    Once(OnceGuard),
    Several(MultiGuard),
}

impl Taken {
    pub async fn end(self) -> leasehold::Result<()> {
        match self {
            Self::One(guard) => guard.release().await,
            Self::Once(guard) => guard.complete().await,
            Self::Several(guards) => guards.release().await,
        }
    }
}
