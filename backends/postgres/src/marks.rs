//! Marks, one row for each name. They are written under the name's lock, so the next holder sees them.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::{Batcher, Carrier, Job, Window};
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::batch::{Answer, Step, Steps};
use crate::error::column;
use crate::inspect;
use crate::store::Store;

const MARKS: &str = "SELECT name, details, date_part('epoch', expires - statement_timestamp()) AS seconds
                     FROM @schema@.leasehold_marks WHERE namespace = $1 AND expires > statement_timestamp()";

/// The most names in one lookup.
const BATCH: usize = 256;

pub(crate) struct MarkTable {
    steps: Batcher<Steps>,
    lookups: Batcher<Lookups>,
}

impl MarkTable {
    pub(crate) fn new(steps: Batcher<Steps>) -> Self {
        let store = steps.carrier().0.clone();
        let runtime = store.runtime.clone();
        let mut window = Window::new(BATCH, store.settings.request_timeout);
        window.full = 2;
        Self { steps, lookups: Batcher::new(Lookups(store), window, runtime) }
    }
}

#[async_trait]
impl Marks for MarkTable {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let answer = self
            .steps
            .urgent(Step::Mark { claim: claim.clone(), details: details.into(), keep }.into())
            .await?;
        Ok(matches!(answer, Answer::Present { .. }))
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        if let Scan::Name(name) = scan {
            return Ok((Vec::from_iter(self.lookups.urgent(name.clone()).await?), None));
        }
        let query = format!("{MARKS} AND name BETWEEN $2 AND $3 ORDER BY name LIMIT $4");
        let (rows, size) = inspect::range(&self.steps.carrier().0, &query, scan).await?;
        let marks = marks_in(&rows)?;
        let next = marks.last().filter(|_| rows.len() == size).map(|mark| mark.name.clone());
        Ok((marks, next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        Ok(matches!(self.steps.urgent(Step::Clear(name.into()).into()).await?, Answer::Present { .. }))
    }
}

/// Reads the marks of single names. Every run once per period needs one, and a connection serves one request at a time.
struct Lookups(Arc<Store>);

impl Carrier for Lookups {
    type Request = String;
    type Reply = Option<StoredMark>;

    async fn carry(&self, batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        let names: Vec<_> = batch.iter().map(|job| job.request.as_bytes()).collect();
        let parameters = [(&self.0.namespace as _, Type::TEXT), (&names as _, Type::BYTEA_ARRAY)];
        let rows = self.0.read(&format!("{MARKS} AND name = ANY ($2)"), &parameters).await;
        let marks = rows.and_then(|rows| marks_in(&rows));
        for job in batch {
            let found =
                marks.as_ref().map(|marks| marks.iter().find(|mark| mark.name == job.request).cloned());
            job.answer(found.map_err(Clone::clone));
        }
        Vec::new()
    }
}

fn marks_in(rows: &[Row]) -> Result<Vec<StoredMark>> {
    let mut marks = Vec::new();
    for row in rows {
        let Ok(name) = str::from_utf8(column(row, "name")?) else { continue };
        let left = Duration::try_from_secs_f64(column(row, "seconds")?).unwrap_or_default();
        marks.push(StoredMark::new(
            name.into(),
            String::from_utf8_lossy(column(row, "details")?).into(),
            left,
        ));
    }
    Ok(marks)
}
