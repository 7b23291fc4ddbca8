//! Finds the server of a key, and talks to it.
//!
//! A [`Request`] is sent by the [`Pool`], which asks [`Servers`] where its keys are, and keeps one [`Connection`] to
//! each server. A [`Subscription`] has a connection of its own.

mod cluster;
mod dial;
mod facts;
mod listener;
mod membership;
mod pool;
mod redial;
mod request;
mod sentinel;
mod servers;
mod subscriber;
mod subscription;
#[cfg(feature = "tls")]
mod tls;
mod wire;

pub(crate) use cluster::slot_ranges;
pub(crate) use facts::{Facts, Identity};
pub(crate) use listener::Listener;
pub(crate) use membership::Membership;
pub(crate) use pool::Pool;
pub(crate) use request::{Effect, Reply, Request};
pub(crate) use servers::Servers;
pub(crate) use subscription::Subscription;
pub(crate) use wire::Connection;
