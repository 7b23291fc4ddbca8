//! The nodes of a Redis Cluster, and which of them serves each slot, as learnt from its replies.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Moment};
use parking_lot::Mutex;
use redis::Value;

/// Some slots, and the address and id of each node that has them, the primary first.
type SlotRange = (RangeInclusive<i64>, Vec<(Endpoint, String)>);

#[derive(Debug, Default)]
pub(super) struct Cluster(Mutex<Map>);

#[derive(Debug, Default)]
struct Map {
    /// The primaries as of the last survey.
    ranges: Vec<(RangeInclusive<i64>, Arc<Endpoint>)>,
    /// Those that a slot was redirected to. They come before `ranges`.
    owners: HashMap<u16, Arc<Endpoint>>,
    surveyed: Option<Moment>,
}

impl Cluster {
    pub(super) fn owner(&self, slot: u16) -> Option<Arc<Endpoint>> {
        let map = self.0.lock();
        let surveyed =
            || map.ranges.iter().find(|(slots, _)| slots.contains(&slot.into())).map(|(_, node)| node);
        map.owners.get(&slot).or_else(surveyed).cloned()
    }

    pub(super) fn learn(&self, slot: u16, owner: &Arc<Endpoint>) {
        self.0.lock().owners.insert(slot, owner.clone());
    }

    /// Forgets what a failed node owned.
    pub(super) fn leave(&self, node: &Endpoint) {
        let mut map = self.0.lock();
        map.owners.retain(|_, owner| **owner != *node);
        map.ranges.retain(|(_, owner)| **owner != *node);
    }

    /// Whether the caller is to ask for the slots, because nobody has within `age`.
    pub(super) fn begin_survey(&self, now: Moment, age: Duration) -> bool {
        let mut map = self.0.lock();
        let is_due = map.surveyed.is_none_or(|last| now - last >= age);
        if is_due {
            map.surveyed = Some(now);
        }
        is_due
    }

    /// A cluster of one primary is served by the endpoint that it was reached at, as its own address may be out of
    /// reach.
    pub(super) fn survey(&self, ranges: &[SlotRange]) {
        let primary = |(slots, nodes): &SlotRange| Some((slots.clone(), Arc::new(nodes.first()?.0.clone())));
        self.0.lock().ranges = ranges.iter().filter(|_| ranges.len() > 1).filter_map(primary).collect();
    }
}

/// Without a host, a node is on the host that answered.
fn node(host: &str, port: u16, from: &Endpoint) -> Endpoint {
    Endpoint::new(if ["", "?"].contains(&host) { &from.host } else { host.trim_matches(['[', ']']) }, port)
}

/// The node in the `SLOT HOST:PORT` of a redirection.
pub(super) fn redirection(details: &str, from: &Endpoint) -> Option<Arc<Endpoint>> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(Arc::new(node(host, port.parse().ok()?, from)))
}

/// Reads the reply to `CLUSTER SLOTS`.
pub(crate) fn slot_ranges(reply: &Value, from: &Endpoint) -> Vec<SlotRange> {
    let text = |value| redis::from_redis_value_ref::<String>(value).unwrap_or_default();
    let member = |value| match Value::as_sequence(value)? {
        [host, Value::Int(port), id, ..] => {
            Some((node(&text(host), (*port).try_into().ok()?, from), text(id)))
        }
        _ => None,
    };
    let range = |value| match Value::as_sequence(value)? {
        [Value::Int(first), Value::Int(last), nodes @ ..] => {
            Some((*first..=*last, nodes.iter().map_while(member).collect()))
        }
        _ => None,
    };
    reply.as_sequence().unwrap_or_default().iter().filter_map(range).collect()
}
