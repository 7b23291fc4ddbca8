//! Asks servers what they are, what they have been asked and what they keep, each in its store's own way.

use std::collections::BTreeSet;

use crate::stores::{etcd, postgres, redis, zookeeper};
use crate::{Deployment, Member, Result, Store};

impl Deployment {
    /// The servers' name and version, such as `etcd 3.4.23`.
    pub async fn version(&self) -> Result<String> {
        self.any_running()?.version().await
    }

    /// The sum of [`Member::requests`] over the running members that hold data.
    pub async fn requests(&self) -> Result<u64> {
        let mut sum = 0;
        for member in self.running() {
            sum += member.requests().await?;
        }
        Ok(sum)
    }

    /// Every key, node path or row of a namespace, sorted. On Redis, those of all running primaries.
    pub async fn keys(&self, namespace: &str) -> Result<Vec<String>> {
        let keys: BTreeSet<String> = match self.store() {
            Store::Redis => redis::keys(self, &format!("{namespace}:")).await?,
            Store::Etcd => etcd::keys(self.any_running()?, &format!("{namespace}/")).await?,
            Store::ZooKeeper => zookeeper::nodes(self.any_running()?, namespace).await?.into_keys().collect(),
            Store::Postgres => postgres::rows(self, &format!("{namespace}/")).await?,
        };
        Ok(keys.into_iter().collect())
    }

    /// The keys, or ZooKeeper's top nodes, of every namespace that starts with `prefix`.
    pub async fn keys_from(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(match self.store() {
            Store::Redis => redis::keys(self, prefix).await?.into_iter().collect(),
            Store::Etcd => etcd::keys(self.any_running()?, prefix).await?.into_iter().collect(),
            Store::Postgres => postgres::rows(self, prefix).await?.into_iter().collect(),
            Store::ZooKeeper => {
                let tops = self.any_running()?.zookeeper().await?.list_children("/").await?;
                tops.into_iter().filter(|top| top.starts_with(prefix)).collect()
            }
        })
    }

    /// The [`keys`](Self::keys) that must go once every lock is released: all but the namespace's record, Redis's
    /// token counters, and ZooKeeper's fixed parents.
    pub async fn residue(&self, namespace: &str) -> Result<Vec<String>> {
        let mut keys = match self.store() {
            Store::ZooKeeper => {
                let nodes = zookeeper::nodes(self.any_running()?, namespace).await?;
                nodes.into_iter().filter_map(|(path, fixed)| (!fixed).then_some(path)).collect()
            }
            _ => self.keys(namespace).await?,
        };
        keys.retain(|key| {
            let last = key.rsplit([':', '/']).next().unwrap_or(key);
            !(last.contains("record") || self.store() == Store::Redis && last.contains("token"))
        });
        Ok(keys)
    }
}

impl Member {
    /// The server's name and version, such as `etcd 3.4.23`.
    pub async fn version(&self) -> Result<String> {
        match self.site.topology.store() {
            Store::Redis => redis::version(self).await,
            Store::Etcd => etcd::version(self).await,
            Store::ZooKeeper => zookeeper::version(self).await,
            Store::Postgres => postgres::version(self).await,
        }
    }

    /// What it has been asked since it started, the testbed's own questions included: commands on Redis
    /// (those inside scripts too), gRPC messages on etcd, packets on ZooKeeper, and on PostgreSQL the
    /// transactions that wrote.
    pub async fn requests(&self) -> Result<u64> {
        match self.site.topology.store() {
            Store::Redis => Ok(redis::info(self, "total_commands_processed").await?.parse()?),
            Store::Etcd => etcd::requests(self).await,
            Store::ZooKeeper => Ok(zookeeper::statistic(self, "Received").await?.parse()?),
            Store::Postgres => postgres::writes(self).await,
        }
    }
}
