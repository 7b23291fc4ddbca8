//! Connections to the primary. None has any state of its own but the listener's, so a pooler may stand between.

mod dial;
mod listener;
mod pool;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use dial::{Connection, Dialer, Parameter};
pub(crate) use listener::{Hearing, Listener};
pub(crate) use pool::{IfAbsent, Pool, Statement, Turn};
