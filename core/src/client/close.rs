//! The end of a client's use of a store.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Phase, Store};
use crate::backend::Remains;
use crate::claim::life::{self, Stage};
use crate::line::Event;
use crate::{Error, Result};

/// What the backend gets to say goodbye, when the releases have used up the time.
const FAREWELL: Duration = Duration::from_millis(250);

impl Store {
    /// Turns waiters and new calls away.
    pub(crate) fn begin_close(self: &Arc<Self>) {
        let mut names: Vec<_> = {
            let mut state = self.state.lock();
            state.phase = state.phase.max(Phase::Closing);
            state.lines.keys().cloned().collect()
        };
        names.sort_unstable();
        names.iter().for_each(|name| self.tell(name, Event::Close));
    }

    /// Ends what [`begin_close`](Self::begin_close) began. `grace` is cancelled when that period is over.
    pub(crate) async fn close(self: Arc<Self>, grace: CancellationToken) -> Result<()> {
        grace.run_until_cancelled(self.guards.wait()).await;
        let mut remains = Remains::Free;
        for claim in self.claims().iter().filter(|claim| claim.life().stage() == Stage::Held) {
            claim.step(life::Event::Close);
            remains = Remains::LeaveToExpire;
        }

        // Releases get one `request_timeout`, and more out of the grace for as long as the store answers them.
        let deadline = loop {
            let (pending, deadline) =
                (self.departures.len(), self.runtime.now() + self.policy.request_timeout);
            self.runtime.within(self.policy.request_timeout, self.releases_ended()).await;
            if grace.is_cancelled() || !(1..pending).contains(&self.departures.len()) {
                break deadline;
            }
        };

        self.state.lock().phase = Phase::Closed;
        let claims = self.claims();
        let is_owed =
            |life: life::Life| matches!(life.stage(), Stage::Leaving { .. }) && life.lease().is_some();
        let owed = claims.iter().filter(|claim| is_owed(claim.life())).count();
        claims.iter().for_each(|claim| _ = claim.step(life::Event::Close));
        self.alarm.notify_one();
        self.runtime.within((deadline - self.runtime.now()).max(FAREWELL), self.backend.close(remains)).await;
        if owed == 0 {
            return Ok(());
        }
        let message =
            format_args!("{owed} of its releases went unanswered; those locks expire by themselves");
        Err(Error::unavailable(message).in_store(&self.name).after_work())
    }

    pub(crate) fn is_releasing(&self) -> bool {
        !self.departures.is_empty() && self.state.lock().phase != Phase::Closed
    }

    pub(crate) async fn releases_ended(&self) {
        self.departures.wait().await;
    }
}

impl Drop for Store {
    /// Every guard keeps its store alive, so no work runs under what is left.
    fn drop(&mut self) {
        self.alarm.notify_one();
        if self.state.get_mut().phase != Phase::Closed {
            let (backend, engine, limit) =
                (self.backend.clone(), self.engine.clone(), self.policy.request_timeout);
            self.runtime
                .spawn(async move { engine.runtime.within(limit, backend.close(Remains::Free)).await });
        }
    }
}
