//! A ready fixture for any backend.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use leasehold::backend::{LockBackend, Runtime, Settings};
use leasehold::{Config, Locks};
use parking_lot::Mutex;

use crate::wire::{Wire, Wired};
use crate::{Fixture, Link, Need, Result, Setup};

const BACKEND: &str = "plugin";

type Open = dyn Fn(Settings, Runtime) -> leasehold::Result<Arc<dyn LockBackend>> + Send + Sync;
type Residue = dyn Fn(&str) -> Vec<String> + Send + Sync;
/// By namespace.
type Stores<S> = Arc<Mutex<HashMap<String, S>>>;
type Forget = dyn Fn(&str) + Send + Sync;

/// A fixture made of a backend's constructor.
///
/// Its links break the calls between the client and the backend, which needs no proxy and leaves the
/// backend's own connections sound. To break those too, implement [`Fixture`].
#[must_use]
pub struct Plugin {
    open: Arc<Open>,
    /// Set if other processes can reach the store.
    server: Option<String>,
    residue: Option<Box<Residue>>,
    forget: Option<Box<Forget>>,
    heap_in_use: Option<fn() -> usize>,
    hands_over: bool,
}

impl Plugin {
    /// A fixture whose clients all have a backend made by `open`.
    pub fn new<B: LockBackend>(
        open: impl Fn(Settings, Runtime) -> leasehold::Result<B> + Send + Sync + 'static,
    ) -> Self {
        let open = move |settings, runtime| Ok(Arc::new(open(settings, runtime)?) as Arc<dyn LockBackend>);
        Self {
            open: Arc::new(open),
            server: None,
            residue: None,
            forget: None,
            heap_in_use: None,
            hands_over: false,
        }
    }

    /// For a store in this process that serves one namespace. The clients of a namespace share a
    /// `new_store()`, and `residue` lists what that keeps for names.
    pub fn with_stores<S: Clone + Send + 'static, B: LockBackend>(
        new_store: impl Fn() -> S + Send + Sync + 'static,
        residue: impl Fn(&S) -> Vec<String> + Send + Sync + 'static,
        open: impl Fn(S, Settings, Runtime) -> leasehold::Result<B> + Send + Sync + 'static,
    ) -> Self {
        Self::on_stores(Stores::default(), new_store, residue, open)
    }

    /// As [`with_stores`](Self::with_stores), for a store that `forget` empties, as in [`forget`](Self::forget).
    pub fn with_stores_that_forget<S: Clone + Send + 'static, B: LockBackend>(
        new_store: impl Fn() -> S + Send + Sync + 'static,
        residue: impl Fn(&S) -> Vec<String> + Send + Sync + 'static,
        forget: impl Fn(&S) + Send + Sync + 'static,
        open: impl Fn(S, Settings, Runtime) -> leasehold::Result<B> + Send + Sync + 'static,
    ) -> Self {
        let stores = Stores::default();
        Self::on_stores(stores.clone(), new_store, residue, open).forget(move |namespace| {
            if let Some(store) = stores.lock().get(namespace) {
                forget(store);
            }
        })
    }

    fn on_stores<S: Clone + Send + 'static, B: LockBackend>(
        stores: Stores<S>,
        new_store: impl Fn() -> S + Send + Sync + 'static,
        residue: impl Fn(&S) -> Vec<String> + Send + Sync + 'static,
        open: impl Fn(S, Settings, Runtime) -> leasehold::Result<B> + Send + Sync + 'static,
    ) -> Self {
        let opened = stores.clone();
        let plugin = Self::new(move |settings, runtime| {
            let store = opened.lock().entry(settings.namespace.clone()).or_insert_with(&new_store).clone();
            open(store, settings, runtime)
        });
        plugin.residue(move |namespace| stores.lock().get(namespace).map(&residue).unwrap_or_default())
    }

    /// Says how to reach the store's server, in TOML keys such as `endpoints = ["127.0.0.1:5432"]`. They arrive
    /// in the backend's `Settings`, and may be none. This adds the cases that kill or freeze a holder's process.
    pub fn server(self, keys: impl Into<String>) -> Self {
        Self { server: Some(keys.into()), ..self }
    }

    /// Says what the store keeps for a namespace's names. This adds the cases that look for leaks there.
    pub fn residue(self, residue: impl Fn(&str) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { residue: Some(Box::new(residue)), ..self }
    }

    /// Says how to make the store lose all that it keeps for a namespace. This adds the cases of a store that forgets, and
    /// of tokens that follow the clock.
    pub fn forget(self, forget: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { forget: Some(Box::new(forget)), ..self }
    }

    /// Says how many bytes the process has allocated and not freed. This adds the case that looks for leaks in
    /// the client.
    pub fn heap(self, heap_in_use: fn() -> usize) -> Self {
        Self { heap_in_use: Some(heap_in_use), ..self }
    }

    /// Says that the backend calls [`Claim::follows`](leasehold::backend::Claim::follows). This adds the case that a
    /// lock is handed over without the store.
    pub fn hands_over(self) -> Self {
        Self { hands_over: true, ..self }
    }

    fn table(&self) -> String {
        format!("backend = {BACKEND:?}\n{}", self.server.as_deref().unwrap_or_default())
    }

    fn open_on(&self, wire: Wire, config: Config) -> Result<Locks> {
        let open = self.open.clone();
        let wired = move |settings: Settings, runtime: Runtime| {
            let request_timeout = settings.request_timeout;
            Ok(Wired {
                backend: open(settings, runtime.clone())?,
                wire: wire.clone(),
                runtime,
                request_timeout,
            })
        };
        Ok(Locks::builder(config).backend(BACKEND, wired).build()?)
    }
}

#[async_trait]
impl Fixture for Plugin {
    fn offers(&self, need: Need) -> bool {
        match need {
            Need::Settings | Need::Link => true,
            Need::Process => self.server.is_some() && cfg!(unix),
            Need::Residue => self.residue.is_some(),
            Need::Heap => self.heap_in_use.is_some(),
            Need::Forget => self.forget.is_some(),
            Need::HandOver => self.hands_over,
            _ => false,
        }
    }

    async fn open(&self, setup: &Setup) -> Result<Locks> {
        self.open_elsewhere(setup.config(&self.table())?)
    }

    async fn open_linked(&self, setup: &Setup) -> Result<(Locks, Box<dyn Link>)> {
        let wire = Wire::default();
        Ok((self.open_on(wire.clone(), setup.config(&self.table())?)?, Box::new(wire)))
    }

    async fn store_table(&self) -> Result<String> {
        Ok(self.table())
    }

    fn open_elsewhere(&self, config: Config) -> Result<Locks> {
        self.open_on(Wire::default(), config)
    }

    fn heap_in_use(&self) -> Option<usize> {
        self.heap_in_use.map(|count| count())
    }

    async fn forget(&self, namespace: &str) -> Result<()> {
        self.forget.as_ref().ok_or("the fixture cannot make the store forget")?(namespace);
        Ok(())
    }

    async fn residue(&self, namespace: &str) -> Result<Vec<String>> {
        Ok(self.residue.as_ref().ok_or("the fixture cannot list the store's keys")?(namespace))
    }
}
