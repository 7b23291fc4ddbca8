//! A call's time in its line: it joins, waits for the answer, and leaves if it gives up.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::task::coop::cooperative;

use super::caller::Caller;
use super::turn::overloaded;
use super::{Ask, Patience, Stake, Store, busy, closed};
use crate::line::Event;
use crate::{Error, ErrorKind, Result};

impl Store {
    /// Returns a claim that is granted. Every way out but that, a cancellation too, takes the claim back.
    pub(crate) async fn acquire(self: &Arc<Self>, ask: Ask) -> Result<Stake> {
        let caller = Arc::new(Caller::new(ask, self.calls.fetch_add(1, Relaxed) + 1, self.runtime.now()));
        let mut visit = Visit { store: self, caller: &caller, in_line: false, waiting: false };
        let result = tokio::select! {
            biased;
            result = visit.run() => result.inspect_err(|error| {
                if error.is_unavailable() {
                    self.call_failed(&caller.ask.name);
                }
            }),
            () = self.time_is_up(&caller) => Err(visit.verdict()),
        };
        result.map_err(|error| error.in_store(&self.name))
    }

    async fn time_is_up(&self, caller: &Caller) {
        if caller.ask.patience != Patience::None {
            return self.runtime.reach(caller.ask.patience.deadline()).await;
        }
        // A try's time does not run while it stands behind others that the store is answering.
        let mut counted = None;
        loop {
            let answered = self.partition(&caller.ask.name).answered().max(caller.began);
            let from = caller.admitted.lock().map_or(answered, |admitted| admitted.min(answered));
            if counted.replace(from) >= Some(from) {
                return;
            }
            self.runtime.reach(Some(from + self.policy.request_timeout)).await;
        }
    }
}

struct Visit<'a> {
    store: &'a Arc<Store>,
    caller: &'a Arc<Caller>,
    in_line: bool,
    /// It is counted among the store's waiters.
    waiting: bool,
}

impl Visit<'_> {
    async fn run(&mut self) -> Result<Stake> {
        let (store, caller) = (self.store, self.caller);
        store.pass_breaker(&caller.ask.name).await?;
        loop {
            self.join()?;
            let stake = loop {
                // A loop of calls that are answered at once must still let the thread's other tasks run.
                match cooperative(poll_fn(|context| self.poll(context))).await {
                    Some(answer) => break answer,
                    None => self.begin_waiting()?,
                }
            };
            self.in_line = false;
            // A claim that was lost before this task saw its grant is replaced by a new one.
            if !stake.as_ref().is_ok_and(|stake| stake.claim.loss().is_some()) {
                return stake;
            }
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Stake>>> {
        self.caller.read(self.waiting, context.waker())
    }

    fn join(&mut self) -> Result<()> {
        let (store, caller) = (self.store, self.caller);
        let mut state = store.state.lock();
        state.ensure_open()?;
        let effects = state.step(store, &caller.ask.name, Event::Join(caller.clone()));
        drop(state);
        self.in_line = true;
        store.perform(effects, closed);
        Ok(())
    }

    fn begin_waiting(&mut self) -> Result<()> {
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
        drop(self.caller.ask.pass.upgrade().and_then(|pass| pass.turn.lock().take()));
        self.caller.ask.metrics.waiters_changed(1.0);
        Ok(())
    }

    /// Why the time was not enough. Only a store that is silent or failing counts towards the breaker.
    fn verdict(&self) -> Error {
        let (store, Caller { ask, began, .. }) = (self.store, &**self.caller);
        let partition = store.partition(&ask.name);
        let answers = partition.answered() > *began;
        let state = store.state.lock();
        let line = state.lines.get(&ask.name);
        let was_held = line.is_some_and(|line| line.was_held_since(*began));
        let was_backed_up = answers && line.is_some_and(|line| line.was_backed_up_since(*began))
            || state.backlogs[partition.index].was_full_since(*began);
        drop(state);
        let error = match partition.doubt() {
            Some(cause) => cause,
            None if was_held => return busy(&ask.name),
            None if was_backed_up || ask.was_admitted_late() => return overloaded(),
            None if ask.patience == Patience::None => {
                Error::unavailable(format_args!("no answer within {:?}", store.policy.request_timeout))
            }
            None => Error::unavailable("no answer within the wait limit"),
        };
        if !answers {
            store.call_failed(&ask.name);
        }
        error
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.caller.end();
        if self.in_line {
            self.store.tell(&self.caller.ask.name, Event::Leave(self.caller.number));
        }
        if self.waiting {
            self.store.waiters.fetch_sub(1, Relaxed);
            self.caller.ask.metrics.waiters_changed(-1.0);
        }
    }
}
