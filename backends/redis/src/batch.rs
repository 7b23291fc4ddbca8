//! Actions on claims, and how a batch of them becomes one script call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::kit::{Carrier, Job};
use leasehold_core::backend::{Claim, ClaimId, Moment, Runtime};
use redis::{Cmd, RedisWrite, Value};

use crate::connection::{Listener, Pool, Reply, Request};
use crate::error::{from_server, unexpected};
use crate::layout::{Kind, Layout, Shard};
use crate::script::Script;

/// Small enough that the server works on one batch while the client reads the answers to another.
pub(crate) const BATCH_SIZE: usize = 64;

/// What an action does. `queue.lua` and `redlock.lua` describe each verb.
#[derive(Clone, Debug)]
pub(crate) enum Verb {
    Acquire { claim: Arc<Claim>, version: u64 },
    Fence { version: u64, sequence: u64 },
    Amend { details: Arc<str> },
    Renew,
    Release,
    Evict,
    Undo,
    Watch,
}

#[derive(Clone, Debug)]
pub(crate) struct Action {
    pub(crate) shard: Shard,
    key: String,
    id: ClaimId,
    verb: Verb,
    /// If set, it is not sent from then on, nor to take a lock that is no longer wanted.
    pub(crate) lapses: Option<Moment>,
}

impl Action {
    pub(crate) fn new(layout: &Layout, name: &str, id: ClaimId, verb: Verb) -> Self {
        Self { shard: layout.shard(name), key: layout.key(Kind::Lock, name), id, verb, lapses: None }
    }

    fn has_lapsed(&self, runtime: &Runtime) -> bool {
        let is_unwanted = || matches!(&self.verb, Verb::Acquire { claim, .. } if !claim.is_wanted());
        self.lapses.is_some_and(|lapses| runtime.now() >= lapses || is_unwanted())
    }

    fn needs_record(&self) -> bool {
        matches!(self.verb, Verb::Acquire { .. } | Verb::Fence { .. })
    }

    fn extends_lease(&self) -> bool {
        self.needs_record() || matches!(self.verb, Verb::Renew)
    }

    fn write(&self, call: &mut Cmd) {
        call.arg(match &self.verb {
            Verb::Acquire { claim, .. } if claim.waits() => "acquire",
            Verb::Acquire { .. } => "try",
            Verb::Fence { .. } => "fence",
            Verb::Amend { .. } => "amend",
            Verb::Renew => "renew",
            Verb::Release => "release",
            Verb::Evict => "evict",
            Verb::Undo => "undo",
            Verb::Watch => "watch",
        });
        call.write_arg_fmt(self.id);
        match &self.verb {
            Verb::Acquire { claim, version } => {
                call.arg((version, claim.limit().to_stored(), claim.details()))
            }
            Verb::Fence { version, sequence } => call.arg((version, sequence)),
            Verb::Amend { details } => call.arg(&**details),
            _ => call,
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The claim is granted with this sequence, or was there to be released.
    Present(u64),
    /// Another claim is in the way, and may expire after `due`. `follows` is the sequence of the one directly
    /// ahead, if that is exclusive and this client's.
    Blocked {
        number: u64,
        due: Duration,
        follows: Option<u64>,
    },
    Absent,
    Stale,
    /// Nothing was done, because the cluster slot is on its way to another node.
    Moving,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) answer: Answer,
    /// From before the action was sent.
    pub(crate) sent: Moment,
    /// An earlier try of the action may have been applied too.
    pub(crate) repeated: bool,
}

/// Runs actions of one shard at a time.
#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) pool: Arc<Pool>,
    pub(crate) script: &'static Script,
    pub(crate) listener: Arc<dyn Listener>,
}

impl Carrier for Runner {
    type Request = Action;
    type Reply = Outcome;

    fn weight(&self, action: &Action) -> usize {
        (!action.has_lapsed(&self.pool.servers.runtime)).into()
    }

    async fn carry(&self, mut batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        batch.retain(|job| self.weight(&job.request) > 0);
        if batch.is_empty() {
            return batch;
        }
        let actions: Vec<_> = batch.iter().map(|job| &job.request).collect();
        match self.run(&actions, self.pool.servers.request_timeout).await {
            Ok(outcomes) => batch.into_iter().zip(outcomes).for_each(|(job, outcome)| job.answer(outcome)),
            Err(error) => batch.into_iter().for_each(|job| job.answer(Err(error.clone()))),
        }
        Vec::new()
    }
}

impl Runner {
    /// Runs the actions in order, and gives the outcome of each.
    pub(crate) async fn run(&self, actions: &[&Action], timeout: Duration) -> Result<Vec<Result<Outcome>>> {
        if let Some(outcomes) = self.run_together(actions, timeout).await? {
            return Ok(outcomes);
        }
        // An action on a single key is served wherever that key is, so holds outlast a move of any length.
        let moving =
            Outcome { answer: Answer::Moving, sent: self.pool.servers.runtime.now(), repeated: false };
        let alone = async |action: &Action| {
            let outcome = self.run_together(&[action], timeout).await?.and_then(|mut it| it.pop());
            outcome.unwrap_or(Ok(moving))
        };
        Ok(join_all(actions.iter().copied().map(alone).collect::<Vec<_>>()).await)
    }

    async fn run_together(
        &self,
        actions: &[&Action],
        timeout: Duration,
    ) -> Result<Option<Vec<Result<Outcome>>>> {
        let mut may_have_run = false;
        let reply = self.pool.send_noting(self.request(actions), timeout, &mut may_have_run).await;
        if reply.as_ref().map_or(may_have_run, |reply| reply.as_ref().is_some_and(|reply| reply.repeated)) {
            self.listener.reply_lost();
        }
        reply?.map(|reply| self.outcomes(actions, &reply)).transpose()
    }

    fn request(&self, actions: &[&Action]) -> Request {
        let (servers, shard) = (&self.pool.servers, actions.first().map_or(0, |action| action.shard));
        let needs_record = actions.iter().any(|action| action.needs_record());
        let mut call = self.script.call(actions.len() + usize::from(needs_record));
        for action in actions {
            call.arg(&action.key);
        }
        call.arg(needs_record.then(|| servers.layout.record(shard)));
        call.arg(actions.len()).arg(servers.ttl_in_milliseconds());
        call.arg(&servers.layout.channels).arg(&servers.layout.address);
        actions.iter().for_each(|action| action.write(&mut call));
        let replicate = actions.iter().any(|action| action.extends_lease());
        Request::script(shard, self.script, call).replicated(replicate).eager(actions.len() == 1)
    }

    fn outcomes(&self, actions: &[&Action], reply: &Reply) -> Result<Vec<Result<Outcome>>> {
        let parts = reply.value.as_sequence().and_then(|values| values.split_at_checked(actions.len()));
        let (answers, wake_ups) = parts.ok_or_else(|| unexpected("too few answers"))?;
        for wake_up in wake_ups {
            if let Value::BulkString(message) = wake_up {
                self.listener.heard(&String::from_utf8_lossy(message));
            }
        }
        let outcome = |(action, value): (&&Action, &Value)| {
            let answer = match (value, value.as_sequence()) {
                (Value::ServerError(error), _) => return Err(from_server(&reply.server, error)),
                (Value::Int(0), _) => Answer::Absent,
                (Value::Int(-1), _) => Answer::Stale,
                (Value::Int(sequence @ 1..), _) => Answer::Present(sequence.unsigned_abs()),
                (_, Some([Value::Int(number @ 0..), Value::Int(due @ 0..), rest @ ..])) => Answer::Blocked {
                    number: number.unsigned_abs(),
                    due: Duration::from_millis(due.unsigned_abs()),
                    follows: rest.first().and_then(|ahead| redis::from_redis_value_ref(ahead).ok()),
                },
                _ => return Err(unexpected(format_args!("{value:?}"))),
            };
            if action.extends_lease() && matches!(answer, Answer::Present(_) | Answer::Blocked { .. }) {
                reply.replicated.clone()?;
            }
            Ok(Outcome { answer, sent: reply.sent, repeated: reply.repeated })
        };
        Ok(actions.iter().zip(answers).map(outcome).collect())
    }
}
