//! The running servers of one topology.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::port::Port;
use crate::runtime::{PATIENCE, briefly, eventually};
use crate::sandbox::Sandbox;
use crate::stores::{cluster, etcd, postgres, redis, sentinel, zookeeper};
use crate::topology::Shape;
use crate::{Certificates, Credentials, Link, Member, Result, Store, Topology, store_table};

/// A namespace that no other test uses.
pub fn unique_namespace() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

#[derive(Debug)]
pub(crate) struct Ports {
    pub client: Port,
    /// With TLS, a second client port without it, so that the testbed needs no TLS library.
    pub admin: Option<Port>,
    /// The cluster bus, etcd's peer port, or ZooKeeper's quorum port.
    pub peer: Port,
    pub election: Port,
}

impl Ports {
    fn reserve(tls: bool) -> Result<Self> {
        let admin = tls.then(Port::reserve).transpose()?;
        Ok(Self { client: Port::reserve()?, admin, peer: Port::reserve()?, election: Port::reserve()? })
    }

    pub fn plain(&self) -> u16 {
        self.admin.as_ref().unwrap_or(&self.client).number
    }
}

/// What is settled before any server starts.
#[derive(Debug)]
pub(crate) struct Site {
    pub topology: Topology,
    pub sandbox: Sandbox,
    pub ports: Vec<Ports>,
    pub certificates: Option<Certificates>,
    /// For each member, its way to the peer port of every member. Empty without peer links.
    pub peer_links: Vec<Link>,
}

impl Site {
    pub fn folder_of(&self, member: usize) -> PathBuf {
        self.sandbox.folder.join(format!("member{member}"))
    }

    pub fn member_at(&self, port: u16) -> Result<usize> {
        let found = self.ports.iter().position(|ports| ports.client.number == port || ports.plain() == port);
        found.ok_or_else(|| format!("no member has port {port}").into())
    }
}

/// Real servers on loopback, which end when this is dropped or the process ends.
///
/// It holds no connection, so tests on different runtimes can share one.
#[derive(Debug)]
pub struct Deployment {
    members: Vec<Member>,
    pub(crate) site: Arc<Site>,
}

impl Deployment {
    /// Starts the servers and waits until they work together. If one is not installed, the error names its package.
    pub async fn start(topology: Topology) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let count = topology.members();
        let ports: Vec<_> =
            (0..count).map(|_| Ports::reserve(topology.tls.is_some())).collect::<Result<_>>()?;
        let certificates = topology.tls.map(|_| Certificates::create(&sandbox.folder)).transpose()?;
        let peers: Vec<_> = ports.iter().map(|ports| ports.peer.number).collect();
        let linked = if topology.peer_links { count } else { 0 };
        let peer_links = (0..linked).map(|_| Link::to_ports(&peers)).collect::<Result<_>>()?;
        let site = Arc::new(Site { topology, sandbox, ports, certificates, peer_links });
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

    /// What was started.
    pub fn topology(&self) -> &Topology {
        &self.site.topology
    }

    /// The kind of server.
    pub fn store(&self) -> Store {
        self.site.topology.store()
    }

    /// Every server, sentinels included.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// One server. Panics if there are not that many.
    pub fn member(&self, index: usize) -> &Member {
        &self.members[index]
    }

    /// The members that hold data and can answer.
    pub(crate) fn running(&self) -> impl Iterator<Item = &Member> {
        self.members[..self.site.topology.data_members()].iter().filter(|member| member.is_running())
    }

    pub(crate) fn any_running(&self) -> Result<&Member> {
        self.running().next().ok_or_else(|| "no member is running".into())
    }

    /// The `host:port` addresses that a client's config lists.
    pub fn endpoints(&self) -> Vec<String> {
        self.members[self.site.topology.entry_members()].iter().map(Member::address).collect()
    }

    /// The client's login, in a topology with [`auth`](Topology::auth).
    pub fn credentials(&self) -> Option<Credentials> {
        self.site.topology.auth.then_some(Credentials::CLIENT)
    }

    /// The client's TLS files, in a topology with [`tls`](Topology::tls).
    pub fn certificates(&self) -> Option<&Certificates> {
        self.site.certificates.as_ref()
    }

    /// The body of a `[stores.NAME]` table for a client that connects directly. More keys can be appended.
    pub fn store_table(&self, namespace: &str, ttl: Duration) -> String {
        store_table::render(&self.site, &self.endpoints(), namespace, ttl)
    }

    /// A new, healthy link for one client. Fails on Sentinel and Cluster with TLS, where a proxy cannot
    /// change the addresses that the servers announce.
    pub fn link(&self) -> Result<Link> {
        Link::to_site(&self.site)
    }

    /// The servers' name and version, such as `etcd 3.4.23`.
    pub async fn version(&self) -> Result<String> {
        self.any_running()?.version().await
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
