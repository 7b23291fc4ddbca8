//! Locks as queues of claims on one keyspace: a primary, one that sentinels name, or a cluster.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId, Placement, Record};

use crate::batch::Window;
use crate::connection::Keyspace;
use crate::error::{closed, slot_is_moving};
use crate::lanes::Lanes;
use crate::ledger::Ledger;
use crate::session::Session;
use crate::step::{Answer, Outcome, Step, Verb};
use crate::{record, script};

/// How often a step is tried while its cluster slot moves.
const MOVE_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) session: Arc<Session>,
    pub(crate) ledger: Arc<Ledger>,
    lanes: Lanes,
}

impl Queues {
    pub(crate) fn new(keyspace: Keyspace) -> Self {
        let ledger = Arc::new(Ledger::new(keyspace.ttl));
        let session = Arc::new(Session::new(keyspace, &script::QUEUE, Window::PIPELINED, ledger.clone()));
        Self { lanes: Lanes::new(session.clone()), session, ledger }
    }

    pub(crate) async fn acquire(&self, claim: &Arc<Claim>, record: &Record) -> Result<Placement> {
        let (runtime, version) = (&self.session.keyspace.runtime, record.version);
        let verb = || match claim.clone() {
            claim if claim.waits() => Verb::Acquire { claim, version },
            claim => Verb::Try { claim, version },
        };
        self.ledger.enter(claim.id(), runtime.now());
        let mut outcome = self.run(claim.name(), claim.id(), verb).await?;
        if outcome.answer == Answer::Stale && self.repair_record(claim.name(), version).await? {
            outcome = self.run(claim.name(), claim.id(), verb).await?;
        }
        Ok(match outcome.answer {
            Answer::Present(sequence) => {
                self.ledger.placed(claim, sequence, outcome.sent, outcome.sent);
                Placement::Granted(sequence)
            }
            Answer::Blocked { number, due } => {
                self.ledger.placed(claim, number, outcome.sent, runtime.now() + due);
                Placement::Queued(number)
            }
            Answer::Absent => {
                self.ledger.forget(claim.id());
                Placement::Busy
            }
            Answer::Stale | Answer::Moving => Placement::Stale,
        })
    }

    pub(crate) async fn release(&self, claim: &Claim) -> Result<bool> {
        self.ledger.forget(claim.id());
        self.evict(claim.name(), claim.id()).await
    }

    pub(crate) async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        let outcome = self.run(name, id, || Verb::Release).await?;
        Ok(outcome.answer != Answer::Absent || outcome.repeated)
    }

    pub(crate) async fn close(&self) {
        self.lanes.close();
        self.session.close().await;
    }

    /// Runs one step. The answer is never [`Answer::Moving`].
    pub(crate) async fn run(&self, name: &str, id: ClaimId, verb: impl Fn() -> Verb) -> Result<Outcome> {
        let Keyspace { layout, runtime, request_timeout, .. } = &*self.session.keyspace;
        let (mut moving_since, mut repeated) = (None, false);
        loop {
            let outcome = self.lanes.run(layout.shard(name), || Step::new(layout, name, id, verb())).await?;
            repeated |= outcome.repeated;
            if outcome.answer != Answer::Moving {
                return Ok(Outcome { repeated, ..outcome });
            }
            if outcome.sent - *moving_since.get_or_insert(outcome.sent) >= *request_timeout {
                return Err(slot_is_moving());
            }
            runtime.sleep(MOVE_PAUSE).await;
        }
    }

    /// Returns whether the record has this version after all, and only the name's copy of it lagged.
    async fn repair_record(&self, name: &str, version: u64) -> Result<bool> {
        let (session, shard) = (self.session.clone(), self.session.keyspace.layout.shard(name));
        let repair = async move { record::repair(session.pool(), shard, version).await };
        self.session.keyspace.runtime.spawn(repair).await.map_err(|_| closed())?
    }
}
