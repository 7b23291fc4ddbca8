//! Throwaway Redis, etcd, ZooKeeper and PostgreSQL servers, and a fault proxy, for testing leasehold.
//!
//! A [`Deployment`] runs the real servers of a [`Topology`] on free loopback ports in a temporary folder.
//! They end when it is dropped, or else with the process, however that ends. A [`Link`] carries one client's
//! traffic, and breaks it on demand.
//!
//! ```no_run
//! # async fn example() -> leasehold_testbed::Result<()> {
//! use leasehold_testbed::{Deployment, Topology};
//!
//! let etcd = Deployment::start(Topology::etcd(3)).await?;
//! let link = etcd.link()?;
//! let config = format!("[stores.default]\n{}", link.store_table("shop", std::time::Duration::from_secs(2)));
//! link.silence();
//! etcd.member(etcd.leader().await?).kill();
//! # Ok(()) }
//! ```
//!
//! `TESTBED_REDIS_SERVER`, `TESTBED_ETCD`, `TESTBED_ZOOKEEPER_CLASSPATH` and `TESTBED_POSTGRES_BIN` (a folder)
//! choose other builds of the servers.

mod certificates;
mod control;
mod deployment;
mod forget;
mod link;
mod member;
mod port;
mod runtime;
mod sandbox;
mod site;
mod store_table;
mod stores;
mod survey;
mod topology;

pub use certificates::Certificates;
pub use deployment::{Deployment, unique_namespace};
pub use link::{Link, Traffic};
pub use member::Member;
pub use runtime::{block_on, eventually};
pub use topology::{Credentials, Store, Tls, Topology};

/// Why a server could not be started, reached or controlled.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a testbed call.
pub type Result<T> = std::result::Result<T, Error>;
