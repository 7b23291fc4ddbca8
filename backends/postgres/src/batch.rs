//! Carries the steps that are waiting in one call of `leasehold_step`, and so in one commit.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Carrier, Job, Window};
use leasehold_core::backend::{Claim, ClaimId, Moment};
use leasehold_core::{Error, Result};
use tokio_postgres::types::Type;

use crate::connection::{Access, Request};
use crate::error::{Failure, column, garbled, only_row};
use crate::inbox::Seat;
use crate::layout::milliseconds;
use crate::listener::Hearing;
use crate::store::Store;

/// Each name takes an advisory lock, and the server's default `max_locks_per_transaction` is this.
const BATCH: usize = 64;

/// How soon a waiter asks again about a claim that has expired but is pinned.
const PINNED: Duration = Duration::from_millis(50);

/// A batch waits for a row or a name that another transaction has locked for `request_timeout` divided by this. Its
/// names then go on one by one.
const LOCK_WAITS: u32 = 12;

/// Some 3,000 years, which a timestamp has room for.
const LONGEST_MARK_MS: u128 = 100_000_000_000_000;

const CALL: &str =
    "CALL @schema@.leasehold_step($1, $2, $3, $4, $5, $6, $7, $8::uuid[], $9, $10, $11, NULL, NULL, NULL)";

pub(crate) enum Step {
    Acquire { claim: Arc<Claim>, version: u64 },
    Check(Arc<Claim>),
    Amend { claim: Arc<Claim>, details: String },
    Mark { claim: Arc<Claim>, details: String, keep: Duration },
    Clear(String),
    Release { name: String, id: ClaimId },
}

/// A step that waits to be sent.
pub(crate) struct Pending {
    step: Step,
    /// Once its batch has failed on a lock, it shares a batch only with steps of its own name, and holds up no other.
    times_blocked: u32,
}

impl From<Step> for Pending {
    fn from(step: Step) -> Self {
        Self { step, times_blocked: 0 }
    }
}

pub(crate) enum Answer {
    /// The claim is in the table, or it or the mark was until this step. It waits if its seat has a `due`.
    Present {
        sequence: u64,
        sent: Moment,
        seat: Seat,
    },
    Absent,
    Stale,
}

impl Step {
    fn name(&self) -> &str {
        match self {
            Self::Acquire { claim, .. }
            | Self::Check(claim)
            | Self::Amend { claim, .. }
            | Self::Mark { claim, .. } => claim.name(),
            Self::Clear(name) | Self::Release { name, .. } => name,
        }
    }

    fn order(&self) -> (&str, bool) {
        (self.name(), matches!(self, Self::Acquire { .. } | Self::Check(_)))
    }
}

/// Each batch under way takes a connection, which a server has few of.
pub(crate) fn window(patience: Duration) -> Window {
    let mut window = Window::new(BATCH, patience);
    window.partial = 2;
    window.full = 4;
    window
}

pub(crate) struct Steps(pub(crate) Arc<Store>);

impl Carrier for Steps {
    type Request = Pending;
    type Reply = Answer;

    fn fits(&self, batch: &[Job<Self>], next: &Pending) -> bool {
        let Some(Job { request: first, .. }) = batch.first() else { return true };
        match first.times_blocked {
            0 => next.times_blocked == 0,
            _ => next.step.name() == first.step.name(),
        }
    }

    async fn carry(&self, mut batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        // The procedure locks the names in this order, and reads each queue once. A try is not refused for a claim
        // whose release is in the same batch.
        batch.sort_by(|left, right| left.request.step.order().cmp(&right.request.step.order()));
        let steps: Vec<_> = batch.iter().map(|job| &job.request.step).collect();
        match self.send(&steps).await {
            Ok(answers) => {
                for (job, answer) in batch.into_iter().zip(answers) {
                    job.answer(Ok(answer));
                }
            }
            Err(Failure::Locked(error)) => {
                let mut again = Vec::new();
                for mut job in batch {
                    job.request.times_blocked += 1;
                    // The last wait is left out, so that the caller is told the cause before its time is up.
                    if job.request.times_blocked < LOCK_WAITS - 1 {
                        again.push(job);
                    } else {
                        job.answer(Err(error.clone()));
                    }
                }
                return again;
            }
            Err(failure) => {
                let error = Error::from(failure);
                for job in batch {
                    job.answer(Err(error.clone()));
                }
            }
        }
        Vec::new()
    }
}

/// The steps of a batch, as the arrays that the procedure takes.
#[derive(Default)]
struct Columns<'a> {
    verbs: Vec<&'static str>,
    names: Vec<&'a [u8]>,
    ids: Vec<Option<String>>,
    limits: Vec<i32>,
    details: Vec<&'a [u8]>,
    numbers: Vec<i64>,
}

impl<'a> Columns<'a> {
    fn push(&mut self, step: &'a Step) {
        let (verb, id, limit, details, number) = match step {
            Step::Acquire { claim, version } => {
                let verb = if claim.waits() { "acquire" } else { "try" };
                (verb, Some(claim.id()), claim.limit().to_stored(), claim.details(), *version)
            }
            Step::Check(claim) => ("check", Some(claim.id()), 0, "", 0),
            Step::Amend { claim, details } => ("amend", Some(claim.id()), 0, &**details, 0),
            Step::Mark { claim, details, keep } => {
                let keep = keep.as_nanos().div_ceil(1_000_000).min(LONGEST_MARK_MS) as u64;
                ("mark", Some(claim.id()), 0, &**details, keep)
            }
            Step::Clear(_) => ("clear", None, 0, "", 0),
            Step::Release { id, .. } => ("release", Some(*id), 0, "", 0),
        };
        self.verbs.push(verb);
        self.names.push(step.name().as_bytes());
        self.ids.push(id.map(|id| id.to_string()));
        self.limits.push(limit.cast_signed());
        self.details.push(details.as_bytes());
        self.numbers.push(number.cast_signed());
    }
}

impl Steps {
    async fn send(&self, steps: &[&Step]) -> Result<Vec<Answer>, Failure> {
        let Store { pool, listener, inbox, namespace, settings, runtime, .. } = &*self.0;
        let mut columns = Columns::default();
        for step in steps {
            columns.push(step);
        }
        let patience = milliseconds(settings.request_timeout / LOCK_WAITS);
        let ttl = milliseconds(settings.ttl);
        let listens = listener.hearing() != Hearing::Deaf;
        let parameters = [
            (&patience as _, Type::INT4),
            (namespace as _, Type::TEXT),
            (&listener.channel as _, Type::TEXT),
            (&listens as _, Type::BOOL),
            (&ttl as _, Type::INT4),
            (&columns.verbs as _, Type::TEXT_ARRAY),
            (&columns.names as _, Type::BYTEA_ARRAY),
            (&columns.ids as _, Type::TEXT_ARRAY),
            (&columns.limits as _, Type::INT4_ARRAY),
            (&columns.details as _, Type::BYTEA_ARRAY),
            (&columns.numbers as _, Type::INT8_ARRAY),
        ];
        let sent = runtime.now();
        let row = only_row(
            pool.run(Request::new(Access::Create, CALL, &parameters, settings.request_timeout)).await?,
        )?;

        let sequences: Vec<i64> = column(&row, "sequences")?;
        let delays: Vec<Option<i32>> = column(&row, "delays")?;
        if sequences.len() != steps.len() || delays.len() != steps.len() {
            return Err(garbled("it does not answer each step").into());
        }
        for news in column::<Option<Vec<&str>>>(&row, "woken")?.unwrap_or_default() {
            inbox.hear(news);
        }
        let now = runtime.now();
        let due = |delay: i32| match delay {
            ..=0 => now + PINNED,
            1.. => now + Duration::from_millis(delay.unsigned_abs().into()),
        };
        let answers = sequences.into_iter().zip(delays).map(|(sequence, delay)| match sequence {
            ..0 => Answer::Stale,
            0 => Answer::Absent,
            1.. => Answer::Present {
                sequence: sequence.cast_unsigned(),
                sent,
                seat: Seat { listens, due: delay.map(due) },
            },
        });
        Ok(answers.collect())
    }
}
