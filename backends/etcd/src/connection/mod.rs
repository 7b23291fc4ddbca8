//! Requests to a cluster, through one member at a time.
//!
//! etcd-client's own balancing ignores health, so each connection leads to one member, and is left as soon as a
//! request on it fails.

mod cluster;
mod date;
mod dial;
mod member;
mod transport;
mod watch;

pub(crate) use self::cluster::Cluster;
pub(crate) use self::member::{Connection, LeaseListing};
