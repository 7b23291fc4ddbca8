//! The folder, ports and certificates of a deployment.

use std::path::PathBuf;

use crate::port::Port;
use crate::sandbox::Sandbox;
use crate::{Certificates, Link, Result, Topology};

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
        let (client, peer) = Port::reserve_pair()?;
        Ok(Self { client, admin, peer, election: Port::reserve()? })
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
    pub fn prepare(topology: Topology) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let count = topology.members();
        let ports: Vec<_> =
            (0..count).map(|_| Ports::reserve(topology.tls.is_some())).collect::<Result<_>>()?;
        let certificates = topology.tls.map(|_| Certificates::create(&sandbox.folder)).transpose()?;
        let peers: Vec<_> = ports.iter().map(|ports| ports.peer.number).collect();
        let linked = if topology.peer_links { count } else { 0 };
        let peer_links = (0..linked).map(|_| Link::to_ports(&peers)).collect::<Result<_>>()?;
        Ok(Self { topology, sandbox, ports, certificates, peer_links })
    }

    pub fn folder_of(&self, member: usize) -> PathBuf {
        self.sandbox.folder.join(format!("member{member}"))
    }

    pub fn member_at(&self, port: u16) -> Result<usize> {
        let found = self.ports.iter().position(|ports| ports.client.number == port || ports.plain() == port);
        found.ok_or_else(|| format!("no member has port {port}").into())
    }
}
