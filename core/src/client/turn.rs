//! Turns in a store's [backlogs](super::backlog): who waits for one, and how it is passed on.
//!
//! Each partition has two. One is for requests. The other admits the calls that need several requests within a wait
//! limit: if all of a flood began at once, each would get its first claim, and none its last.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::backlog::{Request, Topic, Turn, Unsent};
use super::caller::Caller;
use super::{State, Store};
use crate::claim::Claim;
use crate::runtime::Moment;
use crate::{Error, ErrorKind, Result};

/// What a [`Turn`] is.
struct Passer {
    store: Arc<Store>,
    backlog: usize,
    since: Moment,
}

impl Drop for Passer {
    fn drop(&mut self) {
        let Self { store, backlog, since } = self;
        let is_a_calls = *backlog >= store.partitions.len();
        store.pass_turn(*backlog, is_a_calls.then(|| store.runtime.now() - *since));
    }
}

impl State {
    /// Returns whether the claim may be sent at once.
    pub(super) fn line_up(&mut self, store: &Store, caller: &Arc<Caller>, claim: &Arc<Claim>) -> bool {
        let (request, ask) = (Request::Claim(caller.clone(), claim.clone()), &caller.ask);
        let span = ask.patience.deadline().map(|deadline| (caller.began, deadline));
        let unsent = Unsent { request, began: ask.began, span, steps: ask.steps };
        self.backlogs[store.partition(claim.name()).index].join(unsent, store.runtime.now()).is_some()
    }
}

impl Store {
    /// Waits for a request's turn. Poll it on the client's runtime, as a task that stops would keep the turn.
    pub(super) fn turn(self: &Arc<Self>, topic: Topic<'_>) -> impl Future<Output = Result<Turn>> + use<> {
        let (store, now) = (self.clone(), self.runtime.now());
        let (partition, began) = match topic {
            Topic::Store => (0, now),
            Topic::Name(name) => (self.partition(name).index, now),
            Topic::Held(name) => (self.partition(name).index, Moment::START),
        };
        async move {
            let turn = store.backstopped(store.await_turn(partition, began, None)).await;
            turn.map_err(|_| store.partitions[partition].doubt().unwrap_or_else(overloaded))
        }
    }

    /// Waits for the turn of a call that needs several requests. Such turns are held by the application's tasks, which
    /// may be blocked. So it goes on without one if none is being passed on, or after a `request_timeout`.
    pub(crate) async fn admit(self: &Arc<Self>, name: &str, deadline: Moment) -> Result<Option<Turn>> {
        let (partition, now) = (self.partition(name), self.runtime.now());
        let backlog = self.partitions.len() + partition.index;
        if self.state.lock().backlogs[backlog].has_stalled(now) {
            return Ok(None);
        }
        let turn = self.await_turn(backlog, now, Some(deadline));
        tokio::select! {
            biased;
            turn = turn => turn.map(Some),
            () = self.runtime.reach(Some(deadline)) => {
                Err(partition.doubt().unwrap_or_else(overloaded).in_store(&self.name))
            }
            () = async { self.runtime.sleep(self.policy.request_timeout).await } => Ok(None),
        }
    }

    async fn await_turn(
        self: &Arc<Self>,
        backlog: usize,
        began: Moment,
        deadline: Option<Moment>,
    ) -> Result<Turn> {
        let ((task, turn), span) = (oneshot::channel(), deadline.map(|deadline| (began, deadline)));
        let unsent = Unsent { request: Request::Other(task), began, span, steps: 1 };
        if self.state.lock().backlogs[backlog].join(unsent, self.runtime.now()).is_some() {
            return Ok(self.passer(backlog));
        }
        turn.await.map_err(Error::unavailable)
    }

    fn passer(self: &Arc<Self>, backlog: usize) -> Turn {
        Box::new(Passer { store: self.clone(), backlog, since: self.runtime.now() })
    }

    pub(super) fn pass_turn(self: &Arc<Self>, backlog: usize, took: Option<Duration>) {
        let next = self.state.lock().backlogs[backlog].pass(took, self.runtime.now());
        match next {
            Some(Request::Claim(caller, claim)) => drop(self.runtime.spawn(self.errand(caller, claim))),
            Some(Request::Other(task)) => drop(task.send(self.passer(backlog))),
            None => {}
        }
    }
}

pub(crate) fn overloaded() -> Error {
    Error::new(
        ErrorKind::Overloaded,
        "the call's time was up before its turn among this client's other calls",
    )
}
