//! What users call. `leasehold::Locks` wraps a [`Client`](client::Client), which starts a
//! [`Request`](request::Request), which gives a [`Guard`](guard::Guard).

pub(crate) mod builder;
pub(crate) mod check;
pub(crate) mod client;
pub(crate) mod cutover;
pub(crate) mod election;
pub(crate) mod guard;
mod hold;
mod holdings;
pub(crate) mod listing;
pub(crate) mod multi;
pub(crate) mod once;
pub(crate) mod outcome;
pub(crate) mod owner;
pub(crate) mod request;
mod take;
