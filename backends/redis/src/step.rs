//! Steps on claims, and how a batch of them becomes one script call.

use std::fmt::Debug;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId, Moment};
use redis::{Cmd, RedisWrite, Value};

use crate::connection::{Pool, Reply, Request};
use crate::error::{from_server, unexpected};
use crate::layout::{Layout, Shard};
use crate::script::Script;

/// What a step does. `queue.lua` and `redlock.lua` describe each verb.
#[derive(Clone, Debug)]
pub(crate) enum Verb {
    Acquire { claim: Arc<Claim>, version: u64 },
    Try { claim: Arc<Claim>, version: u64 },
    Fence { version: u64, sequence: u64 },
    Renew,
    Release,
    Undo,
    Watch,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    key: String,
    id: ClaimId,
    verb: Verb,
}

impl Step {
    pub(crate) fn new(layout: &Layout, name: &str, id: ClaimId, verb: Verb) -> Self {
        Self { key: layout.lock(name), id, verb }
    }

    fn needs_record(&self) -> bool {
        matches!(self.verb, Verb::Acquire { .. } | Verb::Try { .. } | Verb::Fence { .. })
    }

    fn extends_lease(&self) -> bool {
        !matches!(self.verb, Verb::Release | Verb::Undo | Verb::Watch)
    }

    fn write(&self, call: &mut Cmd) {
        call.arg(match self.verb {
            Verb::Acquire { .. } => "acquire",
            Verb::Try { .. } => "try",
            Verb::Fence { .. } => "fence",
            Verb::Renew => "renew",
            Verb::Release => "release",
            Verb::Undo => "undo",
            Verb::Watch => "watch",
        });
        call.write_arg_fmt(self.id);
        match &self.verb {
            Verb::Acquire { claim, version } | Verb::Try { claim, version } => {
                call.arg(version).arg(claim.limit().to_stored()).arg(claim.details());
            }
            Verb::Fence { version, sequence } => {
                call.arg(version).arg(sequence);
            }
            Verb::Renew | Verb::Release | Verb::Undo | Verb::Watch => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The claim is granted with this sequence, or was there to be released.
    Present(u64),
    /// Another claim is in the way, and may expire after `due`.
    Blocked {
        number: u64,
        due: Duration,
    },
    Absent,
    Stale,
    /// Nothing was done, because the cluster slot is on its way to another node.
    Moving,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) answer: Answer,
    /// From before the step was sent.
    pub(crate) sent: Moment,
    /// An earlier try of the step may have been applied too.
    pub(crate) repeated: bool,
}

/// Takes the wake-ups that scripts send.
pub(crate) trait Listener: Debug + Send + Sync {
    fn heard(&self, message: &str);
    /// What was published until now may have been missed.
    fn subscription_changed(&self);
    /// A reply was lost, with any wake-ups in it.
    fn reply_lost(&self) {}
}

/// Reports a lost reply however a call ends, unless it is told that the reply came.
struct Expected<'a>(Option<&'a dyn Listener>);

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.0.inspect(|listener| listener.reply_lost());
    }
}

/// Runs steps over connections of its own.
#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) pool: Pool,
    pub(crate) script: &'static Script,
    pub(crate) address: String,
    pub(crate) listener: Arc<dyn Listener>,
}

impl Runner {
    /// The same but for its connections and its address.
    pub(crate) fn sibling(&self, lane: u64) -> Self {
        let keyspace = &self.pool.keyspace;
        Self {
            pool: Pool::new(keyspace.clone()),
            script: self.script,
            address: keyspace.layout.address(lane),
            listener: self.listener.clone(),
        }
    }

    /// Runs steps of one shard in order, and gives the outcome of each.
    pub(crate) async fn run(
        &self,
        shard: Shard,
        steps: &[Step],
        timeout: Duration,
    ) -> Result<Vec<Result<Outcome>>> {
        if let Some(outcomes) = self.run_together(shard, steps, timeout).await? {
            return Ok(outcomes);
        }
        // A step on a single key is served wherever that key is, so holds outlast a move of any length.
        let alone = async |step| match self.run_together(shard, slice::from_ref(step), timeout).await? {
            Some(mut outcomes) => outcomes.pop().unwrap_or_else(|| Err(unexpected("no answer"))),
            None => Ok(Outcome {
                answer: Answer::Moving,
                sent: self.pool.keyspace.runtime.now(),
                repeated: false,
            }),
        };
        Ok(join_all(steps.iter().map(alone).collect::<Vec<_>>()).await)
    }

    async fn run_together(
        &self,
        shard: Shard,
        steps: &[Step],
        timeout: Duration,
    ) -> Result<Option<Vec<Result<Outcome>>>> {
        let request = self.request(shard, steps);
        let mut expected = Expected(Some(&*self.listener));
        let reply = self.pool.send(&request, timeout).await?;
        if reply.as_ref().is_none_or(|reply| !reply.repeated) {
            expected.0 = None;
        }
        reply.map(|reply| self.outcomes(steps, &reply)).transpose()
    }

    fn request(&self, shard: Shard, steps: &[Step]) -> Request {
        let keyspace = &self.pool.keyspace;
        let needs_record = steps.iter().any(Step::needs_record);
        let mut call = self.script.call(steps.len() + usize::from(needs_record));
        for step in steps {
            call.arg(&step.key);
        }
        if needs_record {
            call.arg(keyspace.layout.record(shard));
        }
        call.arg(steps.len()).arg(keyspace.ttl.as_nanos().div_ceil(1_000_000));
        call.arg(&keyspace.layout.channels).arg(&self.address);
        steps.iter().for_each(|step| step.write(&mut call));
        Request::script(shard, self.script, call).replicated(steps.iter().any(Step::extends_lease))
    }

    fn outcomes(&self, steps: &[Step], reply: &Reply) -> Result<Vec<Result<Outcome>>> {
        let parts = reply.value.as_sequence().and_then(|values| values.split_at_checked(steps.len()));
        let (answers, wake_ups) = parts.ok_or_else(|| unexpected("too few answers"))?;
        for wake_up in wake_ups {
            if let Value::BulkString(message) = wake_up {
                self.listener.heard(&String::from_utf8_lossy(message));
            }
        }
        let outcome = |(step, value): (&Step, &Value)| {
            let answer = match (value, value.as_sequence()) {
                (Value::ServerError(error), _) => return Err(from_server(&reply.server, error)),
                (Value::Int(0), _) => Answer::Absent,
                (Value::Int(-1), _) => Answer::Stale,
                (Value::Int(sequence @ 1..), _) => Answer::Present(sequence.unsigned_abs()),
                (_, Some([Value::Int(number @ 0..), Value::Int(due @ 0..)])) => Answer::Blocked {
                    number: number.unsigned_abs(),
                    due: Duration::from_millis(due.unsigned_abs()),
                },
                _ => return Err(unexpected(format_args!("{value:?}"))),
            };
            if step.extends_lease() && matches!(answer, Answer::Present(_) | Answer::Blocked { .. }) {
                reply.replicated.clone()?;
            }
            Ok(Outcome { answer, sent: reply.sent, repeated: reply.repeated })
        };
        Ok(steps.iter().zip(answers).map(outcome).collect())
    }
}
