//! Puts a client together from stores and routes, and refuses routes that would be unsafe.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Engine, LockBackend, Runtime};
use crate::ledger::Scope;
use crate::route::Route;
use crate::store::Store;
use crate::telemetry::RouteMetrics;
use crate::{Client, Error, MAX_GENERATION, MAX_NAME_BYTES, Result, StorePolicy};

/// The store that serves every name that no route matches.
const DEFAULT_STORE: &str = "default";

/// A route as configured.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RouteSpec {
    /// The start of the names that it serves.
    pub prefix: String,
    /// The name of its store.
    pub store: String,
    /// The name of the store that its locks are being moved from.
    pub from: Option<String>,
    /// Whether its stores must be CP.
    pub require_cp: bool,
    /// The longest that any of its locks is held.
    pub max_hold: Option<Duration>,
    /// The generation of its tokens, if that is above its store's.
    pub generation: Option<u8>,
}

/// Collects the stores and routes of a [`Client`].
pub struct ClientBuilder {
    engine: Arc<Engine>,
    stores: Vec<Arc<Store>>,
}

impl ClientBuilder {
    /// For a client with a thread of its own.
    pub fn new() -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::on_own_thread()?), stores: Vec::new() })
    }

    /// For a client that runs on the current tokio runtime and its clock.
    pub fn on_current_runtime() -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::on_current_runtime()?), stores: Vec::new() })
    }

    /// The runtime to give to backends.
    pub fn runtime(&self) -> Runtime {
        self.engine.runtime.clone()
    }

    /// Adds a store.
    pub fn store(&mut self, name: &str, backend: Arc<dyn LockBackend>, policy: StorePolicy) {
        self.stores.push(Store::start(name, backend, policy, self.engine.clone()));
    }

    /// Makes the client. An error starts with the config key at fault.
    pub fn build(self, routes: &[RouteSpec]) -> Result<Client> {
        let mut specs = routes.to_vec();
        if self.find(DEFAULT_STORE).is_ok() && specs.iter().all(|spec| !spec.prefix.is_empty()) {
            specs.push(RouteSpec { store: DEFAULT_STORE.into(), ..RouteSpec::default() });
        }
        if specs.is_empty() {
            return Err(Error::misconfigured("stores.default: is missing, and no route names another store"));
        }
        let route = |(index, spec)| {
            self.route(spec, &specs)
                .map(Arc::new)
                .map_err(|(key, cause)| Error::misconfigured(format_args!("routes[{index}].{key}: {cause}")))
        };
        let mut routes = specs.iter().enumerate().map(route).collect::<Result<Vec<_>>>()?;
        routes.sort_by_key(|route| Reverse(route.scope.prefix.len()));
        Ok(Client::new(self.engine, self.stores, routes))
    }

    fn find(&self, name: &str) -> Result<&Arc<Store>, String> {
        self.stores.iter().find(|store| *store.name == *name).ok_or_else(|| {
            let known: Vec<_> = self.stores.iter().map(|store| &store.name).collect();
            format!("there is no store {name:?}; the stores are {known:?}")
        })
    }

    fn route(&self, spec: &RouteSpec, all: &[RouteSpec]) -> Result<Route, (&'static str, String)> {
        let prefix = &spec.prefix;
        if prefix.len() > MAX_NAME_BYTES {
            return Err(("prefix", format!("is longer than the {MAX_NAME_BYTES} bytes of the longest name")));
        }
        if all.iter().filter(|other| other.prefix == *prefix).count() > 1 {
            return Err(("prefix", format!("two routes have the prefix {prefix:?}; keep one")));
        }
        if spec.max_hold == Some(Duration::ZERO) {
            return Err(("max_hold", "must be above zero".into()));
        }
        let store = self.find(&spec.store).map_err(|cause| ("store", cause))?;
        let from =
            spec.from.as_deref().map(|old| self.find(old)).transpose().map_err(|cause| ("from", cause))?;
        let generation = spec.generation.unwrap_or(0).max(store.policy.generation);
        if generation > MAX_GENERATION {
            return Err(("generation", format!("is from 0 to {MAX_GENERATION}, not {generation}")));
        }
        if let Some(old) = from {
            check_move(spec, all, old, generation)?;
        }
        if spec.require_cp {
            check_cp(prefix, store, from).map_err(|cause| ("require", cause))?;
        }

        let longer = |other: &&RouteSpec| other.prefix.starts_with(prefix) && other.prefix != *prefix;
        let mut except: Vec<_> = all.iter().filter(longer).map(|other| other.prefix.clone()).collect();
        except.sort();
        except.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
        Ok(Route {
            scope: Scope { prefix: prefix.clone(), except },
            store: store.clone(),
            from: from.cloned(),
            generation,
            max_hold: spec.max_hold,
            metrics: Arc::new(RouteMetrics::new(&store.name, prefix)),
        })
    }
}

fn check_move(
    spec: &RouteSpec,
    all: &[RouteSpec],
    old: &Store,
    generation: u8,
) -> Result<(), (&'static str, String)> {
    let RouteSpec { prefix, store, .. } = spec;
    if *old.name == **store {
        return Err((
            "from",
            format!("route {prefix:?} moves from store {store:?} to itself; name the old store"),
        ));
    }
    if generation <= old.policy.generation {
        let cause = format!(
            "route {prefix:?} moves to store {store:?} with generation {generation}, which is not higher than \
             the {} of store {:?}, so tokens would fall; raise `generation` on the route or its store",
            old.policy.generation, old.name
        );
        return Err(("generation", cause));
    }
    let nested = |other: &&RouteSpec| other.prefix != *prefix && other.prefix.starts_with(prefix);
    match all.iter().filter(nested).find(|other| other.from.is_some()) {
        Some(other) => {
            let cause =
                format!("the moves of {prefix:?} and {:?} overlap; make one after the other", other.prefix);
            Err(("from", cause))
        }
        None => Ok(()),
    }
}

fn check_cp(prefix: &str, store: &Store, from: Option<&Arc<Store>>) -> Result<(), String> {
    if !store.guarantees.is_cp() {
        return Err(format!(
            "route {prefix:?} requires a CP store, but store {:?} is not one; route it to etcd or ZooKeeper, \
             or remove `require`",
            store.name
        ));
    }
    match from.filter(|old| !old.guarantees.is_cp()) {
        Some(old) => Err(format!(
            "route {prefix:?} requires a CP store, but is moving from store {:?}, which is not one; \
             add `require` when you remove `from`, after the cutover",
            old.name
        )),
        None => Ok(()),
    }
}
