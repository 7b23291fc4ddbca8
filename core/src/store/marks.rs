//! One store's marks.

use std::sync::Arc;
use std::time::Duration;

use super::{Store, Topic, page_under};
use crate::backend::{LockBackend, Marks, Scan};
use crate::claim::{Claim, Details};
use crate::{Error, ErrorKind, Result};

/// What a run that succeeded has left, so that the next is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mark {
    /// The lock's name.
    pub name: String,
    /// The configured name of the store that has the mark.
    pub store: String,
    /// How long ago the run was granted, by the store's clock.
    pub age: Duration,
    /// How much of the run's period is left.
    pub left: Duration,
    /// The run's label.
    pub label: Option<String>,
    /// The name of its host.
    pub host: String,
    /// The id of its process.
    pub pid: u32,
}

/// A mark as its store has it.
pub(crate) struct MarkEntry {
    pub(crate) name: String,
    pub(crate) store: Arc<str>,
    pub(crate) details: Details<'static>,
    /// How much longer the store keeps it.
    pub(crate) left: Duration,
}

impl MarkEntry {
    /// How long ago its run was granted.
    pub(crate) fn age(&self) -> Duration {
        Duration::from_millis(self.details.period.unwrap_or(0)).saturating_sub(self.left)
    }

    /// How long ago its run succeeded. The mark of an earlier release does not say.
    pub(crate) fn since_success(&self) -> Option<Duration> {
        Some(self.age().saturating_sub(Duration::from_millis(self.details.ran?)))
    }

    /// How much of its run's period is left. A schedule's mark has no period.
    pub(crate) fn period_left(&self) -> Duration {
        if self.details.schedule.is_some() {
            return Duration::ZERO;
        }
        self.left.saturating_sub(Duration::from_millis(self.details.overtime.unwrap_or(0)))
    }

    /// Whether this is the mark of a later run than `other`'s. Two stores never agree on the age of one run's mark.
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let (own, others) = (&self.details, &other.details);
        let is_same_run = own.host == others.host && own.pid == others.pid && own.since == others.since;
        (!is_same_run || own.schedule != others.schedule) && self.age() < other.age()
    }

    /// What users see of it, unless its period is over.
    pub(crate) fn into_mark(self) -> Option<Mark> {
        let age = self.age();
        let left = self.period_left();
        (!left.is_zero()).then(|| Mark {
            name: self.name,
            store: self.store.to_string(),
            age,
            left,
            label: self.details.label.map(Into::into),
            host: self.details.host.into(),
            pid: self.details.pid,
        })
    }
}

fn marks_of(backend: &Arc<dyn LockBackend>) -> Result<&dyn Marks> {
    let cause = "this store keeps no marks, so nothing can run once per period or on a schedule there";
    backend.marks().ok_or_else(|| Error::new(ErrorKind::Unsupported, cause))
}

impl Store {
    pub(crate) fn ensure_marks(&self) -> Result<()> {
        marks_of(&self.dispatcher.backend()?).map(drop).map_err(|error| error.in_store(&self.name))
    }

    /// One page of marks, and the cursor of the next.
    async fn read_marks(
        self: &Arc<Self>,
        topic: Topic<'_>,
        scan: Scan,
    ) -> Result<(Vec<MarkEntry>, Option<String>)> {
        let read = |backend| {
            let scan = scan.clone();
            async move { marks_of(&backend)?.read(&scan).await }
        };
        let (stored, next) = self.dispatcher.request(topic, read).await?;
        let marks = stored.into_iter().map(|mark| MarkEntry {
            details: Details::read(&mark.details),
            name: mark.name,
            store: self.name.clone(),
            left: mark.left,
        });
        Ok((marks.collect(), next))
    }

    /// The marks of all names with a prefix. A store that keeps no marks has none.
    pub(crate) async fn marks_under(self: &Arc<Self>, prefix: &str) -> Result<Vec<MarkEntry>> {
        let mut marks = Vec::new();
        let mut scan = self.dispatcher.backend()?.marks().map(|_| page_under(prefix, None));
        while let Some(next) = scan {
            let (page, cursor) = self.read_marks(Topic::Store, next).await?;
            marks.extend(page);
            scan = cursor.map(|cursor| page_under(prefix, Some(cursor)));
        }
        Ok(marks)
    }

    /// The mark of a name that this client holds.
    pub(crate) async fn mark_of(self: &Arc<Self>, claim: &Claim) -> Result<Option<MarkEntry>> {
        let (mut marks, _) =
            self.read_marks(Topic::Held(claim.name()), Scan::Name(claim.name().into())).await?;
        Ok(marks.pop())
    }

    /// Sets the mark of the claim's name. If the store no longer has the claim, that is lost instead.
    ///
    /// `compose` gives the mark's details and how long it is kept. It is asked at each attempt, since time passes.
    pub(crate) async fn set_mark(
        self: &Arc<Self>,
        claim: &Arc<Claim>,
        compose: impl Fn() -> (String, Duration),
    ) -> Result<()> {
        let set = |backend| {
            let claim = claim.clone();
            let (details, keep) = compose();
            async move {
                claim.loss().map_or(Ok(()), |loss| Err(Error::from(loss)))?;
                if keep.as_millis() > 0 && !marks_of(&backend)?.set(&claim, &details, keep).await? {
                    claim.mark_removed();
                }
                Ok(())
            }
        };
        self.dispatcher.request(Topic::Held(claim.name()), set).await
    }

    /// Whether any call may be waiting behind a claim that this client holds. Without a queue nobody can tell.
    pub(crate) async fn may_be_awaited(self: &Arc<Self>, claim: &Claim) -> bool {
        let count = |backend: Arc<dyn LockBackend>| {
            let scan = Scan::Name(claim.name().into());
            async move { Ok(backend.inspect(&scan).await?.queues.iter().map(|queue| queue.claims.len()).sum()) }
        };
        !self.guarantees.fair
            || !matches!(self.dispatcher.request(Topic::Held(claim.name()), count).await, Ok(0_usize | 1))
    }

    pub(crate) async fn clear_mark(self: &Arc<Self>, name: &Arc<str>) -> Result<bool> {
        self.dispatcher
            .request(Topic::Name(name), |backend| {
                let name = name.clone();
                async move { marks_of(&backend)?.clear(&name).await }
            })
            .await
    }
}
