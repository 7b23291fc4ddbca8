//! Starts servers, waits for them and parts them, each in its store's own way.

use std::fs;
use std::sync::Arc;

use crate::runtime::{PATIENCE, briefly, eventually};
use crate::site::Site;
use crate::stores::{cluster, etcd, postgres, redis, sentinel, zookeeper};
use crate::topology::Shape;
use crate::{Deployment, Member, Result, Store, Topology};

impl Deployment {
    /// Starts the servers and waits until they work together. If one is not installed, the error names its package.
    pub async fn start(topology: Topology) -> Result<Self> {
        let (count, site) = (topology.members(), Arc::new(Site::prepare(topology)?));
        let members = (0..count).map(|index| Member::start(site.clone(), index)).collect::<Result<_>>()?;

        let deployment = Self { members, site };
        deployment.wait_members().await?;
        match deployment.site.topology.shape {
            Shape::Cluster { .. } => cluster::form(&deployment).await?,
            Shape::Etcd { .. } if deployment.site.topology.auth => {
                etcd::enable_auth(deployment.member(0)).await?
            }
            _ => {}
        }
        deployment.wait_ready().await?;
        Ok(deployment)
    }

    async fn wait_members(&self) -> Result<()> {
        for member in self.members.iter().filter(|member| member.is_running()) {
            member.wait_ready().await?;
        }
        Ok(())
    }

    /// Waits until the running members serve, agree on who leads, and replicate.
    pub async fn wait_ready(&self) -> Result<()> {
        self.wait_members().await?;
        eventually("the members to agree", PATIENCE, || async {
            let settled = match self.site.topology.shape {
                Shape::Redis { .. } => redis::replicates(self).await?,
                Shape::Sentinel { .. } => sentinel::settled(self).await? && redis::replicates(self).await?,
                Shape::Cluster { .. } => cluster::settled(self).await? && redis::replicates(self).await?,
                Shape::Postgres { standby: true, .. } => postgres::replicates(self).await?,
                _ => true,
            };
            Ok(settled.then_some(()))
        })
        .await
    }

    /// Waits until a running member leads, and returns its index: the leader of etcd or ZooKeeper, the primary
    /// that the sentinels name, a cluster's owner of slot 0, and otherwise the first running primary.
    pub async fn leader(&self) -> Result<usize> {
        eventually("a leader", PATIENCE, || async {
            for member in self.running() {
                let leads = match self.site.topology.shape {
                    Shape::Sentinel { .. } => {
                        sentinel::primary(self).await.map(|it| it == Some(member.index()))
                    }
                    Shape::Cluster { .. } => self.owner_of(0).await.map(|owner| owner == member.index()),
                    Shape::Redis { .. } | Shape::Redlock { .. } => redis::is_primary(member).await,
                    Shape::Etcd { .. } => briefly(etcd::leads(member)).await,
                    Shape::ZooKeeper { .. } => zookeeper::leads(member).await,
                    Shape::Postgres { .. } => postgres::leads(member).await,
                };
                if leads.unwrap_or(false) {
                    return Ok(Some(member.index()));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Cuts a Redis replica off from its primary, or a ZooKeeper follower (with
    /// [`peer_links`](Topology::peer_links)) from its leader. Clients still reach it.
    pub async fn isolate(&self, member: usize) -> Result<()> {
        self.set_isolated(member, true).await
    }

    /// Undoes [`isolate`](Self::isolate).
    pub async fn rejoin(&self, member: usize) -> Result<()> {
        self.set_isolated(member, false).await
    }

    async fn set_isolated(&self, member: usize, isolated: bool) -> Result<()> {
        match (self.store(), self.site.peer_links.get(member)) {
            (Store::Redis, _) => return redis::block_replication(self.member(member), isolated).await,
            (Store::ZooKeeper, Some(link)) if isolated => link.silence(),
            (Store::ZooKeeper, Some(link)) => link.heal(),
            _ => {
                return Err(
                    "only Redis replicas and ZooKeeper followers with peer links can be isolated".into()
                );
            }
        }
        Ok(())
    }
}

impl Member {
    fn start(site: Arc<Site>, index: usize) -> Result<Self> {
        let launch = match site.topology.store() {
            Store::Redis => redis::launch(&site, index),
            Store::Etcd => etcd::launch(&site, index),
            Store::ZooKeeper => zookeeper::launch(&site, index)?,
            Store::Postgres => postgres::launch(&site, index),
        };
        let member = Self::new(site, index, launch);
        member.furnish()?;
        member.spawn()?;
        Ok(member)
    }

    fn furnish(&self) -> Result<()> {
        fs::create_dir(self.folder())?;
        for (name, content) in &self.launch.files {
            fs::write(self.folder().join(name), content)?;
        }
        if self.site.topology.store() == Store::Postgres {
            postgres::furnish(&self.site, self.index())?;
        }
        Ok(())
    }

    /// Kills it if need be, starts it with its data, and waits until it is [ready](Self::wait_ready). To bring
    /// back several members that need each other for a quorum, [`spawn`](Self::spawn) them all first.
    pub async fn restart(&self) -> Result<()> {
        self.kill();
        self.spawn()?;
        self.wait_ready().await
    }

    /// Like [`restart`](Self::restart), without its data. A Redis Cluster node remembers its cluster. etcd
    /// does not take an emptied member back into a cluster of several.
    pub async fn restart_empty(&self) -> Result<()> {
        self.kill();
        let cluster_file = self.folder().join("nodes.conf");
        let cluster = fs::read(&cluster_file).ok();
        fs::remove_dir_all(self.folder())?;
        self.furnish()?;
        cluster.map(|cluster| fs::write(cluster_file, cluster)).transpose()?;
        self.restart().await?;
        if self.site.topology.store() == Store::Etcd && self.site.topology.auth {
            etcd::enable_auth(self).await?;
        }
        Ok(())
    }

    /// Waits until it serves requests, which on etcd and ZooKeeper takes a quorum.
    pub async fn wait_ready(&self) -> Result<()> {
        let outcome = eventually("it to serve", PATIENCE, || async {
            if let Some(status) = self.exit_status() {
                return Ok(Some(Err(format!("it ended with {status}").into())));
            }
            match self.site.topology.store() {
                Store::Redis => briefly(redis::ping(self)).await?,
                Store::Etcd => briefly(etcd::ping(self)).await?,
                Store::ZooKeeper => drop(zookeeper::statistic(self, "Mode").await?),
                Store::Postgres => drop(postgres::version(self).await?),
            }
            Ok(Some(Ok(())))
        });
        let (store, index) = (self.site.topology.store().name(), self.index());
        outcome
            .await
            .flatten()
            .map_err(|error| format!("{store} member {index}: {error}\n{}", self.log()).into())
    }
}
