//! The end of a client's use of a store.

use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::registry::Phase;
use crate::backend::Remains;
use crate::{Error, Loss, Result};

/// What the backend gets to say goodbye, when the releases have used up the time.
const FAREWELL: Duration = Duration::from_millis(250);

impl Store {
    /// Turns waiters and new calls away.
    pub(crate) fn begin_close(&self) {
        let mut registry = self.registry.lock();
        registry.phase = registry.phase.max(Phase::Closing);
        drop(registry);
        self.closing.notify_waiters();
    }

    /// Ends what [`begin_close`](Self::begin_close) began. Runs on the client's runtime.
    pub(crate) async fn close(self: Arc<Self>, grace: Duration) -> Result<()> {
        self.within(grace, self.until(|registry| registry.held == 0)).await;

        // Work may still run under these. Out of the registry, they are neither renewed nor released.
        let mut outlasting = Vec::new();
        {
            let mut registry = self.registry.lock();
            registry.held = 0;
            outlasting.extend(registry.live.extract_if(|_, registered| registered.held));
        }
        outlasting.iter().for_each(|(_, registered)| registered.claim.lose(Loss::Closed));
        let remains = if outlasting.is_empty() { Remains::Free } else { Remains::LeaveToExpire };

        let deadline = self.runtime.now() + self.policy.request_timeout;
        let emptied = self.until(|registry| registry.live.is_empty() && registry.departing == 0);
        self.within(self.policy.request_timeout, emptied).await;
        let (waiting, owed) = {
            let mut registry = self.registry.lock();
            registry.phase = Phase::Closed;
            (std::mem::take(&mut registry.live), registry.owed)
        };
        waiting.values().for_each(|registered| registered.claim.lose(Loss::Closed));
        self.alarm.notify_one();
        self.within((deadline - self.runtime.now()).max(FAREWELL), self.backend.close(remains)).await;
        if owed == 0 {
            return Ok(());
        }
        let message =
            format_args!("{owed} of its releases went unanswered; those locks expire by themselves");
        Err(Error::unavailable(message).in_store(&self.name))
    }

    pub(crate) fn is_releasing(&self) -> bool {
        let registry = self.registry.lock();
        registry.departing > 0 && registry.phase != Phase::Closed
    }

    pub(crate) async fn releases_ended(&self) {
        self.until(|registry| registry.departing == 0).await;
    }

    pub(crate) async fn within(&self, limit: Duration, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = work => {}
            () = self.runtime.sleep(limit) => {}
        }
    }
}

impl Drop for Store {
    /// Every guard keeps its store alive, so no work runs under what is left.
    fn drop(&mut self) {
        self.alarm.notify_one();
        if self.registry.get_mut().phase != Phase::Closed {
            let (backend, engine) = (self.backend.clone(), self.engine.clone());
            let limit = self.policy.request_timeout;
            self.runtime.spawn(async move {
                tokio::select! {
                    () = backend.close(Remains::Free) => {}
                    () = engine.runtime.sleep(limit) => {}
                }
            });
        }
    }
}
