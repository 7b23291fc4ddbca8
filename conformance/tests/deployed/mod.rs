//! The fixture for real servers, which the stores' programs share.

use std::alloc::System;

use async_trait::async_trait;
use cap::Cap;
use leasehold::Locks;
use leasehold_conformance::{Fault, Fixture, Link, Need, Result, Setup, Suite};
use leasehold_testbed::{Deployment, Store, Topology};
use tokio::sync::OnceCell;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// The topologies of a store whose members form a quorum.
#[allow(dead_code, reason = "Redis has topologies of its own")]
pub fn quorum_suite(of_members: fn(usize) -> Topology) -> Suite {
    Suite::new()
        .topology("single", Deployed::new(of_members(1), Spare::None))
        .topology("three", Deployed::new(of_members(3), Spare::Alive))
        .topology("one_dead", Deployed::new(of_members(3), Spare::Dead))
        .topology("secured", Deployed::secured(of_members(1)))
}

/// A topology's servers, which start at first use and end with this.
pub struct Deployed {
    topology: Topology,
    spare: Spare,
    login: bool,
    deployment: OnceCell<Deployment>,
}

/// Whether clients can do without their first endpoint.
#[derive(Clone, Copy, PartialEq)]
pub enum Spare {
    /// They cannot.
    None,
    /// They can.
    Alive,
    /// They have to: its server is dead before the first client starts.
    Dead,
    /// They have to: its PostgreSQL server was the primary, and is the standby before the first client starts.
    Demoted,
}

impl Deployed {
    pub fn new(topology: Topology, spare: Spare) -> Self {
        Self { topology, spare, login: false, deployment: OnceCell::new() }
    }

    /// With a password, and certificates on both sides.
    pub fn secured(topology: Topology) -> Self {
        Self { login: true, ..Self::new(topology.auth().tls(leasehold_testbed::Tls::Mutual), Spare::None) }
    }

    async fn deployment(&self) -> Result<&Deployment> {
        let start = async || {
            let deployment = Deployment::start(self.topology.clone()).await?;
            if self.spare == Spare::Dead {
                deployment.member(0).kill();
                deployment.leader().await?;
                deployment.wait_ready().await?;
            }
            if self.spare == Spare::Demoted {
                deployment.promote(1).await?;
                deployment.demote(0).await?;
                deployment.wait_ready().await?;
            }
            Ok(deployment)
        };
        self.deployment.get_or_try_init(start).await
    }
}

#[async_trait]
impl Fixture for Deployed {
    fn offers(&self, need: Need) -> bool {
        match need {
            Need::SpareEndpoint => self.spare != Spare::None,
            Need::Login => self.login,
            Need::HandOver => self.topology.store() != Store::Postgres,
            _ => true,
        }
    }

    async fn open(&self, setup: &Setup) -> Result<Locks> {
        self.open_elsewhere(setup.config(&self.store_table().await?)?)
    }

    async fn open_linked(&self, setup: &Setup) -> Result<(Locks, Box<dyn Link>)> {
        let link = self.deployment().await?.link()?;
        let locks = self.open_elsewhere(setup.config(&link.store_table(setup.namespace(), setup.ttl()))?)?;
        Ok((locks, Box::new(Proxied(link))))
    }

    async fn store_table(&self) -> Result<String> {
        // A setup replaces the namespace and the TTL.
        Ok(self.deployment().await?.store_table("unused", std::time::Duration::ZERO))
    }

    async fn residue(&self, namespace: &str) -> Result<Vec<String>> {
        self.deployment().await?.residue(namespace).await
    }

    async fn forget(&self, namespace: &str) -> Result<()> {
        self.deployment().await?.forget(namespace).await
    }

    fn heap_in_use(&self) -> Option<usize> {
        Some(HEAP.allocated())
    }

    /// Redis comes back without its data, which its tokens must survive too.
    async fn restart(&self) -> Result<()> {
        let deployment = self.deployment().await?;
        let data_members = deployment.members().iter().take(self.topology.data_members());
        let running: Vec<_> = data_members.filter(|member| member.is_running()).collect();
        running.iter().for_each(|member| member.kill());
        running.iter().try_for_each(|member| member.spawn())?;
        if deployment.store() != Store::Redis {
            deployment.leader().await?;
        }
        deployment.wait_ready().await
    }

    fn is_disposable(&self) -> bool {
        true
    }
}

struct Proxied(leasehold_testbed::Link);

impl Link for Proxied {
    fn inject(&self, fault: Fault) {
        let Self(link) = self;
        match fault {
            Fault::Disconnect => link.disconnect(),
            Fault::Cut => link.cut(),
            Fault::Silence => link.silence(),
            Fault::SilenceFirstEndpoint => {
                let first = link.endpoints().remove(0);
                link.member((0..).find(|&member| link.address_of(member) == first).unwrap()).silence();
            }
            Fault::StallRequests => {
                link.spare_new_connections();
                link.hold_requests();
            }
            Fault::HoldReplies => link.hold_replies(),
            Fault::DropReplies => link.drop_replies(),
            Fault::DelayReplies(delay) => link.delay_replies(delay),
            other => panic!("the proxy cannot stage {other:?}"),
        }
    }

    fn forget_idle(&self, limit: std::time::Duration) -> bool {
        self.0.forget_idle(limit);
        true
    }

    fn heal(&self) {
        self.0.heal();
    }

    fn requests(&self) -> u64 {
        self.0.sent().chunks
    }

    fn volume(&self) -> u64 {
        self.0.sent().bytes
    }
}
