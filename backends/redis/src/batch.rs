//! How a batch of actions becomes one script call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::backend::kit::{Carrier, Job};
use leasehold_core::{Error, Result};
use redis::Value;

use crate::abstention::Abstention;
use crate::action::{Action, Answer, Outcome};
use crate::connection::{Connection, Effect, Listener, Pool, Reply, Request};
use crate::error::{at, evicts_locks, from_server, unexpected};
use crate::script::{QUEUE, REDLOCK};
use crate::witness::Witness;

/// Which script runs the actions, and what guards it against a server that has forgotten claims.
#[derive(Clone, Debug)]
pub(crate) enum Rules {
    Queue(Arc<Witness>),
    Redlock(Arc<Abstention>),
}

/// Runs actions of one shard at a time.
#[derive(Clone, Debug)]
pub(crate) struct Runner {
    pub(crate) pool: Arc<Pool>,
    pub(crate) rules: Rules,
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
        if matches!(self.rules, Rules::Queue(_)) {
            // The script is fastest with releases first, and an acquire then finds more locks free.
            batch.sort_by_key(|job| !job.request.is_release());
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
        if let Some(outcomes) = self.call(actions, true, timeout).await? {
            return Ok(outcomes);
        }
        Ok(Box::pin(self.run_singly(actions, timeout)).await)
    }

    /// For a slot that is moving. An action on a single key is served wherever that key is, so holds outlast any move.
    async fn run_singly(&self, actions: &[&Action], timeout: Duration) -> Vec<Result<Outcome>> {
        let moving =
            Outcome { answer: Answer::Moving, sent: self.pool.servers.runtime.now(), repeated: false };
        let alone = async |action: &Action| {
            let outcomes = self.call(&[action], action.places(), timeout).await?;
            outcomes.and_then(|mut outcomes| outcomes.pop()).unwrap_or(Ok(moving))
        };
        join_all(actions.iter().copied().map(alone).collect::<Vec<_>>()).await
    }

    /// One call of the script. `None` says that its keys are on two nodes.
    async fn call(
        &self,
        actions: &[&Action],
        with_record: bool,
        timeout: Duration,
    ) -> Result<Option<Vec<Result<Outcome>>>> {
        let mut may_have_run = false;
        let reply =
            self.pool.send_noting(self.request(actions, with_record), timeout, &mut may_have_run).await;
        let reply = match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => return Ok(None),
            Err(error) => {
                if may_have_run {
                    self.listener.reply_lost();
                }
                return Err(error);
            }
        };
        let facts = reply.connection.facts();
        if let (Rules::Queue(witness), Some(first)) = (&self.rules, actions.first())
            && with_record
            && effect(actions).is_binding()
        {
            witness.observe(first.shard, &facts, reply.sent);
        }
        if facts.are_older_than(self.pool.servers.ttl, reply.sent) {
            reply.connection.refresh_facts(self.pool.servers.request_timeout);
        }
        if reply.repeated {
            self.listener.reply_lost();
        }

        let (mut outcomes, wake_ups) = read_reply(actions, &reply)?;
        let unpublished = self.deliver(wake_ups);
        if !unpublished.is_empty() {
            // Awaited, because a process may end as soon as its release is answered.
            Box::pin(self.pool.publish(unpublished)).await;
        }
        if facts.evicts_any_key().is_some()
            && self.pool.servers.prevents_loss()
            && let Err(refusal) = Box::pin(self.refuse_eviction(&reply.connection)).await
        {
            for (_, outcome) in actions.iter().zip(&mut outcomes).filter(|(action, _)| action.places()) {
                *outcome = Err(refusal.clone());
            }
        }
        Ok(Some(outcomes))
    }

    /// Fails if the server may evict a key that has no expiry. It is asked again, as its settings may have changed.
    async fn refuse_eviction(&self, connection: &Connection) -> Result<()> {
        match connection.read_facts(self.pool.servers.request_timeout).await?.evicts_any_key() {
            Some(policy) => Err(at(&connection.server, Error::misconfigured(evicts_locks(policy)))),
            None => Ok(()),
        }
    }

    fn request(&self, actions: &[&Action], with_record: bool) -> Request {
        let servers = &self.pool.servers;
        let shard = actions.first().map_or(0, |action| action.shard);
        let (script, abstention) = match &self.rules {
            Rules::Queue(_) => (&*QUEUE, None),
            Rules::Redlock(abstention) => (&*REDLOCK, Some(abstention.terms())),
        };
        let mut call = script.call(actions.len() + usize::from(with_record));
        for action in actions {
            call.arg(&action.key);
        }
        call.arg(with_record.then(|| servers.layout.record(shard)));
        call.arg(servers.ttl_in_milliseconds()).arg(&servers.layout.address);
        for action in actions {
            action.write(&mut call);
        }
        call.arg(abstention);
        Request::script(shard, script, call).with(effect(actions))
    }

    /// Takes in the wake-ups that are meant for this client, and returns the channel and message of the others.
    fn deliver(&self, wake_ups: &[Value]) -> Vec<(String, String)> {
        let mut unpublished = Vec::new();
        for wake_up in wake_ups {
            match wake_up {
                Value::BulkString(message) => self.listener.heard(&String::from_utf8_lossy(message)),
                other => unpublished.extend(redis::from_redis_value_ref::<(String, String)>(other).ok()),
            }
        }
        unpublished
    }
}

fn effect(actions: &[&Action]) -> Effect {
    if actions.iter().all(|action| action.extends_lease() && !action.places()) {
        Effect::Renewing
    } else if actions.iter().any(|action| action.extends_lease()) {
        Effect::Binding
    } else if actions.iter().all(|action| action.is_release()) {
        Effect::Releasing
    } else {
        Effect::None
    }
}

/// The outcome of each action, and the wake-ups. `batch.lua` describes the two forms of the reply.
fn read_reply<'a>(actions: &[&Action], reply: &'a Reply) -> Result<(Vec<Result<Outcome>>, &'a [Value])> {
    if let Value::Int(last) = reply.value
        && actions.iter().all(|action| action.is_release() || action.places())
    {
        let read = |(index, action): (usize, &&Action)| {
            let later_actions = (actions.len() - 1 - index) as i64;
            let answer = if action.is_release() { 1 } else { last.saturating_sub(later_actions) };
            outcome(action, &Value::Int(answer), reply)
        };
        return Ok((actions.iter().enumerate().map(read).collect(), &[]));
    }
    let parts = reply.value.as_sequence().and_then(|values| values.split_at_checked(actions.len()));
    let (answers, wake_ups) = parts.ok_or_else(|| unexpected("too few answers"))?;
    let outcomes = actions.iter().zip(answers).map(|(action, answer)| outcome(action, answer, reply));
    Ok((outcomes.collect(), wake_ups))
}

fn outcome(action: &Action, value: &Value, reply: &Reply) -> Result<Outcome> {
    if let Value::ServerError(error) = value {
        return Err(from_server(&reply.connection.server, error));
    }
    let answer = Answer::parse(value).ok_or_else(|| unexpected(format_args!("{value:?}")))?;
    if action.extends_lease() && matches!(answer, Answer::Present(_) | Answer::Blocked { .. }) {
        reply.counts.clone()?;
    }
    Ok(Outcome { answer, sent: reply.sent, repeated: reply.repeated })
}
