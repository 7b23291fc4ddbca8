//! What users call. A [`Request`](request::Request) gives a [`Guard`](guard::Guard).

mod call;
pub(crate) mod cutover;
mod due;
pub(crate) mod election;
pub(crate) mod guard;
mod hold;
mod holdings;
mod marks;
pub(crate) mod multi;
pub(crate) mod once;
pub(crate) mod outcome;
pub(crate) mod owner;
mod release;
pub(crate) mod request;
mod take;
mod terms;
