//! A call's time in its line: it joins, waits for the answer, and leaves if it gives up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::waiter::Waiter;
use super::{Event, HeldClaim, Store, StoreCall, WaitLimit};
use crate::health::Health;
use crate::{Error, ErrorKind, Result};

impl Store {
    /// Returns a claim that is granted. Every other way out, a cancellation too, takes the claim back.
    ///
    /// Poll it on the client's thread only.
    pub(crate) fn acquire(self: &Arc<Self>, call: StoreCall) -> impl Future<Output = Result<HeldClaim>> {
        let number = self.calls.fetch_add(1, Relaxed) + 1;
        self.wait_within_limit(Arc::new(Waiter::new(call, number, self.runtime.now())))
    }

    async fn wait_within_limit(self: &Arc<Self>, waiter: Arc<Waiter>) -> Result<HeldClaim> {
        let call = &waiter.call;
        let mut leave = LeaveOnDrop { store: self, waiter: &waiter, is_in_line: true };
        let result = tokio::select! {
            biased;
            result = self.wait_for_grant(&waiter) => result.inspect_err(|error| self.note_failure(&call.name, error)),
            () = self.time_is_up(&waiter) => Err(self.timeout_error(&waiter)),
        };
        leave.is_in_line = result.is_err();
        result.map_err(|error| error.in_store(&self.name))
    }

    async fn wait_for_grant(self: &Arc<Self>, waiter: &Arc<Waiter>) -> Result<HeldClaim> {
        self.dispatcher.pass_breaker(&waiter.call.name).await?;
        loop {
            if self.namespace.pause().is_some() {
                Box::pin(self.wait_out_pause(waiter)).await?;
            }
            self.join_line(waiter)?;
            let held = HeldClaim::new(self.clone(), waiter.answered().await?, waiter.call.taker);
            // Every grant passes here, whether the store made it or the line handed it over. One that cannot be
            // trusted is dropped, and the call asks again.
            if self.namespace.may_grant(&held.claim).await? && held.claim.loss().is_none() {
                return Ok(held);
            }
        }
    }

    fn join_line(self: &Arc<Self>, waiter: &Arc<Waiter>) -> Result<()> {
        let mut state = self.state.lock();
        // Under the lock, so that `begin_close` finds every call that it has not turned away.
        self.dispatcher.ensure_open()?;
        let effects = self.step_line(&mut state, &waiter.call.name, Event::Join(waiter.clone()));
        drop(state);
        self.apply_effects(effects, Error::closed);
        Ok(())
    }

    async fn wait_out_pause(&self, waiter: &Waiter) -> Result<()> {
        if waiter.call.wait == WaitLimit::Try {
            // An operator may have ended the pause a moment ago.
            let _ = self.namespace.refresh().await;
            return self.namespace.pause().map_or(Ok(()), Err);
        }
        self.count_as_waiting(waiter)?;
        self.dispatcher.until_closing(self.namespace.pause_ended()).await.ok_or_else(Error::closed)
    }

    /// Counts a call that has to wait for its lock, once. It fails if `max_waiters` others do.
    pub(super) fn count_as_waiting(&self, waiter: &Waiter) -> Result<()> {
        let mut progress = waiter.progress.lock();
        if progress.is_waiting || progress.has_ended {
            return Ok(());
        }
        let most = self.policy.max_waiters.unwrap_or(usize::MAX);
        if self.waiting.fetch_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1)).is_err() {
            let message = format_args!("{most} calls are waiting already, which is its max_waiters");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        progress.is_waiting = true;
        drop(progress);
        let StoreCall { name, taker, metrics, .. } = &waiter.call;
        metrics.waiters_changed(1.0);
        // It is removed, so that each guard is warned of once.
        if self.state.lock().takers.remove(taker) {
            metrics.waits_for_itself(name);
        }
        Ok(())
    }

    async fn time_is_up(&self, waiter: &Waiter) {
        if waiter.call.wait != WaitLimit::Try {
            return self.runtime.sleep_until(waiter.call.wait.deadline()).await;
        }
        // A try's time does not run while it stands behind others that the store is answering.
        let counts_from = || {
            let answered = self.dispatcher.partition(&waiter.call.name).health(Health::answered_at);
            let last_progress = answered.max(waiter.arrived);
            waiter.progress.lock().first_sent.map_or(last_progress, |sent| sent.min(last_progress))
        };
        loop {
            let from = counts_from();
            self.runtime.sleep_until(Some(from + self.policy.request_timeout)).await;
            if counts_from() <= from {
                return;
            }
        }
    }
}

/// Ends a call, however that comes about.
struct LeaveOnDrop<'a> {
    store: &'a Arc<Store>,
    waiter: &'a Waiter,
    is_in_line: bool,
}

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        let Self { store, waiter, is_in_line } = self;
        let (untaken_grant, was_waiting) = waiter.end();
        if *is_in_line {
            store.handle_event(&waiter.call.name, Event::GaveUp(waiter.number));
        }
        if let Some(claim) = untaken_grant {
            store.release_in_background(&claim);
        }
        if was_waiting {
            store.waiting.fetch_sub(1, Relaxed);
            waiter.call.metrics.waiters_changed(-1.0);
        }
    }
}
