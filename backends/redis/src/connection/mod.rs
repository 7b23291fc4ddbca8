//! Finds the server of a key, and talks to it. Each file uses only those named after it here: `subscription`
//! and `pool`, `servers`, `cluster` and `sentinel`, `subscriber` and `wire`, `dial`, `tls`, `socket` and `listener`.

mod cluster;
mod dial;
mod listener;
mod pace;
mod pool;
mod sentinel;
mod servers;
mod socket;
mod subscriber;
mod subscription;
#[cfg(feature = "tls")]
mod tls;
mod wire;

pub(crate) use cluster::slot_ranges;
pub(crate) use listener::Listener;
pub(crate) use pool::{Pool, Reply, Request};
pub(crate) use servers::Servers;
pub(crate) use subscription::Subscription;
