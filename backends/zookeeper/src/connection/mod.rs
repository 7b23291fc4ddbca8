//! Sessions, and the connections that carry them.

mod dial;
mod lease;
mod link;
mod pump;
mod session;
#[cfg(feature = "tls")]
mod tls;

pub use dial::Dialer;
pub use link::{Link, Verdict, Write};
pub use session::{Berth, Phase, Session, Sessions};
