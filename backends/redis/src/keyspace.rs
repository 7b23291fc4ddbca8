//! This client's ways to one set of keys: those of a primary, a cluster, or one node of Redlock.

use std::sync::Arc;

use leasehold_core::backend::kit::{Batcher, Window};

use crate::batch::Runner;
use crate::connection::{Listener, Pool, Servers, Subscription};
use crate::script::Script;

#[derive(Debug)]
pub(crate) struct Keyspace {
    /// One for each shard.
    pub(crate) batchers: Vec<Batcher<Runner>>,
    /// The same batchers, unless releases [go apart](Pool::for_releases).
    pub(crate) releases: Vec<Batcher<Runner>>,
    /// The batchers' connections, which also serve whatever is no action.
    pub(crate) pool: Arc<Pool>,
    /// It has connections of its own, so that no burst of requests delays a renewal.
    pub(crate) renewals: Runner,
    pub(crate) subscription: Subscription,
}

impl Keyspace {
    pub(crate) fn new(
        servers: Arc<Servers>,
        script: &'static Script,
        window: Window,
        listener: Arc<dyn Listener>,
    ) -> Self {
        let runner = |pool| Runner { pool, script, listener: listener.clone() };
        let pool = Pool::new(servers.clone());
        let batchers_on = |pool: Arc<Pool>| -> Vec<_> {
            let batcher = |_| Batcher::new(runner(pool.clone()), window, servers.runtime.clone());
            (0..servers.layout.shards()).map(batcher).collect()
        };
        let batchers = batchers_on(pool.clone());
        Self {
            releases: pool.for_releases().map_or_else(|| batchers.clone(), batchers_on),
            batchers,
            renewals: runner(Pool::new(servers.clone())),
            subscription: Subscription::new(servers, listener),
            pool,
        }
    }

    pub(crate) fn close(&self) {
        self.pool.servers.closed.cancel();
    }
}

impl Drop for Keyspace {
    fn drop(&mut self) {
        self.close();
    }
}
