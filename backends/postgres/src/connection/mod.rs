//! Connections to the primary. No request depends on a session's state, so a pooler may stand between.

mod dial;
mod greeting;
mod pool;
mod request;
mod session;
#[cfg(feature = "tls")]
mod verifier;

pub(crate) use dial::Dialer;
pub(crate) use pool::{Pool, Standing};
pub(crate) use request::{Access, Request};
pub(crate) use session::Parameter;
