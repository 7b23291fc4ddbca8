//! The end of a client's use of a store.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Event, Store};
use crate::backend::Remains;
use crate::claim::life::{self, Stage};
use crate::runtime::Moment;
use crate::{Error, Loss, Result};

/// How long guards that have outlasted the grace get to end, once they have been told that they are lost.
const TIME_TO_STOP: Duration = Duration::from_millis(200);

/// What the backend gets to disconnect, when the releases have used up the time.
const TIME_TO_DISCONNECT: Duration = Duration::from_millis(200);

impl Store {
    /// Turns waiters and new calls away.
    pub(crate) fn begin_close(self: &Arc<Self>) {
        self.dispatcher.closing.cancel();
        let mut names: Vec<_> = self.state.lock().lines.keys().cloned().collect();
        names.sort_unstable();
        for name in &names {
            self.handle_event(name, Event::Close);
        }
    }

    /// Ends what [`begin_close`](Self::begin_close) began. `grace` is cancelled when that period is over.
    pub(crate) async fn close(self: Arc<Self>, grace: CancellationToken) -> Result<()> {
        let backend = self.dispatcher.backend()?;
        grace.run_until_cancelled(self.held.wait()).await;
        let remains = self.end_guards().await;
        let deadline = self.finish_releases(&grace).await;
        self.runtime.within(deadline - self.runtime.now(), self.namespace.record_losses()).await;

        self.dispatcher.close();
        let mut unanswered = 0;
        for claim in self.claims() {
            let life = claim.life();
            if matches!(life.stage(), Stage::Leaving { .. }) && life.lease().is_some() {
                unanswered += 1;
            }
            claim.step(life::Event::Close);
        }
        self.alarm.notify_one();
        self.runtime
            .within((deadline - self.runtime.now()).max(TIME_TO_DISCONNECT), backend.close(remains))
            .await;
        if unanswered == 0 {
            return Ok(());
        }
        let message =
            format_args!("{unanswered} of its releases went unanswered; those locks expire by themselves");
        Err(Error::unavailable(message).in_store(&self.name).after_work())
    }

    /// Tells the guards that are left that they are lost. One whose work stops at that, as under `run`, is released.
    /// The others are left to expire, since work may still run under them.
    async fn end_guards(&self) -> Remains {
        let held = || self.claims().into_iter().filter(|claim| claim.life().may_have_work());
        for claim in held() {
            claim.step(life::Event::Lose(Loss::Closed));
        }
        self.runtime.within(TIME_TO_STOP, self.held.wait()).await;
        let mut remains = Remains::Free;
        for claim in held() {
            claim.step(life::Event::Close);
            remains = Remains::LeaveToExpire;
        }
        remains
    }

    /// Releases get one `request_timeout`, and more out of the grace for as long as the store answers them. Returns
    /// when the last of those timeouts ends.
    async fn finish_releases(&self, grace: &CancellationToken) -> Moment {
        loop {
            let pending = self.leaving.len();
            let deadline = self.runtime.now() + self.policy.request_timeout;
            self.runtime.within(self.policy.request_timeout, self.releases_ended()).await;
            let makes_progress = (1..pending).contains(&self.leaving.len());
            if grace.is_cancelled() || !makes_progress {
                return deadline;
            }
        }
    }

    pub(crate) async fn releases_ended(&self) {
        self.leaving.wait().await;
    }
}
