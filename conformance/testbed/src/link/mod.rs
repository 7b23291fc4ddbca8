//! One client's breakable way to a deployment.

mod proxy;
mod readdress;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::proxy::{Faults, Gate, Proxy};
use crate::port::{Port, loopback};
use crate::{Certificates, Result, Topology, store_table};

/// What a client has sent into a [`Link`], whether or not it was delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes.
    pub bytes: u64,
    /// Reads that returned data: about one for each request, or for each batch written at once.
    pub chunks: u64,
    /// Connections opened.
    pub connections: u64,
}

/// TCP proxies, one for each member of a deployment, that carry all of one client's traffic.
///
/// On Sentinel and Cluster they replace the addresses that servers announce with their own. Faults add up, apply
/// to all that is sent after the call, and last until [`heal`](Self::heal). The proxies run on the testbed's
/// own thread, and close when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Link {
    /// What it leads to, if that is a deployment.
    deployed: Option<(Topology, Option<Certificates>)>,
    proxies: Arc<[Proxy]>,
    only: Option<usize>,
}

impl Link {
    pub(crate) fn to_members(
        ports: &[u16],
        topology: &Topology,
        files: Option<&Certificates>,
    ) -> Result<Self> {
        let readdress = topology.announces_addresses();
        if readdress && topology.tls.is_some() {
            return Err("a link cannot carry Sentinel or Cluster traffic over TLS".into());
        }
        Ok(Self { deployed: Some((topology.clone(), files.cloned())), ..Self::open(ports, readdress)? })
    }

    /// A link to loopback ports of the caller's own, each of which counts as a member.
    pub fn to_ports(targets: &[u16]) -> Result<Self> {
        Self::open(targets, false)
    }

    fn open(targets: &[u16], readdress: bool) -> Result<Self> {
        let ports = targets.iter().map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
        let swaps = targets.iter().zip(&ports).map(|(target, port)| (*target, port.number));
        let swaps: Vec<_> = swaps.filter(|_| readdress).collect();
        let proxies = ports.into_iter().zip(targets).map(|(port, target)| Proxy::open(port, *target, &swaps));
        Ok(Self { deployed: None, proxies: proxies.collect::<Result<_>>()?, only: None })
    }

    /// The same link, with faults and counts confined to one member.
    #[must_use]
    pub fn member(&self, index: usize) -> Self {
        assert!(index < self.proxies.len(), "the link has no member {index}");
        Self { only: Some(index), ..self.clone() }
    }

    pub(crate) fn port_of(&self, member: usize) -> u16 {
        self.proxies[member].port.number
    }

    /// The `host:port` that leads to one member.
    pub fn address_of(&self, member: usize) -> String {
        loopback(self.port_of(member)).to_string()
    }

    /// The `host:port` addresses that the client's config lists.
    pub fn endpoints(&self) -> Vec<String> {
        let members =
            self.deployed.as_ref().map_or(0..self.proxies.len(), |(topology, _)| topology.entry_members());
        members.map(|member| self.address_of(member)).collect()
    }

    /// The body of a `[stores.NAME]` table for a client on this link. More keys can be appended.
    ///
    /// Panics unless the link leads to a deployment.
    pub fn store_table(&self, namespace: &str, ttl: Duration) -> String {
        let (topology, files) = self.deployed.as_ref().expect("the link leads to a deployment");
        store_table::render(topology, files.as_ref(), &self.endpoints(), namespace, ttl)
    }

    fn selected(&self) -> &[Proxy] {
        self.only.map_or(&self.proxies, |index| &self.proxies[index..=index])
    }

    fn change(&self, change: impl Fn(&mut Faults)) {
        self.selected().iter().for_each(|proxy| proxy.shared.faults.send_modify(&change));
    }

    /// Also listens on another loopback address, with the same ports, and no longer on the one given before. The
    /// connections to that one close.
    pub fn listen_also_on(&self, address: Ipv4Addr) -> Result<()> {
        if !address.is_loopback() {
            return Err(format!("{address} is not a loopback address").into());
        }
        self.selected().iter().try_for_each(|proxy| proxy.listen_also_on(address))
    }

    /// Closes the open connections, and loses what they held back. New ones work.
    pub fn disconnect(&self) {
        self.change(|faults| faults.closed_below = faults.next_connection);
    }

    /// Closes the open connections, and each new one at once.
    pub fn cut(&self) {
        self.change(|faults| (faults.cut, faults.closed_below) = (true, faults.next_connection));
    }

    /// Lets nothing through either way, not even a close, on open and new connections. As on a real network,
    /// what was sent meanwhile arrives after the heal.
    pub fn silence(&self) {
        self.change(|faults| (faults.requests.gate, faults.replies.gate) = (Gate::Hold, Gate::Hold));
    }

    /// Forgets the open connections, as a restarted firewall does: nothing gets through them again, not even a
    /// close, and the heal does not bring them back. New ones work.
    pub fn forget_connections(&self) {
        self.change(|faults| faults.forgotten_below = faults.next_connection);
    }

    /// [Forgets](Self::forget_connections) each connection that carries nothing either way for `limit`, as a load
    /// balancer does. TCP keepalives end at the proxy, and do not count.
    pub fn forget_idle(&self, limit: Duration) {
        self.change(|faults| faults.forget_after = Some(limit));
    }

    /// Holds requests back. The heal delivers them, even if the client has closed its socket by then.
    pub fn hold_requests(&self) {
        self.change(|faults| faults.requests.gate = Gate::Hold);
    }

    /// Delivers requests, and holds their replies back until the heal.
    pub fn hold_replies(&self) {
        self.change(|faults| faults.replies.gate = Gate::Hold);
    }

    /// Delivers requests, and discards their replies. The heal closes each connection that lost one, as TCP
    /// never delivers a stream with a hole.
    pub fn drop_replies(&self) {
        self.change(|faults| faults.replies.gate = Gate::Drop);
    }

    /// Adds latency each way, so twice this to a round trip. Order and throughput stay.
    pub fn delay(&self, each_way: Duration) {
        self.change(|faults| (faults.requests.delay, faults.replies.delay) = (each_way, each_way));
    }

    /// Adds latency to requests.
    pub fn delay_requests(&self, delay: Duration) {
        self.change(|faults| faults.requests.delay = delay);
    }

    /// Adds latency to replies.
    pub fn delay_replies(&self, delay: Duration) {
        self.change(|faults| faults.replies.delay = delay);
    }

    /// Confines faults to the connections that are open now, until the heal. After
    /// [`hold_requests`](Self::hold_requests), this lets a retry or a clean-up overtake the request that is held.
    pub fn spare_new_connections(&self) {
        self.change(|faults| faults.spared_from = Some(faults.next_connection));
    }

    /// Ends every fault, and delivers what was held back or delayed.
    pub fn heal(&self) {
        self.change(|faults| {
            let Faults { next_connection, closed_below, forgotten_below, .. } = *faults;
            *faults = Faults { next_connection, closed_below, forgotten_below, ..Faults::default() };
        });
    }

    /// What the client has sent so far.
    pub fn sent(&self) -> Traffic {
        self.selected().iter().fold(Traffic::default(), |sum, proxy| Traffic {
            bytes: sum.bytes + proxy.shared.bytes.load(Relaxed),
            chunks: sum.chunks + proxy.shared.chunks.load(Relaxed),
            connections: sum.connections + proxy.shared.faults.borrow().next_connection,
        })
    }
}
