//! Sessions, and the connections that carry them.

pub mod command;
mod dial;
mod io_task;
mod lease;
mod link;
mod login;
mod resume;
mod session;
mod transaction;
#[cfg(feature = "tls")]
mod tunnel;

pub use dial::Dialer;
pub use link::Link;
pub use login::Options;
pub use session::{Reservation, Session, Sessions};
pub use transaction::{TxnResult, Write, last_stat, refusal};
