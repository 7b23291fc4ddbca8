//! This client's connections to one keyspace that run on its own runtime.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::{Error, Result};

use crate::batch::{Batcher, Ticket, Window};
use crate::connection::{Keyspace, Pool};
use crate::script::Script;
use crate::step::{Listener, Outcome, Runner};
use crate::subscription::Subscription;
use crate::task::Task;

/// How long `close` waits for steps whose callers did not wait for them.
const FLUSH_LIMIT: Duration = Duration::from_millis(200);
/// The lanes of a session's own two runners come before this one.
pub(crate) const FIRST_FREE_LANE: u64 = 2;

#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) keyspace: Arc<Keyspace>,
    pub(crate) batcher: Arc<Batcher>,
    /// Apart from all else, so that no burst of requests delays a renewal.
    pub(crate) renewals: Runner,
    pub(crate) subscription: Subscription,
    steps: Arc<Runner>,
    driver: Task,
}

impl Session {
    pub(crate) fn new(
        keyspace: Keyspace,
        script: &'static Script,
        window: Window,
        listener: Arc<dyn Listener>,
    ) -> Self {
        let keyspace = Arc::new(keyspace);
        let renewals = Runner {
            pool: Pool::new(keyspace.clone()),
            script,
            address: keyspace.layout.address(0),
            listener: listener.clone(),
        };
        let steps = Arc::new(renewals.sibling(1));
        let (batcher, driver) = Batcher::new(steps.clone(), window);
        let driver = Task::spawn(&keyspace.runtime, driver);
        let subscription = Subscription::new(keyspace.clone(), listener);
        Self { keyspace, batcher, renewals, subscription, steps, driver }
    }

    /// For requests other than steps. Use it on the client's runtime only.
    pub(crate) fn pool(&self) -> &Pool {
        &self.steps.pool
    }

    pub(crate) async fn close(&self) {
        tokio::select! {
            biased;
            () = self.batcher.flushed() => {}
            () = self.keyspace.runtime.sleep(FLUSH_LIMIT) => {}
        }
        self.driver.abort();
        self.subscription.close();
        self.keyspace.close();
        self.steps.pool.close();
        self.renewals.pool.close();
    }
}

/// The outcome of a step that was given to a session's batcher.
pub(crate) async fn redeem(ticket: Ticket) -> Result<Outcome> {
    ticket.await.unwrap_or_else(|_| Err(Error::unavailable("the request could not be sent in time")))
}
