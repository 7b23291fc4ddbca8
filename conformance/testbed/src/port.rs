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
        Self::first_free(RANGE, Self::at)
    }

    /// Two ports 10,000 apart, as Redis 6 wants those for clients and for the cluster bus.
    pub fn reserve_pair() -> Result<(Self, Self)> {
        Self::first_free(RANGE.start..RANGE.end - 10_000, |low| Self::at(low).zip(Self::at(low + 10_000)))
    }

    fn first_free<T>(range: Range<u16>, attempt: impl Fn(u16) -> Option<T>) -> Result<T> {
        (0..1000)
            .find_map(|_| attempt(fastrand::u16(range.clone())))
            .ok_or_else(|| "no free loopback port".into())
    }

    fn at(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind(loopback(number)).ok()?;
        bind(loopback(number)).ok()?;
        Some(Self { number, _reservation: reservation })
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
