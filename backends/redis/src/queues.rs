//! Locks as queues of claims on one keyspace: a primary, one that sentinels name, or a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use leasehold_core::Result;
use leasehold_core::backend::ClaimId;
use leasehold_core::backend::kit::Window;

use crate::action::{Action, Answer, Outcome, Verb};
use crate::batch::Rules;
use crate::claims::Claims;
use crate::connection::Servers;
use crate::error::slot_is_moving;
use crate::keyspace::Keyspace;
use crate::witness::Witness;

/// Small enough that the server works on one batch while the client reads the answers to another.
const BATCH_SIZE: usize = 64;
/// How often an action is tried while its cluster slot moves.
const MOVE_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) servers: Arc<Servers>,
    pub(crate) keyspace: Keyspace,
    pub(crate) claims: Arc<Claims>,
    pub(crate) witness: Arc<Witness>,
}

impl Queues {
    pub(crate) fn new(servers: Arc<Servers>) -> Self {
        let claims = Arc::new(Claims::new(servers.ttl));
        let window = Window::new(BATCH_SIZE, servers.request_timeout);
        let witness = Arc::new(Witness::new(servers.signals().clone()));
        let keyspace = Keyspace::new(servers.clone(), Rules::Queue(witness.clone()), window, claims.clone());
        Self { servers, keyspace, claims, witness }
    }

    /// Runs one action, in a batch with whatever else is waiting. The answer is never [`Answer::Moving`].
    pub(crate) async fn run(&self, name: &str, id: ClaimId, verb: Verb) -> Result<Outcome> {
        let Keyspace { batchers, releases, .. } = &self.keyspace;
        let mut moving_since = None;
        let mut repeated = false;
        loop {
            let action = Action::new(&self.servers.layout, name, id, verb.clone());
            let shard = action.shard;
            let outcome = match &verb {
                Verb::Acquire { claim, .. } => Either::Left(batchers[shard].place(claim, action)),
                Verb::Release => Either::Right(releases[shard].urgent(action)),
                _ => Either::Right(batchers[shard].urgent(action)),
            };
            let outcome = outcome.await?;
            repeated |= outcome.repeated;
            if outcome.answer != Answer::Moving {
                return Ok(Outcome { repeated, ..outcome });
            }
            if outcome.sent - *moving_since.get_or_insert(outcome.sent) >= self.servers.request_timeout {
                return Err(slot_is_moving());
            }
            self.servers.runtime.sleep(MOVE_PAUSE).await;
        }
    }
}
