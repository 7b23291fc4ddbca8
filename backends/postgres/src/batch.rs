//! Carries the steps that are waiting in one call of `leasehold_step`, and so in one commit.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::{Carrier, Job, Window};
use leasehold_core::backend::{Claim, ClaimId, Moment};
use tokio_postgres::types::Type;

use crate::claims::Look;
use crate::connection::{Hearing, IfAbsent, Turn};
use crate::error::{column, garbled};
use crate::layout::milliseconds;
use crate::store::Store;

/// Each name takes an advisory lock, and the server's default `max_locks_per_transaction` is this.
const BATCH: usize = 64;

/// How soon a waiter asks again about a claim that has expired but is pinned.
const PINNED: Duration = Duration::from_millis(50);

/// Some 3,000 years, which a timestamp has room for.
const LONGEST_MARK_MS: u128 = 100_000_000_000_000;

const CALL: &str =
    "CALL leasehold_step($1, $2, $3, $4, $5, $6, $7, $8::uuid[], $9, $10, $11, NULL, NULL, NULL)";

pub(crate) enum Step {
    Acquire { claim: Arc<Claim>, version: u64 },
    Check(Arc<Claim>),
    Amend { claim: Arc<Claim>, details: String },
    Mark { claim: Arc<Claim>, details: String, keep: Duration },
    Clear(String),
    Release { name: String, id: ClaimId },
}

pub(crate) enum Answer {
    /// The claim is in the table, or it or the mark was until this step. It waits if there is a `look`.
    Present {
        sequence: u64,
        sent: Moment,
        look: Option<Look>,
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
}

/// Each batch under way takes a connection, which a server has few of. More batches that wait for one would hold up
/// the releases.
pub(crate) fn window(patience: Duration) -> Window {
    let mut window = Window::new(BATCH, patience);
    window.full = window.partial;
    window
}

pub(crate) struct Steps(pub(crate) Arc<Store>);

impl Carrier for Steps {
    type Request = Step;
    type Reply = Answer;

    async fn carry(&self, mut batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        // The procedure locks the names in this order, and reads each queue once.
        batch.sort_by(|left, right| left.request.name().cmp(right.request.name()));
        let steps: Vec<_> = batch.iter().map(|job| &job.request).collect();
        match self.send(&steps).await {
            Ok(answers) => batch.into_iter().zip(answers).for_each(|(job, answer)| job.answer(Ok(answer))),
            Err(error) => batch.into_iter().for_each(|job| job.answer(Err(error.clone()))),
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
    fn with(mut self, step: &'a Step) -> Self {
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
        self
    }
}

impl Steps {
    async fn send(&self, steps: &[&Step]) -> Result<Vec<Answer>> {
        let Store { pool, listener, claims, namespace, settings, runtime, .. } = &*self.0;
        let columns = steps.iter().copied().fold(Columns::default(), Columns::with);
        let (sent, hearing) = (runtime.now(), listener.hearing());
        let (patience, ttl) = (milliseconds(settings.request_timeout), milliseconds(settings.ttl));
        let hears = hearing != Hearing::Deaf;
        let parameters = [
            (&patience as _, Type::INT4),
            (namespace as _, Type::TEXT),
            (&listener.channel as _, Type::TEXT),
            (&hears as _, Type::BOOL),
            (&ttl as _, Type::INT4),
            (&columns.verbs as _, Type::TEXT_ARRAY),
            (&columns.names as _, Type::BYTEA_ARRAY),
            (&columns.ids as _, Type::TEXT_ARRAY),
            (&columns.limits as _, Type::INT4_ARRAY),
            (&columns.details as _, Type::BYTEA_ARRAY),
            (&columns.numbers as _, Type::INT8_ARRAY),
        ];
        let rows =
            pool.run(Turn::Last, settings.request_timeout, IfAbsent::Create, &[(CALL, &parameters)]).await?;

        let sequences: Vec<i64> = column(rows.first(), "sequences")?;
        let delays: Vec<Option<i32>> = column(rows.first(), "delays")?;
        if (sequences.len(), delays.len()) != (steps.len(), steps.len()) {
            return Err(garbled("it does not answer each step"));
        }
        let woken: Option<Vec<&str>> = column(rows.first(), "woken")?;
        woken.into_iter().flatten().for_each(|news| claims.hear(news));
        let now = runtime.now();
        let look = |delay: i32| {
            let delay = if delay > 0 { Duration::from_millis(delay.unsigned_abs().into()) } else { PINNED };
            Look { due: now + delay, hearing }
        };
        let answers = sequences.into_iter().zip(delays).map(|(sequence, delay)| match sequence {
            ..0 => Answer::Stale,
            0 => Answer::Absent,
            1.. => Answer::Present { sequence: sequence.cast_unsigned(), sent, look: delay.map(look) },
        });
        Ok(answers.collect())
    }
}
