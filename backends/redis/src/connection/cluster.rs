//! Which node of a Redis Cluster serves each shard, as learnt from redirections.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use leasehold_core::backend::Endpoint;
use parking_lot::Mutex;

use crate::layout::Shard;

#[derive(Debug)]
pub(crate) struct Cluster {
    seeds: Vec<Arc<Endpoint>>,
    map: Mutex<Map>,
}

#[derive(Debug)]
struct Map {
    owners: HashMap<Shard, Arc<Endpoint>>,
    /// The front one is asked about shards whose owner is unknown.
    nodes: VecDeque<Arc<Endpoint>>,
}

impl Cluster {
    pub(crate) fn new(seeds: &[Endpoint]) -> Self {
        let seeds: Vec<_> = seeds.iter().cloned().map(Arc::new).collect();
        Self { map: Mutex::new(Map { owners: HashMap::new(), nodes: seeds.clone().into() }), seeds }
    }

    pub(super) fn seeds(&self) -> usize {
        self.seeds.len()
    }

    /// The shard's owner if it is known, or else a node to ask.
    pub(super) fn node_for(&self, shard: Option<Shard>) -> Option<Arc<Endpoint>> {
        let map = self.map.lock();
        shard.and_then(|shard| map.owners.get(&shard)).or(map.nodes.front()).cloned()
    }

    pub(super) fn learn(&self, shard: Shard, owner: &Arc<Endpoint>) {
        let mut map = self.map.lock();
        map.owners.insert(shard, owner.clone());
        if !map.nodes.contains(owner) {
            map.nodes.push_back(owner.clone());
        }
    }

    /// Forgets what a failed node owned. A configured node is asked again after all the others.
    pub(super) fn leave(&self, node: &Arc<Endpoint>) {
        let mut map = self.map.lock();
        map.owners.retain(|_, owner| owner != node);
        map.nodes.retain(|other| other != node);
        if self.seeds.contains(node) {
            map.nodes.push_back(node.clone());
        }
    }
}

/// The node in the `SLOT HOST:PORT` of a redirection. Without a host, it is on the host that answered.
pub(super) fn redirection(details: &str, from: &Endpoint) -> Option<Arc<Endpoint>> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    let host = if host.is_empty() { &from.host } else { host.trim_matches(['[', ']']) };
    Some(Arc::new(Endpoint::new(host, port.parse().ok()?)))
}
