//! Exclusive locks on a majority of independent primaries.

mod inspect;
mod quorum;
mod record;
mod renew;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId, Placement, Record, Runtime};

use self::quorum::Votes;
use self::wait::Bells;
use crate::batch::Window;
use crate::connection::Keyspace;
use crate::error::closed;
use crate::layout::Layout;
use crate::script;
use crate::session::{Session, redeem};
use crate::step::{Answer, Outcome, Step, Verb};

/// How often clients that have split the nodes between them try again, before the lock counts as busy.
const SPLIT_RETRIES: usize = 4;

#[derive(Debug)]
pub(crate) struct Redlock {
    nodes: Vec<Arc<Session>>,
    bells: Arc<Bells>,
    layout: Arc<Layout>,
    runtime: Runtime,
    ttl: Duration,
}

fn is_present(outcome: &Outcome) -> bool {
    matches!(outcome.answer, Answer::Present(_))
}

fn is_stale(outcome: &Outcome) -> bool {
    outcome.answer == Answer::Stale
}

/// Random pauses that part clients which keep meeting.
fn pauses(count: usize) -> impl Iterator<Item = Duration> + Send {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(4));
    backoff.with_max_delay(Duration::from_millis(200)).with_max_times(count).with_jitter().build()
}

impl Redlock {
    pub(crate) fn new(nodes: Vec<Keyspace>, layout: Arc<Layout>, runtime: Runtime, ttl: Duration) -> Self {
        let bells = Arc::new(Bells::default());
        // A node that lags must not apply a release before the acquire that it undoes.
        let session = |node| Arc::new(Session::new(node, &script::REDLOCK, Window::ORDERED, bells.clone()));
        Self { nodes: nodes.into_iter().map(session).collect(), bells, layout, runtime, ttl }
    }

    pub(crate) async fn acquire(&self, claim: &Arc<Claim>, record: &Record) -> Result<Placement> {
        let (name, id, version) = (claim.name(), claim.id(), record.version);
        let mut pauses = pauses(SPLIT_RETRIES);
        loop {
            let mut votes =
                self.step(name, id, Verb::Try { claim: claim.clone(), version }).majority().await?;
            votes.linger(&self.runtime, |votes| votes.settled(is_present)).await;
            let sequences = votes.answers.iter().filter_map(|outcome| match outcome.answer {
                Answer::Present(sequence) => Some(sequence),
                _ => None,
            });
            if let Some(highest) = sequences.max().filter(|_| votes.carry(is_present)) {
                return self.fence(claim, version, highest).await;
            }

            let undone = self.step(name, id, Verb::Undo);
            if votes.count(is_present) > 0 {
                undone.majority().await?;
            }
            if votes.count(is_stale) > 0 && !self.repair_record(version).await? {
                return Ok(Placement::Stale);
            }
            let is_held = votes.answers.iter().any(|one| {
                matches!(one.answer, Answer::Blocked { .. })
                    && votes.carry(|other| other.answer == one.answer)
            });
            match pauses.next() {
                Some(pause) if !is_held => self.runtime.sleep(pause).await,
                _ => return Ok(Placement::Busy),
            }
        }
    }

    /// Writes the token back before it is handed out. Any later grant needs one of these nodes, and so gets a
    /// higher sequence whatever the clocks say.
    async fn fence(&self, claim: &Claim, version: u64, sequence: u64) -> Result<Placement> {
        let mut repaired = false;
        loop {
            let sent = self.runtime.now();
            let mut votes = self.step(claim.name(), claim.id(), Verb::Fence { version, sequence });
            votes
                .until(|votes| {
                    votes.settled(is_present)
                        || !repaired && votes.carry(|_| true) && votes.count(is_stale) > 0
                })
                .await;
            if votes.carry(is_present) {
                claim.confirm(sent, self.ttl);
                return Ok(Placement::Granted(sequence));
            }
            if votes.count(is_stale) == 0 {
                return Err(votes.failure());
            }
            if repaired || !self.repair_record(version).await? {
                return Ok(Placement::Stale);
            }
            repaired = true;
        }
    }

    pub(crate) async fn release(&self, claim: &Claim) -> Result<bool> {
        let votes = self.step(claim.name(), claim.id(), Verb::Release).majority().await?;
        Ok(!votes.veto(|outcome| outcome.answer == Answer::Absent && !outcome.repeated))
    }

    pub(crate) async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        let mut votes = self.step(name, id, Verb::Release).majority().await?;
        votes.linger(&self.runtime, |_| false).await;
        Ok(votes.count(is_present) > 0)
    }

    pub(crate) async fn close(&self) {
        join_all(self.nodes.iter().map(|node| node.close()).collect::<Vec<_>>()).await;
    }

    /// Sends a step to every node, whether or not the answers are awaited.
    fn step(&self, name: &str, id: ClaimId, verb: Verb) -> Votes<Outcome> {
        let step = Step::new(&self.layout, name, id, verb);
        Votes::new(self.nodes.iter().map(|node| {
            let (ticket, keyspace) = (node.batcher.submit(0, step.clone()), node.keyspace.clone());
            async move { keyspace.runtime.timeout(keyspace.request_timeout, redeem(ticket)).await }.boxed()
        }))
    }

    /// Asks every node in a task of its own, so that a slow node is served, or found silent, after the decision.
    fn ask<T, F>(&self, request: impl Fn(Arc<Session>) -> F) -> Votes<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let ask = |node: &Arc<Session>| self.runtime.spawn(request(node.clone()));
        Votes::new(
            self.nodes.iter().map(|node| ask(node).map(|joined| joined.map_err(|_| closed())?).boxed()),
        )
    }
}
