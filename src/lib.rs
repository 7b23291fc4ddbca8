//! A fair, fenced, self-renewing distributed lock on Redis, etcd, ZooKeeper or PostgreSQL, chosen by a URL or a
//! config file.
//!
//! ```
//! # #[tokio::main] async fn main() -> leasehold::Result<()> {
//! let locks = leasehold::Locks::connect("memory://").await?; // or redis://…, etcd://…, zk://…
//!
//! let guard = locks.lock("coupon/42").await?;
//! println!("redeeming under token {}", guard.token());
//! guard.release().await?;
//!
//! locks.close().await
//! # }
//! ```
//!
//! Start at [`Locks`]. [`Config`] lists the settings, [`Request`] the terms that a lock can be taken on, and
//! [`testing`] helps to test code that uses locks. [`blocking`] has the same locks for code that is not async.
//!
//! # Cargo features
//!
//! | feature | adds |
//! |---|---|
//! | `redis` | Redis and Valkey: standalone, Sentinel, Cluster and Redlock |
//! | `etcd` | etcd; building it needs `protoc` |
//! | `zookeeper` | ZooKeeper |
//! | `postgres` | PostgreSQL, with TLS; building it needs a C compiler |
//! | `tls` | TLS for those of the four that are on; building it needs a C compiler |
//! | `sasl` | Logging in to ZooKeeper by SASL |
//! | `schedule` | `Locks::schedule`, with cron expressions and time zones |
//! | `full` | all of the above |
//!
//! The memory backend is always there.

mod backends;
pub mod blocking;
mod builder;
mod config;
mod connect;
mod locks;
mod service;
pub mod sql;
pub mod testing;

pub use builder::LocksBuilder;
#[doc(inline)]
pub use leasehold_core::{
    ClaimInfo, Consistency, Cutover, CutoverProgress, Election, Error, ErrorKind, Guarantees, Guard,
    LeaderWatch, Leadership, Listing, Loss, MAX_GENERATION, MAX_LABEL_BYTES, MAX_LOCKS_PER_REQUEST,
    MAX_NAME_BYTES, MAX_PERMITS, Mark, Mode, MovePhase, MultiGuard, Once, OnceGuard, Outcome, Owner, Pause,
    Report, Request, Result, RouteReport, StoreReport, Token, Tokens, backend,
    backend::{Finding, Severity},
};
#[doc(inline)]
pub use leasehold_core::{MAX_PARTITIONS, Partitions, Singleton, Term, WorkOutput};
#[cfg(feature = "schedule")]
#[doc(inline)]
pub use leasehold_core::{Schedule, ScheduleInfo, Tick};
#[doc(hidden)]
pub use leasehold_duration::parse_duration;
/// Runs an async function or method under a lock.
///
/// The function returns a `Result` whose error converts from [`Error`]. It returns that error if the lock is not
/// granted, and one of kind [`ErrorKind::Lost`] if the lock is lost, which cancels the body as in [`Guard::run`].
/// Cancelling the call drops the body and releases the lock. With `min_hold`, the call returns only after it.
///
/// | argument | meaning |
/// |---|---|
/// | `locks = EXPR` | the [`Locks`] or [`Owner`] to ask; required |
/// | `name = "text {argument}"` | the lock's name, as a `format!` string, or any expression that is text; required |
/// | `wait`, `max_hold`, `min_hold` `= "2s"` | as on [`Request`]; a `Duration` expression works too |
/// | `shared`, `permits = N`, `label = EXPR`, `require_cp` | as on [`Request`] |
/// | `token = IDENT` | gives the body the fencing token under this name |
/// | `once_per = "20h"` | as [`Request::once_per`]; the run has succeeded if the body returns `Ok` |
/// | `late = EXPR` | called with the body's result and the error if the body finished but the lock had been lost, as in [`Outcome::Late`]; the function returns what it returns |
///
/// ```
/// # use leasehold::{Locks, Token};
/// struct Shop {
///     locks: Locks,
/// }
///
/// impl Shop {
///     #[leasehold::locked(locks = self.locks, name = "coupon/{id}", wait = "2s", label = "shop", token = token)]
///     async fn redeem(&self, id: u32) -> leasehold::Result<Token> {
///         assert!(self.locks.try_lock(format!("coupon/{id}")).await?.is_none());
///         assert_eq!(self.locks.inspect(format!("coupon/{id}")).await?[0].label.as_deref(), Some("shop"));
///         Ok(token)
///     }
/// }
/// # #[tokio::main] async fn main() -> leasehold::Result<()> {
/// let shop = Shop { locks: Locks::in_memory()? };
/// assert!(shop.redeem(7).await? < shop.redeem(7).await?);
/// # Ok(()) }
/// ```
pub use leasehold_macros::locked;
pub use locks::Locks;

pub use crate::config::{Config, ConfigBuilder, RouteConfig, StoreConfig};

/// Compiles the manual's snippets.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/errors.md")]
#[doc = include_str!("../docs/first-ten-minutes.md")]
#[doc = include_str!("../docs/recipes.md")]
#[cfg_attr(feature = "schedule", doc = include_str!("../docs/services.md"))]
struct Manual;
