//! Sessions, and the connections that carry them.

mod dial;
mod lease;
mod link;
mod login;
mod pump;
mod session;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod tunnel;

pub use dial::Dialer;
pub use link::{Link, Verdict, Write};
pub use session::{Berth, Phase, Session, Sessions};
