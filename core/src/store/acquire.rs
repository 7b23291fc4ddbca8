//! One call's way to a grant in one store: line up, place a claim, and wait for its turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::Either;

use super::call::Retries;
use super::gate::Pass;
use super::place::Placed;
use super::{Stake, Store};
use crate::backend::{Claim, Limit, Moment};
use crate::ledger::Role;
use crate::route::Route;
use crate::{Error, ErrorKind, Result, Token};

/// How many claims of one call may already be lost when the store's answer arrives.
const STILLBORN: u32 = 3;

/// How long a call waits for a busy lock.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    None,
    Until(Moment),
    Endless,
}

impl Patience {
    pub(crate) fn waits(self) -> bool {
        !matches!(self, Self::None)
    }

    pub(crate) fn deadline(self) -> Option<Moment> {
        if let Self::Until(deadline) = self { Some(deadline) } else { None }
    }
}

/// What a call wants of a store.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a> {
    pub(crate) name: &'a Arc<str>,
    pub(crate) route: &'a Route,
    pub(crate) role: Role<'a>,
    pub(crate) limit: Limit,
    pub(crate) patience: Patience,
    pub(crate) label: Option<&'a str>,
}

impl Store {
    /// Returns a granted claim. Every way out but that, a cancellation too, takes the claim back.
    pub(crate) async fn acquire(self: &Arc<Self>, ask: Ask<'_>) -> Result<(Stake, Token)> {
        let closing = self.closing.notified();
        self.registry.lock().ensure_open()?;
        let pass = self.gates.enter(ask.name);
        let placed_before = pass.placed();
        let mut call = Call { store: self, ask, pass: &pass, contended: false, waiting: false };
        let result = tokio::select! {
            biased;
            result = call.run() => result,
            () = closing => Err(super::registry::closed()),
            () = self.runtime.reach(ask.patience.deadline()) => {
                let confirmed = call.contended || pass.is_crowded() || pass.placed() > placed_before;
                Err(match self.doubt() {
                    None if confirmed => busy(ask.name),
                    None => Error::unavailable("no answer within the wait limit"),
                    Some(cause) => cause,
                })
            }
        };
        if result.as_ref().is_err_and(Error::is_unavailable) {
            self.call_failed();
        }
        result.map_err(|error| error.in_store(&self.name))
    }

    /// Resolves when the backend has news of the claim, or the claim is lost.
    async fn wait(self: &Arc<Self>, claim: &Arc<Claim>) -> Result<()> {
        let wait = if self.schedule.on_caller {
            Either::Left(self.backend.wait(claim))
        } else {
            let (backend, claim) = (self.backend.clone(), claim.clone());
            Either::Right(self.spawn(async move { backend.wait(&claim).await }))
        };
        tokio::select! {
            biased;
            result = wait => result,
            _ = claim.lost() => Ok(()),
        }
    }
}

fn busy(name: &str) -> Error {
    Error::new(ErrorKind::Busy, format_args!("lock {name:?} is busy"))
}

struct Call<'a> {
    store: &'a Arc<Store>,
    ask: Ask<'a>,
    pass: &'a Pass,
    /// The store has told this call, or one ahead of it, to wait.
    contended: bool,
    /// It is counted among the store's waiters.
    waiting: bool,
}

impl Call<'_> {
    async fn run(&mut self) -> Result<(Stake, Token)> {
        if self.store.breaker_is_open() {
            self.store.pass_breaker().await?;
        }
        let mut stillborn = 0;
        while stillborn < STILLBORN {
            let (stake, token, waited) =
                if self.ask.patience.waits() { self.queue().await? } else { self.try_once().await? };
            // A claim that was lost while it waited goes to the back of the queue, as a new one.
            if !stake.claim.valid_for().is_zero() {
                return Ok((stake, token));
            }
            stillborn += u32::from(!waited);
        }
        Err(Error::unavailable("its grants expire before they arrive; the ttl is too short for its latency"))
    }

    async fn try_once(&mut self) -> Result<(Stake, Token, bool)> {
        let (store, pass, name) = (self.store, self.pass, self.ask.name);
        let joined = store.runtime.now();
        // The turn is only passed through: a try keeps its place among calls, but holds up none.
        tokio::select! {
            biased;
            () = pass.crowded() => return Err(store.doubt().unwrap_or_else(|| busy(name))),
            _ = pass.turn.lock() => {}
        }
        // A lock that this client has just dropped is free.
        pass.earlier_exits().await;
        pass.failure_since(joined).map_or(Ok(()), Err)?;
        match store.place(&self.ask, pass, &mut Retries::new(store, false)).await? {
            Placed::Granted(stake, token) => Ok((stake, token, false)),
            Placed::Queued(stake, _) => {
                let _ = stake.release().await;
                Err(busy(name))
            }
            Placed::Busy(_) => Err(busy(name)),
        }
    }

    /// Returns a claim that is granted or lost, and whether it had to wait.
    async fn queue(&mut self) -> Result<(Stake, Token, bool)> {
        let (store, pass) = (self.store, self.pass);
        let joined = store.runtime.now();
        let turn = match pass.turn.try_lock() {
            Ok(turn) => turn,
            Err(_) => {
                self.begin_waiting()?;
                pass.turn.lock().await
            }
        };
        let slot = match pass.window.try_acquire() {
            Ok(slot) => slot,
            Err(_) => {
                self.begin_waiting()?;
                self.contended = true;
                pass.window.acquire().await.map_err(Error::unavailable)?
            }
        };
        pass.failure_since(joined).map_or(Ok(()), Err)?;

        let mut queued = None;
        let (stake, token) = loop {
            let mut retries = Retries::new(store, self.contended || pass.is_crowded());
            let placed = store.place(&self.ask, pass, &mut retries).await.inspect_err(|error| {
                if error.is_unavailable() {
                    pass.note_failure(retries.attempt_began, error);
                }
            })?;
            pass.note_placed();
            if let Placed::Granted(stake, token) = placed {
                return Ok((stake, token, false));
            }
            self.begin_waiting()?;
            self.contended = true;
            queued.get_or_insert_with(|| pass.note_queued());
            match placed {
                Placed::Granted(stake, token) | Placed::Queued(stake, token) => break (stake, token),
                // The store has no queue. Keeping the turn makes one here, and spares it a herd.
                Placed::Busy(claim) => {
                    if store.wait(&claim).await.is_err() {
                        store.runtime.sleep(store.short_pause()).await;
                    }
                }
            }
        };
        drop(turn);

        // An outage ends the wait only by outlasting the claim's lease.
        while let Err(error) = store.wait(&stake.claim).await {
            if !error.is_unavailable() {
                return Err(error);
            }
            store.renew_soon();
            store.runtime.sleep(store.short_pause()).await;
        }
        if self.ask.limit == Limit::EXCLUSIVE {
            pass.park(slot);
        }
        Ok((stake, token, true))
    }

    fn begin_waiting(&mut self) -> Result<()> {
        if self.waiting {
            return Ok(());
        }
        let cap = self.store.policy.max_waiters.unwrap_or(usize::MAX);
        if self
            .store
            .waiters
            .fetch_update(Relaxed, Relaxed, |count| (count < cap).then(|| count + 1))
            .is_err()
        {
            let message = format_args!("{cap} calls are waiting already, which is its max_waiters");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        self.waiting = true;
        self.ask.route.metrics.waiters_changed(1.0);
        Ok(())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.waiting {
            self.store.waiters.fetch_sub(1, Relaxed);
            self.ask.route.metrics.waiters_changed(-1.0);
        }
    }
}
