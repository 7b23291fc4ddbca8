//! Sees which server answers for each shard, and raises a doubt when that is not the one which was reviewed.

use std::collections::HashMap;
use std::sync::Arc;

use leasehold_core::backend::{Moment, Signals};
use parking_lot::Mutex;

use crate::connection::{Facts, Identity};
use crate::layout::Shard;

#[derive(Debug)]
pub(crate) struct Witness {
    signals: Signals,
    state: Mutex<Testimony>,
}

/// What a client has seen since its last review.
#[derive(Clone, Debug, Default)]
pub(crate) struct Testimony {
    /// The server of each shard as of that review. It is empty before the first.
    pub(crate) reviewed: Vec<Option<Identity>>,
    /// For each shard, when that server was last asked something that it answered.
    pub(crate) heard: Vec<Option<Moment>>,
    /// The other servers that have answered.
    pub(crate) strangers: HashMap<Shard, Arc<Facts>>,
    /// The record's `lost` as it was last read.
    pub(crate) lost: Option<u64>,
}

impl Witness {
    pub(crate) fn new(signals: Signals) -> Self {
        Self { signals, state: Mutex::default() }
    }

    /// Call it before a reply is used.
    pub(crate) fn observe(&self, shard: Shard, facts: &Arc<Facts>, sent: Moment) {
        let mut state = self.state.lock();
        let Some(reviewed) = state.reviewed.get(shard).filter(|_| facts.identity.is_some()) else { return };
        if *reviewed == facts.identity {
            state.heard[shard] = Some(sent);
            return;
        }
        let earlier = state.strangers.insert(shard, facts.clone());
        if earlier.is_none_or(|earlier| earlier.identity != facts.identity) {
            self.signals.doubt();
        }
    }

    /// Call it before a record that was read is used.
    pub(crate) fn observe_lost(&self, lost: Option<u64>) {
        let mut state = self.state.lock();
        if lost.is_some() && lost != state.lost && !state.reviewed.is_empty() {
            self.signals.doubt();
        }
        state.lost = lost;
    }

    pub(crate) fn testimony(&self) -> Testimony {
        self.state.lock().clone()
    }

    /// Takes in the result of a review of that testimony. Whoever has answered since then has raised a doubt already.
    pub(crate) fn reviewed(&self, testimony: &Testimony, servers: Vec<Option<Identity>>) {
        let mut state = self.state.lock();
        state.strangers.retain(|shard, stranger| {
            testimony.strangers.get(shard).is_none_or(|known| known.identity != stranger.identity)
        });
        let heard = |(shard, server)| {
            let is_same = state.reviewed.get(shard) == Some(server);
            if is_same { state.heard[shard] } else { None }
        };
        state.heard = servers.iter().enumerate().map(heard).collect();
        state.reviewed = servers;
    }
}
