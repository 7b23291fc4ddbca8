//! This client's ways to one set of keys: those of a primary, a cluster, or one node of Redlock.

use std::sync::Arc;

use leasehold_core::backend::kit::{Batcher, Window};

use crate::batch::{Rules, Runner};
use crate::connection::{Listener, Pool, Servers, Subscription};
use crate::sweep::Sweeper;

#[derive(Debug)]
pub(crate) struct Keyspace {
    pub(crate) pool: Arc<Pool>,
    /// Renewals come as batches already, and go straight to this.
    pub(crate) runner: Runner,
    /// One for each shard.
    pub(crate) batchers: Vec<Batcher<Runner>>,
    /// The same batchers, unless acquires wait for replicas. A release need not, so it then shares no batch with them.
    pub(crate) releases: Vec<Batcher<Runner>>,
    pub(crate) subscription: Subscription,
    pub(crate) sweeper: Sweeper,
}

impl Keyspace {
    pub(crate) fn new(
        servers: Arc<Servers>,
        rules: Rules,
        window: Window,
        listener: Arc<dyn Listener>,
    ) -> Self {
        let pool = Pool::new(servers.clone());
        let runner = Runner { pool: pool.clone(), rules, listener: listener.clone() };
        let new_batchers = || -> Vec<_> {
            let batcher = |_| Batcher::new(runner.clone(), window, servers.runtime.clone());
            (0..servers.layout.shards()).map(batcher).collect()
        };
        let batchers = new_batchers();
        Self {
            releases: if servers.min_replicas > 0 { new_batchers() } else { batchers.clone() },
            batchers,
            runner,
            subscription: Subscription::new(pool.clone(), listener),
            sweeper: Sweeper::new(pool.clone()),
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
