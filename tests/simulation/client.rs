//! The real client, on the test's runtime and the simulated stores.

use std::sync::Arc;

use fastrand::Rng;
use leasehold::{Locks, Owner};
use leasehold_core::{ClientBuilder, RouteSpec, StorePolicy};

use crate::backend::{Backend, Flaw, TTL};
use crate::judge::Judge;
use crate::network::Network;
use crate::other_library::OtherLibrary;
use crate::plan::{Config, Plan};

pub struct Client {
    pub number: usize,
    pub config: Config,
    pub locks: Locks,
    pub owner: Owner,
    pub backends: Vec<Arc<Backend>>,
}

impl Client {
    pub fn open(
        judge: &Arc<Judge>,
        plan: &Plan,
        number: usize,
        flaw: Option<Flaw>,
        random: &mut Rng,
    ) -> Self {
        let (config, weather, request_timeout) = (plan.clients[number].0, plan.weather, plan.request_timeout);
        let mut builder = ClientBuilder::on_current_runtime().unwrap();
        let mut backends = Vec::new();
        for ((generation, name), store) in (0..).zip(["old", "new"]).zip(&judge.stores) {
            let way = format!("client {number} to {name}");
            let backend = Arc::new(Backend {
                client: number,
                network: Network::new(way, store.clone(), judge.clone(), weather, random.fork()),
                runtime: builder.runtime(),
                request_timeout,
                flaw,
                placed: Default::default(),
            });
            let mut policy = StorePolicy::default();
            (policy.ttl, policy.request_timeout, policy.generation) = (TTL, request_timeout, generation);
            policy.signals = backend.network.signals.clone();
            if config == Config::Also && name == "new" {
                builder.foreign_store(name, Arc::new(OtherLibrary(backend.clone())), policy);
            } else {
                builder.store(name, backend.clone(), policy);
            }
            backends.push(backend);
        }
        let mut route = RouteSpec::default();
        route.store = if matches!(config, Config::Old | Config::Also) { "old" } else { "new" }.into();
        route.from = (config == Config::Moving).then(|| "old".into());
        route.also = (config == Config::Also).then(|| "new".into());
        let locks = Locks::from(builder.build(&[route]).unwrap());
        Self { number, config, owner: locks.owner(), locks, backends }
    }
}
