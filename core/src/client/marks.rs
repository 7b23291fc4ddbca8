//! One store's marks.

use std::sync::Arc;
use std::time::Duration;

use super::{Store, Topic};
use crate::backend::{LockBackend, Marks, Scan};
use crate::claim::{Claim, Details, millis};
use crate::runtime::Moment;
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
    /// How much longer the mark lasts.
    pub left: Duration,
    /// The run's label.
    pub label: Option<String>,
    /// The name of its host.
    pub host: String,
    /// The id of its process.
    pub pid: u32,
}

fn marks_of(backend: &Arc<dyn LockBackend>) -> Result<&dyn Marks> {
    let cause = "this store keeps no marks, so nothing can run once per period there";
    backend.marks().ok_or_else(|| Error::new(ErrorKind::Unsupported, cause))
}

impl Store {
    pub(crate) fn ensure_marks(&self) -> Result<()> {
        marks_of(&self.backend).map(drop).map_err(|error| error.in_store(&self.name))
    }

    /// One page of marks, and the cursor of the next.
    pub(crate) async fn read_marks(
        self: &Arc<Self>,
        topic: Topic<'_>,
        scan: Scan,
    ) -> Result<(Vec<Mark>, Option<String>)> {
        let read = |backend| {
            let scan = scan.clone();
            async move { marks_of(&backend)?.read(&scan).await }
        };
        let (stored, next) = self.ask(topic, read).await?;
        let marks = stored.into_iter().map(|mark| {
            let Details { host, pid, label, period, .. } = Details::read(&mark.details);
            let age = Duration::from_millis(period.unwrap_or(0)).saturating_sub(mark.left);
            let (label, host) = (label.map(Into::into), host.into());
            Mark { name: mark.name, store: self.name.to_string(), age, left: mark.left, label, host, pid }
        });
        Ok((marks.collect(), next))
    }

    /// Marks the claim's name until a period after `granted`. Returns `false` if the store no longer has the claim.
    pub(crate) async fn set_mark(
        self: &Arc<Self>,
        claim: &Arc<Claim>,
        granted: Moment,
        period: Duration,
    ) -> Result<bool> {
        let details =
            Details { period: Some(millis(period)), moving: None, ..Details::read(claim.details()) }.text();
        let set = |backend| {
            let (claim, details, keep) =
                (claim.clone(), details.clone(), granted + period - self.runtime.now());
            async move {
                claim.loss().map_or(Ok(()), |loss| Err(Error::from(loss)))?;
                Ok(keep.as_millis() == 0 || marks_of(&backend)?.set(&claim, &details, keep).await?)
            }
        };
        self.ask(Topic::Held(claim.name()), set).await
    }

    pub(crate) async fn clear_mark(self: &Arc<Self>, name: &Arc<str>) -> Result<bool> {
        self.ask(Topic::Name(name), |backend| {
            let name = name.clone();
            async move { marks_of(&backend)?.clear(&name).await }
        })
        .await
    }
}
