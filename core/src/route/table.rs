//! A client's routes, from their config to finding a name's. It refuses routes that would be unsafe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Route;
use crate::backend::shown_name;
use crate::ledger::Scope;
use crate::store::{PERMITS, Permits, Store};
use crate::telemetry::RouteMetrics;
use crate::{Error, MAX_GENERATION, MAX_NAME_BYTES, Result};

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
    /// The name of a store with another library's locks, which are taken too.
    pub also: Option<String>,
    /// Whether its stores must be CP.
    pub require_cp: bool,
    /// The longest that any of its locks is held.
    pub max_hold: Option<Duration>,
    /// The generation of its tokens, if that is above its store's.
    pub generation: Option<u8>,
}

/// The key of a route that is at fault, and why.
type Fault = (&'static str, String);

/// The routes, sorted by prefix.
pub(crate) struct Routes(Vec<Row>);

struct Row {
    /// Not a `String`: an empty one points nowhere, which makes comparing it many times slower on some processors.
    prefix: Arc<str>,
    route: Arc<Route>,
    /// The index of the longest route whose prefix starts this one's.
    parent: Option<usize>,
}

impl Routes {
    /// An error starts with the config key at fault.
    pub(crate) fn new(specs: &[RouteSpec], stores: &[Arc<Store>]) -> Result<Self> {
        let stores: BTreeMap<_, _> = stores.iter().map(|store| (&*store.name, store)).collect();
        let default = RouteSpec { store: DEFAULT_STORE.into(), ..RouteSpec::default() };
        let has_default = stores.get(DEFAULT_STORE).is_some_and(|store| !store.is_foreign)
            && specs.iter().all(|it| !it.prefix.is_empty());
        let mut specs: Vec<_> = specs.iter().chain(has_default.then_some(&default)).enumerate().collect();
        if specs.is_empty() {
            return Err(Error::misconfigured("stores.default: is missing, and no route names another store"));
        }
        specs.sort_by_key(|(_, spec)| &spec.prefix);
        let blame = |index: usize, (key, cause): Fault| {
            Error::misconfigured(format_args!("routes[{index}].{key}: {cause}"))
        };

        let mut parents: Vec<Option<usize>> = Vec::new();
        let mut excepts = vec![Vec::new(); specs.len()];
        for (at, (index, spec)) in specs.iter().enumerate() {
            if spec.prefix.len() > MAX_NAME_BYTES {
                let cause = format!("is longer than the {MAX_NAME_BYTES} bytes of the longest name");
                return Err(blame(*index, ("prefix", cause)));
            }
            let before = std::iter::successors(at.checked_sub(1), |at| parents[*at]);
            let outer: Vec<_> = before.filter(|at| spec.prefix.starts_with(&specs[*at].1.prefix)).collect();
            for (index, other) in outer.iter().map(|at| specs[*at]) {
                check_nesting(other, spec).map_err(|fault| blame(index, fault))?;
            }
            if let Some(parent) = outer.first() {
                excepts[*parent].push(spec.prefix.clone());
            }
            parents.push(outer.first().copied());
        }
        let routes = specs.into_iter().zip(excepts).zip(parents).map(|(((index, spec), except), parent)| {
            let route = route(spec, except, &stores).map_err(|fault| blame(index, fault))?;
            Ok(Row { prefix: spec.prefix.as_str().into(), route: Arc::new(route), parent })
        });
        routes.collect::<Result<_>>().map(Self)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Route>> + Clone {
        self.0.iter().map(|row| &row.route)
    }

    /// The route with the longest prefix of `name`.
    pub(crate) fn of(&self, name: &str) -> Result<&Arc<Route>> {
        let before = self.0.partition_point(|row| *row.prefix <= *name).checked_sub(1);
        let mut candidates = std::iter::successors(before, |at| self.0[*at].parent).map(|at| &self.0[at]);
        candidates.find(|row| name.starts_with(&*row.prefix)).map(|row| &row.route).ok_or_else(|| {
            Error::misconfigured(format_args!("no route matches {name:?}, and there is no store \"default\""))
        })
    }
}

fn route(
    spec: &RouteSpec,
    except: Vec<String>,
    stores: &BTreeMap<&str, &Arc<Store>>,
) -> Result<Route, Fault> {
    let find = |key, name: &str| {
        let unknown =
            || (key, format!("there is no store {:?}; the stores are {:?}", shown_name(name), stores.keys()));
        let store = stores.get(name).copied().ok_or_else(unknown)?;
        match (key, store.is_foreign) {
            ("also", false) => {
                Err((key, format!("store {name:?} has no `protocol`; name the other library's there")))
            }
            ("store" | "from", true) => Err((
                key,
                format!(
                    "store {name:?} has a `protocol`, so it serves no names by itself; name it in `also`"
                ),
            )),
            _ => Ok(store),
        }
    };
    if spec.max_hold == Some(Duration::ZERO) {
        return Err(("max_hold", "must be above zero".into()));
    }
    let store = find("store", &spec.store)?;
    let from = spec.from.as_deref().map(|old| find("from", old)).transpose()?;
    let also = spec.also.as_deref().map(|other| find("also", other)).transpose()?;
    let generation = spec.generation.unwrap_or(0).max(store.policy.generation);
    if generation > MAX_GENERATION {
        return Err(("generation", format!("is from 0 to {MAX_GENERATION}, not {generation}")));
    }
    from.map_or(Ok(()), |old| check_move(spec, old, generation))?;
    if spec.require_cp {
        check_cp(&spec.prefix, store, from).map_err(|cause| ("require", cause))?;
        if let Some(Store { name, .. }) = also.filter(|other| !other.guarantees.is_cp()).map(|it| &**it) {
            let cause =
                format!("store {name:?} in `also` is not CP, and a route is as weak as its weaker store");
            return Err(("require", cause));
        }
    }
    Ok(Route {
        turns: Permits::new(PERMITS, &store.runtime),
        scope: Arc::new(Scope { prefix: spec.prefix.clone(), except }),
        store: store.clone(),
        from: from.cloned(),
        also: also.cloned(),
        generation,
        max_hold: spec.max_hold,
        metrics: Arc::new(RouteMetrics::new(&store.name, &spec.prefix, store.runtime.clone())),
    })
}

fn check_nesting(outer: &RouteSpec, inner: &RouteSpec) -> Result<(), Fault> {
    let prefix = &outer.prefix;
    let longer = &inner.prefix;
    if prefix == longer {
        return Err(("prefix", format!("two routes have the prefix {prefix:?}; keep one")));
    }
    if outer.from.is_some() && inner.from.is_some() {
        return Err((
            "from",
            format!("the moves of {prefix:?} and {longer:?} overlap; make one after the other"),
        ));
    }
    Ok(())
}

fn check_move(RouteSpec { prefix, store, .. }: &RouteSpec, old: &Store, generation: u8) -> Result<(), Fault> {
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
    Ok(())
}

fn check_cp(prefix: &str, store: &Store, from: Option<&Arc<Store>>) -> Result<(), String> {
    if !store.guarantees.is_cp() {
        return Err(format!(
            "route {prefix:?} requires a CP store, but store {:?} is not one; route it to etcd or ZooKeeper, \
             or to a PostgreSQL that is, or remove `require`",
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
