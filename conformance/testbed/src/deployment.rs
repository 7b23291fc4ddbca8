//! The running servers of one topology.

use std::sync::Arc;
use std::time::Duration;

use crate::site::Site;
use crate::{Certificates, Credentials, Link, Member, Result, Store, Topology, store_table};

/// A namespace that no other test uses.
pub fn unique_namespace() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

/// Real servers on loopback, which end when this is dropped or the process ends.
///
/// It holds no connection, so tests on different runtimes can share one.
#[derive(Debug)]
pub struct Deployment {
    pub(crate) members: Vec<Member>,
    pub(crate) site: Arc<Site>,
}

impl Deployment {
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
        store_table::render(self.topology(), self.certificates(), &self.endpoints(), namespace, ttl)
    }

    /// A new, healthy link for one client. Fails on Sentinel and Cluster with TLS, where a proxy cannot
    /// change the addresses that the servers announce.
    pub fn link(&self) -> Result<Link> {
        let ports: Vec<_> = self.members.iter().map(Member::port).collect();
        Link::to_members(&ports, self.topology(), self.certificates())
    }
}
