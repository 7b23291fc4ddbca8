//! Counts the nodes' answers to one question, and no longer than it takes to decide.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leasehold_core::backend::Runtime;
use leasehold_core::{Error, ErrorKind, Result};
use tokio::task::JoinHandle;

use crate::error::closed;

/// How long a majority that disagrees waits for the other nodes.
const LINGER: Duration = Duration::from_millis(50);

pub(super) struct Votes<T> {
    /// In the order of their arrival.
    pub(super) answers: Vec<T>,
    errors: Vec<Error>,
    pending: FuturesUnordered<JoinHandle<Result<T>>>,
    nodes: usize,
}

impl<T> Votes<T> {
    /// Takes a request for each configured node. Each bounds its own time, and goes on if it is dropped here.
    pub(super) fn new(requests: impl Iterator<Item = JoinHandle<Result<T>>>) -> Self {
        let pending: FuturesUnordered<_> = requests.collect();
        Self { answers: Vec::new(), errors: Vec::new(), nodes: pending.len(), pending }
    }

    pub(super) fn quorum(&self) -> usize {
        self.nodes / 2 + 1
    }

    /// How many nodes have not answered, whether or not they still can.
    pub(super) fn unheard(&self) -> usize {
        self.nodes - self.answers.len()
    }

    pub(super) fn count(&self, matches: impl Fn(&T) -> bool) -> usize {
        self.answers.iter().filter(|answer| matches(answer)).count()
    }

    /// Whether a majority has given such an answer.
    pub(super) fn carry(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.count(matches) >= self.quorum()
    }

    /// Whether so many nodes have given such an answer that the others are no majority.
    pub(super) fn veto(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.nodes - self.count(matches) < self.quorum()
    }

    /// Whether a majority has given such an answer, or no longer can.
    pub(super) fn settled(&self, matches: impl Fn(&T) -> bool) -> bool {
        let count = self.count(matches);
        count >= self.quorum() || count + self.pending.len() < self.quorum()
    }

    /// Takes answers until `enough`, or until none is left to come.
    pub(super) async fn until(&mut self, enough: impl Fn(&Self) -> bool) {
        while !enough(self) {
            match self.pending.next().await.map(|joined| joined.map_err(|_| closed())?) {
                Some(Ok(answer)) => self.answers.push(answer),
                Some(Err(error)) => self.errors.push(error),
                None => return,
            }
        }
    }

    /// Takes answers until a majority has answered at all.
    pub(super) async fn majority(mut self) -> Result<Self> {
        self.until(|votes| votes.settled(|_| true)).await;
        if self.carry(|_| true) { Ok(self) } else { Err(self.failure()) }
    }

    /// Like [`until`](Self::until), but a silent node costs only a moment.
    pub(super) async fn linger(&mut self, runtime: &Runtime, enough: impl Fn(&Self) -> bool) {
        self.linger_for(LINGER, runtime, enough).await;
    }

    pub(super) async fn linger_for(
        &mut self,
        limit: Duration,
        runtime: &Runtime,
        enough: impl Fn(&Self) -> bool,
    ) {
        tokio::select! {
            biased;
            () = self.until(enough) => {}
            () = async { runtime.sleep(limit).await } => {}
        }
    }

    /// Why no majority agreed. A refusal is the cause only if the other nodes could not have made up for it.
    pub(super) fn failure(&self) -> Error {
        let refusals: Vec<_> =
            self.errors.iter().filter(|error| error.kind() != ErrorKind::Unavailable).collect();
        if let Some(refusal) = refusals.first().filter(|_| self.nodes - refusals.len() < self.quorum()) {
            return (*refusal).clone();
        }
        let causes: String = self.errors.iter().map(|error| format!("; {error}")).collect();
        let message = format!("no {} of the {} Redlock nodes agreed{causes}", self.quorum(), self.nodes);
        if self.errors.iter().any(Error::is_server_full) {
            Error::server_full(message)
        } else {
            Error::unavailable(message)
        }
    }

    pub(super) fn errors(&self) -> &[Error] {
        &self.errors
    }
}
