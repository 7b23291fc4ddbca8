//! The parts that backends are built from, so that each is only its layout, its requests and its safety argument.
//!
//! | part | job |
//! |---|---|
//! | [`Batcher`] | Lets the calls that are waiting share a request. |
//! | [`ClaimTable`] | Keeps what a backend knows of each claim that it has placed. |
//! | [`Endpoints`] | Finds an address that answers, among all those of the configured names. |
//! | [`KeyTemplate`] | Turns a name into another library's key, and back. |
//! | [`blockers`] | Says whom a waiter must watch. |

mod batcher;
mod blockers;
mod endpoints;
mod mailbox;
mod reconnecting;
mod table;
mod template;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
#[doc(hidden)]
pub mod tls;

pub use batcher::{Batcher, Carrier, Job, Window};
pub use blockers::blockers;
pub use endpoints::{Address, Endpoints};
// The hidden parts serve the built-in backends, and may change in any release.
#[doc(hidden)]
pub use mailbox::{Mailbox, News};
#[doc(hidden)]
pub use reconnecting::{Dial, Reconnecting};
pub use table::ClaimTable;
pub(crate) use table::shrink;
pub use template::KeyTemplate;
