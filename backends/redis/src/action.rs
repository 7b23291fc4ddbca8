//! What is done to one claim, and how that is answered.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Claim, ClaimId, Moment, Runtime};
use redis::{Cmd, RedisWrite, Value};

use crate::layout::{Kind, Layout, Shard};

/// What an action does. `queue.lua` and `redlock.lua` describe each verb.
#[derive(Clone, Debug)]
pub(crate) enum Verb {
    Acquire { claim: Arc<Claim>, version: u64 },
    Fence { version: u64, sequence: u64 },
    Restore { claim: Arc<Claim>, sequence: u64 },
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
    pub(crate) key: String,
    id: ClaimId,
    verb: Verb,
    /// If set, it is not sent from then on, nor to take a lock that is no longer wanted.
    pub(crate) lapses: Option<Moment>,
}

impl Action {
    pub(crate) fn new(layout: &Layout, name: &str, id: ClaimId, verb: Verb) -> Self {
        Self { shard: layout.shard(name), key: layout.key(Kind::Lock, name), id, verb, lapses: None }
    }

    pub(crate) fn has_lapsed(&self, runtime: &Runtime) -> bool {
        let Some(lapses) = self.lapses else { return false };
        match &self.verb {
            Verb::Acquire { claim, .. } | Verb::Restore { claim, .. } if !claim.is_wanted() => true,
            _ => runtime.now() >= lapses,
        }
    }

    /// Whether it makes a claim, or gives one its token. That cannot be done without the record.
    pub(crate) fn places(&self) -> bool {
        matches!(self.verb, Verb::Acquire { .. } | Verb::Fence { .. } | Verb::Restore { .. })
    }

    pub(crate) fn extends_lease(&self) -> bool {
        self.places() || matches!(self.verb, Verb::Renew)
    }

    pub(crate) fn is_release(&self) -> bool {
        matches!(self.verb, Verb::Release)
    }

    /// Adds its arguments to a script's call.
    pub(crate) fn write(&self, call: &mut Cmd) {
        call.arg(match &self.verb {
            Verb::Acquire { claim, .. } if claim.waits() => "acquire",
            Verb::Acquire { .. } => "try",
            Verb::Fence { .. } => "fence",
            Verb::Restore { .. } => "restore",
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
            Verb::Restore { claim, sequence } => {
                call.arg((sequence, claim.limit().to_stored(), claim.details()))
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
    /// A node of Redlock has the claim, but may have forgotten another, and so has no vote.
    Abstains,
    /// Nothing was done, because the cluster slot is on its way to another node.
    Moving,
}

impl Answer {
    pub(crate) fn parse(value: &Value) -> Option<Self> {
        match (value, value.as_sequence()) {
            (Value::Int(0), _) => Some(Self::Absent),
            (Value::Int(-1), _) => Some(Self::Stale),
            (Value::Int(-2), _) => Some(Self::Abstains),
            (Value::Int(sequence @ 1..), _) => Some(Self::Present(sequence.unsigned_abs())),
            (_, Some([Value::Int(number @ 0..), Value::Int(due @ 0..), rest @ ..])) => Some(Self::Blocked {
                number: number.unsigned_abs(),
                due: Duration::from_millis(due.unsigned_abs()),
                follows: rest.first().and_then(|ahead| redis::from_redis_value_ref(ahead).ok()),
            }),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) answer: Answer,
    /// From before the action was sent.
    pub(crate) sent: Moment,
    /// An earlier try of the action may have been applied too.
    pub(crate) repeated: bool,
}
