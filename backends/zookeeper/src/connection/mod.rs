//! Sessions, and the connections that carry them.

mod dial;
mod lease;
mod link;
mod login;
mod pump;
mod session;
#[cfg(feature = "tls")]
mod tls;
mod transaction;
#[cfg(feature = "tls")]
mod tunnel;

pub use dial::Dialer;
pub use link::Link;
pub use login::Options;
pub use session::{Berth, Phase, Session, Sessions};
pub use transaction::{Verdict, Write, last_stat, refusal};
