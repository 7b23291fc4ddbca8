//! The ZooKeeper backend of leasehold, for ZooKeeper 3.6 or later. Applications turn on the `zookeeper` feature of
//! the `leasehold` crate, and name the backend in their config.
//!
//! A claim is an ephemeral sequential node under its name's container, and its sequence is the node's `czxid`.
//! A quorum orders all creates and claims only join at the back, so a stale read can only delay a grant. A lease
//! counts only from when the leader has certainly heard of the session, and only for nodes that the session still
//! has. `DESIGN.md` has the whole argument.

mod acquire;
mod anchor;
mod backend;
mod batch;
mod change;
mod claims;
mod clock;
mod connection;
mod descriptor;
mod diagnose;
mod ensemble;
mod error;
mod hints;
mod history;
mod inspect;
mod layout;
mod marks;
mod members;
mod probe;
mod protocol;
mod queue;
mod record;
mod release;
mod renew;
mod session_task;
mod wait;

pub use backend::ZooKeeperBackend;
#[doc(hidden)]
pub use descriptor::descriptor;
