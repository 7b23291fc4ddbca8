//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

use crate::Result;

/// Below the range of outgoing connections, and all of five digits, so that a proxy can swap one for another
/// inside a reply without changing its length.
const RANGE: Range<u16> = 12_000..32_000;

/// A reserved TCP port.
///
/// The reservation is the UDP port of the same number: every test process sees it, and it ends with its owner.
#[derive(Debug)]
pub(crate) struct Port {
    pub number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let attempt = |number| {
            let reservation = UdpSocket::bind(loopback(number)).ok()?;
            bind(loopback(number)).ok()?;
            Some(Self { number, _reservation: reservation })
        };
        (0..1000).find_map(|_| attempt(fastrand::u16(RANGE))).ok_or_else(|| "no free loopback port".into())
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Fails if something listens on the port. A copy of the socket that a concurrent fork holds for a moment
/// does not keep a server from binding, as it does not listen.
pub(crate) fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
