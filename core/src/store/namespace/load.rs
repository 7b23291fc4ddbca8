//! Loads a namespace's record: reads it, looks for signs that the store has lost data, and writes what follows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;

use super::known::{Known, Pause};
use super::{MOST_RECORD_CHANGES, Namespace, keeps_changing};
use crate::Result;
use crate::backend::{DataLoss, Record, Review};
use crate::claim::{Vanished, millis};
use crate::ledger::{Base, Date, Ledger, Sign};
use crate::runtime::Moment;

/// Tokens may lag the clock by this many round trips when a client starts. With no slack, each of a stream of new
/// clients would rewrite the record, and none of their claims would find it unchanged.
const TOKEN_SLACK: u32 = 8;

/// What a load has learnt besides the record.
struct Evidence {
    /// How many doubts the backend had had before the record was read.
    doubts: u64,
    vanished: Vec<Vanished>,
    losses: Vec<(DataLoss, Moment)>,
    token_floor: Option<u64>,
    ttl: Option<Duration>,
    review: Review,
    now: Date,
    read_at: Moment,
}

impl Evidence {
    /// The store's time at a moment of the client's, which may be before the clock was read or after.
    fn date_of(&self, moment: Moment) -> u64 {
        let date = self.now.latest().saturating_add(millis(moment - self.read_at));
        date.saturating_sub(millis(self.read_at - moment))
    }

    /// Every sign of a loss, given whether the record has `another_birth` than the client knew.
    fn signs(&self, another_birth: Option<Sign>, ledger: &Ledger) -> Vec<Sign> {
        let reported = self.losses.iter().map(|(loss, at)| {
            let happened = self.date_of(*at).saturating_sub(millis(loss.ago));
            let latest = happened.saturating_add(millis(loss.ongoing));
            Sign { cause: loss.cause.clone(), earliest: happened, latest }
        });
        let evicted = ledger.history.evicted();
        let vanished = self.vanished.iter().filter(|claim| !evicted.contains(&claim.id)).map(|claim| Sign {
            cause: "a claim was gone before its lease had ended".into(),
            earliest: self.date_of(claim.last_seen),
            latest: self.date_of(claim.noticed),
        });
        // A claim that was last seen before its record was lost went with it, and tells of no later loss.
        let record_lost = another_birth.as_ref().map(|sign| sign.latest);
        let vanished = vanished.filter(|sign| record_lost < Some(sign.earliest));
        reported.chain(another_birth).chain(vanished).collect()
    }
}

impl Namespace {
    /// Poll it on the client's thread, and to its end.
    pub(super) async fn load(self: &Arc<Self>) -> Result<Arc<Known>> {
        // What the last round wrote, and why. If the next reads just that, it needs no new evidence.
        let mut written: Option<(Ledger, Evidence)> = None;
        let mut was_gone = false;
        for _ in 0..MOST_RECORD_CHANGES {
            let doubts = self.dispatcher.policy.signals.doubts();
            // Taken before the read, so that the record has the eviction of any that was evicted.
            let vanished = self.vanished.borrow().clone();
            let record = self.dispatcher.send(self.dispatcher.backend()?.read_record()).await?;
            let stored = record.as_ref().map(|record| Ledger::parse(&record.text)).transpose()?;
            // Servers that vote can get a lost record back from the one that kept it, but not the lost claims.
            let is_back = stored.as_ref().zip(self.cached()).is_some_and(|(ledger, known)| {
                was_gone && ledger.history.is_same_record(&known.ledger.history)
            });
            if is_back {
                self.keep_loss(DataLoss::new("the namespace's record was gone for a moment", Duration::ZERO));
            }
            was_gone = stored.is_none();
            let (mut wanted, evidence) = match written.take() {
                Some((ledger, evidence)) if stored.as_ref() == Some(&ledger) => (ledger, evidence),
                _ => {
                    let evidence = self.gather_evidence(stored.as_ref(), doubts, vanished).await?;
                    (self.reconcile(stored.as_ref(), &evidence), evidence)
                }
            };
            let version = record.as_ref().map(|record| record.version);
            if let Some(record) = record.filter(|_| stored.as_ref() == Some(&wanted)) {
                self.state.lock().losses.drain(..evidence.losses.len());
                self.vanished.send_if_modified(|all| {
                    all.drain(..evidence.vanished.len());
                    false
                });
                return Ok(Arc::new(self.known(record, wanted, &evidence)));
            }
            wanted.history.tidy(evidence.now);
            self.clone().write(version, wanted.clone()).await?;
            written = Some((wanted, evidence));
        }
        Err(keeps_changing())
    }

    /// Call it after the record was read, so that the time is no earlier than any loss that the record shows.
    async fn gather_evidence(
        &self,
        stored: Option<&Ledger>,
        doubts: u64,
        vanished: Vec<Vanished>,
    ) -> Result<Evidence> {
        let dispatcher = &self.dispatcher;
        let review = self.send_review(stored.and_then(|ledger| ledger.history.note.clone()));
        let asked = dispatcher.runtime.now();
        let (review, (now, read_at)) = try_join(review, self.read_clock()).await?;
        let mut state = self.state.lock();
        if state.ttl.is_some() {
            let slack =
                (read_at - asked).saturating_mul(TOKEN_SLACK).as_micros().try_into().unwrap_or(u64::MAX);
            state.token_floor.get_or_insert(now.likely_micros().saturating_sub(slack));
        }
        Ok(Evidence {
            doubts,
            vanished,
            losses: state.losses.clone(),
            token_floor: state.token_floor,
            ttl: state.ttl,
            review,
            now,
            read_at,
        })
    }

    /// Has the backend review its server, with the configured retries. It writes nothing.
    pub(crate) async fn review(self: &Arc<Self>, stored: Option<&Ledger>) -> Result<Review> {
        let attempt = || {
            let namespace = self.clone();
            let note = stored.and_then(|ledger| ledger.history.note.clone());
            self.dispatcher.runtime.detach(async move { namespace.send_review(note).await })
        };
        self.dispatcher.retry(false, attempt).await
    }

    async fn send_review(&self, note: Option<String>) -> Result<Review> {
        let mut review = self.dispatcher.send(self.dispatcher.backend()?.review(note.as_deref())).await?;
        if let Some(loss) = review.loss.take() {
            self.keep_loss(loss);
        }
        Ok(review)
    }

    /// A sign may show only once, so it is kept until a load has put it in the record.
    fn keep_loss(&self, loss: DataLoss) {
        let now = self.dispatcher.runtime.now();
        let losses = &mut self.state.lock().losses;
        match losses.iter_mut().find(|(earlier, _)| earlier.cause == loss.cause) {
            Some(earlier) => *earlier = (loss, now),
            None => losses.push((loss, now)),
        }
    }

    /// The time in the store, or on this host if the store shows none, and when that was.
    pub(crate) async fn read_clock(&self) -> Result<(Date, Moment)> {
        let runtime = &self.dispatcher.runtime;
        let asked = runtime.now();
        let time = self.dispatcher.bounded(self.dispatcher.backend()?.time()).await?;
        let read_at = runtime.now();
        let own = runtime.date();
        let date = match time {
            Some(time) => Date::new(time.at, time.resolution.saturating_add(read_at - asked), own),
            None => Date::of_host(own),
        };
        Ok((date, read_at))
    }

    /// The ledger that the store should have.
    fn reconcile(&self, stored: Option<&Ledger>, evidence: &Evidence) -> Ledger {
        let Evidence { review, now, .. } = evidence;
        let previous = self.cached();
        let knew = previous.as_ref().map(|known| &known.ledger);
        let mut ledger = stored.cloned().unwrap_or_else(|| Ledger::replacing(knew, review.counter.is_some()));
        // A restore may have taken the namespace back to before its upgrade, and tokens must not follow it there.
        if knew.is_some_and(Ledger::allows_base) {
            ledger.upgrade();
        }
        ledger.keep_up(evidence.ttl, *now);
        if review.note.is_some() {
            ledger.history.note.clone_from(&review.note);
        }

        let last_seen = evidence.date_of(self.state.lock().last_seen.unwrap_or(Moment::START));
        // Two readings of the store's clock can differ by their uncertainty.
        let last_seen = last_seen.saturating_sub(now.latest() - now.earliest());
        let another_birth = ledger.history.succeed(knew.map(|knew| (&knew.history, last_seen)), *now);
        let mut signs = evidence.signs(another_birth, &ledger);
        // The TTLs that were in use may have been lost too.
        let ttl =
            self.longest_ttl(&ledger).max(previous.as_ref().map_or(Duration::ZERO, |it| it.longest_ttl));
        if ttl > self.longest_ttl(&ledger) {
            // Whoever began a pause may then have made it too short.
            signs.extend(ledger.history.paused_loss(*now));
        }
        for sign in &signs {
            ledger.history.pause_for(sign, ttl, *now);
        }

        if let Some(counter) = review.counter.filter(|_| ledger.allows_base()) {
            let mut floor = evidence.token_floor.unwrap_or(0);
            if !signs.is_empty() {
                // Lost tokens are below the last ceiling, whatever the clocks say.
                floor = floor.max(knew.and_then(|knew| knew.base).map_or(0, Base::above));
                // This client may not know the last. Whoever records the loss therefore goes by the clock too.
                if stored.is_none_or(|stored| stored.history != ledger.history) {
                    floor = floor.max(now.likely_micros());
                }
            }
            ledger.base = Some(Base::reconciled(ledger.base, counter, floor, now.likely_micros()));
        }
        ledger
    }

    /// A namespace that only earlier releases have locked in has no TTL noted, and this client's is the best guess.
    fn longest_ttl(&self, ledger: &Ledger) -> Duration {
        ledger.history.longest_ttl().unwrap_or(self.dispatcher.policy.ttl)
    }

    fn known(&self, record: Record, ledger: Ledger, evidence: &Evidence) -> Known {
        let pause = ledger.history.pause(evidence.now);
        Known {
            record: Arc::new(record),
            longest_ttl: self.longest_ttl(&ledger),
            needs_base: evidence.review.counter.is_some(),
            pause: pause.map(|(cause, left)| Pause { cause: cause.into(), end: evidence.read_at + left }),
            ledger,
            clock: (evidence.now, evidence.read_at),
            doubts: evidence.doubts,
            ttl: evidence.ttl,
        }
    }
}
