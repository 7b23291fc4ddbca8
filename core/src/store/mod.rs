//! One client's use of one store: its claims there, and everything that keeps them in order.

mod acquire;
mod call;
mod close;
mod gate;
mod health;
mod place;
mod record;
mod registry;
mod stake;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

pub(crate) use acquire::{Ask, Patience};
use parking_lot::Mutex;
pub(crate) use stake::Stake;
use tokio::sync::Notify;

use crate::Guarantees;
use crate::backend::kit::shrink;
use crate::backend::{Engine, LockBackend, Runtime, Schedule};

/// How a client treats a store, whatever its backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorePolicy {
    /// The TTL that the backend asks for.
    pub ttl: Duration,
    /// How long the backend lets one request take.
    pub request_timeout: Duration,
    /// How often a request that failed as unavailable is repeated.
    pub retry_attempts: u32,
    /// The pause before the first repeat. Later pauses double.
    pub retry_interval: Duration,
    /// The generation of the store's tokens.
    pub generation: u8,
    /// After how many unavailable calls in a row new ones fail fast, or 0 for never.
    pub breaker_threshold: u32,
    /// How many calls may wait at once.
    pub max_waiters: Option<usize>,
    /// A wait that lasts this long is logged.
    pub warn_after_wait: Option<Duration>,
    /// A hold that lasts this long is logged.
    pub warn_after_hold: Option<Duration>,
}

impl Default for StorePolicy {
    fn default() -> Self {
        let settings = crate::backend::Settings::default();
        Self {
            ttl: settings.ttl,
            request_timeout: settings.request_timeout,
            retry_attempts: 4,
            retry_interval: Duration::from_millis(200),
            generation: 0,
            breaker_threshold: 5,
            max_waiters: None,
            warn_after_wait: None,
            warn_after_hold: None,
        }
    }
}

pub(crate) struct Store {
    pub(crate) name: Arc<str>,
    pub(crate) policy: StorePolicy,
    pub(crate) guarantees: Guarantees,
    pub(crate) runtime: Runtime,
    backend: Arc<dyn LockBackend>,
    schedule: Schedule,
    engine: Arc<Engine>,
    registry: Mutex<registry::Registry>,
    gates: Arc<gate::Gates>,
    health: health::Health,
    record: Mutex<Option<record::Load>>,
    waiters: AtomicUsize,
    /// Signals that the watchdog is due sooner than it thinks.
    alarm: Arc<Notify>,
    /// Signals that `close` has begun.
    closing: Notify,
    /// Signals that a claim has gone, while something waits for that.
    emptier: Notify,
}

impl Store {
    pub(crate) fn start(
        name: &str,
        backend: Arc<dyn LockBackend>,
        policy: StorePolicy,
        engine: Arc<Engine>,
    ) -> Arc<Self> {
        let runtime = engine.runtime.clone();
        let store = Arc::new(Self {
            name: name.into(),
            guarantees: backend.guarantees(),
            schedule: backend.schedule(),
            registry: Mutex::new(registry::Registry::new(runtime.now(), policy.ttl)),
            gates: Arc::default(),
            health: health::Health::default(),
            record: Mutex::default(),
            waiters: AtomicUsize::new(0),
            alarm: Arc::default(),
            closing: Notify::new(),
            emptier: Notify::new(),
            policy,
            runtime,
            backend,
            engine,
        });
        store.runtime.spawn(watchdog::run(
            Arc::downgrade(&store),
            store.alarm.clone(),
            store.runtime.clone(),
        ));
        store
    }
}
