//! A granted lock, from its grant to its release. Its guards share it.

use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join};
use tokio_util::task::AbortOnDropHandle;

use super::holdings::Holdings;
use super::release::Release;
use crate::claim::life::Event;
use crate::claim::{Claim, first_lost};
use crate::route::{Grant, HeldClaims, Route};
use crate::runtime::{Moment, Runtime};
use crate::store::{HeldClaim, Store};
use crate::{Client, Error, Loss, Mode, Result, Token};

/// How long a lock is held. The durations count from when its call has been granted all of its locks.
#[derive(Clone, Copy)]
pub(super) struct HoldLimits {
    pub(super) most: Option<Duration>,
    pub(super) least: Option<Duration>,
    /// It is neither held nor waited for after this.
    pub(super) deadline: Option<Moment>,
}

pub(crate) struct Hold {
    pub(super) name: Arc<str>,
    pub(super) token: Token,
    pub(super) mode: Mode,
    /// Empty once the release has begun.
    pub(super) held: HeldClaims,
    pub(super) route: Arc<Route>,
    pub(super) since: Moment,
    pub(super) limits: HoldLimits,
    /// When the limits began to count.
    started: OnceLock<Moment>,
    /// The task that does what needs a timer, if anything does.
    timers: OnceLock<AbortOnDropHandle<()>>,
    owner: Option<Weak<Holdings<Self>>>,
    /// Set when a caller has collected its first guard.
    client: OnceLock<Client>,
}

impl Hold {
    pub(super) fn new(
        route: &Arc<Route>,
        Grant { held, token }: Grant,
        mode: Mode,
        limits: HoldLimits,
        owner: Option<Weak<Holdings<Self>>>,
    ) -> Result<Self> {
        held.iter().try_for_each(HeldClaim::begin_work)?;
        Ok(Self {
            name: held.first().ok_or_else(|| Error::invalid("a lock needs a claim"))?.claim.name.clone(),
            token,
            mode,
            held,
            route: route.clone(),
            since: route.store.runtime.now(),
            limits,
            started: OnceLock::new(),
            timers: OnceLock::new(),
            owner,
            client: OnceLock::new(),
        })
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.route.store.runtime
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.held.iter().map(|held| &held.claim)
    }

    /// In a fork of the process the lock is the parent's, so it counts as lost there.
    pub(super) fn loss(&self) -> Option<Loss> {
        if self.runtime().is_inherited() {
            return Some(Loss::Closed);
        }
        self.claims().find_map(|claim| claim.loss())
    }

    /// Starts the clocks of its limits, unless an earlier call of its owner has.
    pub(super) fn start_limits(&self) {
        if self.started.set(self.runtime().now()).is_err() {
            return;
        }
        let end = self.latest_end();
        if let Some(end) = end {
            self.cap_at(end);
        }
        let has_waited_long = self.held.first().is_some_and(|held| held.long_wait(self.since).is_some());
        if end.is_some() || has_waited_long || self.held.len() > 1 || self.warn_after().is_some() {
            self.start_timers();
        }
    }

    /// Has the lock lost and freed after `limit`, unless this is called again by then. The request's limits still bind.
    pub(super) fn limit_to(&self, limit: Duration) {
        let end = self.runtime().now() + limit;
        self.cap_at(self.latest_end().map_or(end, |latest| latest.min(end)));
        self.start_timers();
    }

    fn latest_end(&self) -> Option<Moment> {
        let max_hold = self.started.get().zip(self.limits.most).map(|(started, most)| *started + most);
        max_hold.into_iter().chain(self.limits.deadline).min()
    }

    fn cap_at(&self, end: Moment) {
        for claim in self.claims() {
            claim.step(Event::Cap(end));
        }
    }

    fn warn_after(&self) -> Option<Duration> {
        self.route.store.policy.warn_after_hold
    }

    fn amendment(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.held.first()?.amendment(self.since)
    }

    fn start_timers(&self) {
        self.timers.get_or_init(|| {
            let parts = self.held.iter().map(|held| (held.store.clone(), held.claim.clone())).collect();
            let watch = watch_hold(parts, self.name.clone(), self.route.clone(), self.warn_after());
            AbortOnDropHandle::new(
                self.runtime().spawn(join(watch, OptionFuture::from(self.amendment())).map(drop)),
            )
        });
    }

    /// Notes that a caller has a guard of it. Only from then on is it counted, and its loss reported.
    pub(super) fn collect(&self, client: &Client) {
        if self.client.set(client.clone()).is_ok() {
            self.set_reports_loss(true);
            self.route.metrics.hold_began();
        }
    }

    pub(super) fn is_collected(&self) -> bool {
        self.client.get().is_some()
    }

    /// One claim reports for all, so that a loss is counted once.
    fn set_reports_loss(&self, reports: bool) {
        if let Some(first) = self.claims().next() {
            first.reports_loss.store(reports, Relaxed);
        }
    }

    /// Why the last renewal in one of its stores failed, if it did.
    pub(super) fn renewal_error(&self) -> Option<Error> {
        self.held.iter().find_map(|held| held.store.renewal_error())
    }

    pub(super) fn error(&self, loss: Loss) -> Error {
        if let Err(inherited) = self.runtime().ensure_not_inherited() {
            return inherited.of_lock(&self.name);
        }
        let lost = self.held.iter().find(|held| held.claim.loss().is_some());
        loss_error(lost.map_or(&self.route.store, |held| &held.store), &self.name, loss)
    }

    pub(super) fn error_of(&self) -> impl FnOnce(Loss) -> Error + use<> {
        let store = self.route.store.clone();
        let name = self.name.clone();
        move |loss| loss_error(&store, &name, loss)
    }

    /// Posts the release at once. It goes on whatever becomes of the future, which only waits for the answer.
    pub(super) fn release(mut self) -> impl Future<Output = Result<()>> + Send {
        // Work is over by now, so a loss during the minimum hold is not its loss.
        let answer = match self.loss() {
            Some(loss) => {
                let error = self.error(loss);
                self.release_without_waiting();
                Err(error)
            }
            None => {
                let answer_by = self.runtime().now() + self.time_for_release();
                Ok(self.end().post_for_answer(self.runtime(), answer_by))
            }
        };
        async move {
            let Self { route, name, .. } = &self;
            if answer?.await.map_err(|error| error.in_store(&route.store.name).of_lock(name).after_work())? {
                return Ok(());
            }
            route.metrics.lost(name, Loss::Removed);
            Err(loss_error(&route.store, name, Loss::Removed))
        }
    }

    /// How long a release is waited for.
    fn time_for_release(&self) -> Duration {
        let timeout =
            self.held.iter().map(|held| held.store.policy.request_timeout).max().unwrap_or_default();
        self.before_deadline(self.minimum_left().saturating_add(timeout.saturating_mul(2)))
    }

    /// `time`, or what is left until the request's deadline if that is less.
    pub(super) fn before_deadline(&self, time: Duration) -> Duration {
        self.limits.deadline.map_or(time, |deadline| time.min(deadline - self.runtime().now()))
    }

    /// A lock that no caller has had is kept for no minimum.
    fn minimum_left(&self) -> Duration {
        let end = self.started.get().zip(self.limits.least).map(|(started, least)| *started + least);
        let left = end.filter(|_| self.is_collected()).map(|end| end - self.runtime().now());
        left.map_or(Duration::ZERO, |left| self.before_deadline(left))
    }

    /// Does the bookkeeping of the hold's end, and gives up its claims.
    fn end(&mut self) -> Release {
        let minimum = self.minimum_left();
        let not_before = (!minimum.is_zero()).then(|| self.runtime().now() + minimum);
        // No guard is left to lose.
        self.set_reports_loss(false);
        self.timers.take();
        if self.is_collected() {
            self.route.metrics.hold_ended(self.runtime().now() - self.since);
        }
        if let Some(holdings) = self.owner.as_ref().and_then(Weak::upgrade) {
            holdings.forget(&self.name);
        }
        Release { held: std::mem::take(&mut self.held), not_before }
    }

    /// Ends the hold, unless it has ended, with nobody to wait for the release.
    fn release_without_waiting(&mut self) {
        if self.runtime().is_inherited() {
            // Aborting it would wake the parent's thread.
            std::mem::forget(self.timers.take());
        } else if !self.held.is_empty() {
            self.end().post(self.runtime());
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release_without_waiting();
    }
}

fn loss_error(store: &Store, name: &Arc<str>, loss: Loss) -> Error {
    Error::lost(Some(name), loss, store.renewal_error().filter(|_| loss == Loss::Expired))
        .in_store(&store.name)
}

/// Warns of a long hold, makes the loss of one claim that of all, and frees the lock at `max_hold`.
async fn watch_hold(
    parts: Vec<(Arc<Store>, Arc<Claim>)>,
    name: Arc<str>,
    route: Arc<Route>,
    warn_after: Option<Duration>,
) {
    let warn = async {
        if let Some(threshold) = warn_after {
            route.store.runtime.sleep(threshold).await;
            route.metrics.long_hold(&name, threshold);
        }
        pending().await
    };
    let claims: Vec<_> = parts.iter().map(|(_, claim)| claim).collect();
    let loss = tokio::select! {
        biased;
        loss = first_lost(claims) => loss,
        never = warn => never,
    };
    // Every part is lost before any is freed. A part that outlived the other would be renewed for ever.
    for (_, claim) in &parts {
        claim.step(Event::Lose(loss));
    }
    if loss == Loss::MaxHold {
        for (store, claim) in &parts {
            store.free_lost(claim, claim.step(Event::Leave));
        }
    }
}
