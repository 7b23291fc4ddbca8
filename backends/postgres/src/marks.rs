//! Marks, one row for each name. They are written under the name's lock, so the next holder sees them.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait};

use crate::batch::{Answer, Step, Steps};
use crate::error::column;
use crate::inspect;

const LIST: &str = "SELECT name, details, date_part('epoch', expires - statement_timestamp()) AS seconds
                    FROM leasehold_marks
                    WHERE namespace = $1 AND name BETWEEN $2 AND $3 AND expires > statement_timestamp()
                    ORDER BY name LIMIT $4";

pub(crate) struct MarkTable(pub(crate) Batcher<Steps>);

#[async_trait]
impl Marks for MarkTable {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let answer =
            self.0.urgent(Step::Mark { claim: claim.clone(), details: details.into(), keep }).await?;
        Ok(matches!(answer, Answer::Present { .. }))
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let (rows, size) = inspect::range(&self.0.carrier().0, LIST, scan).await?;
        let mut marks = Vec::new();
        for row in rows.iter().map(Some) {
            let Ok(name) = str::from_utf8(column(row, "name")?) else { continue };
            let left = Duration::try_from_secs_f64(column(row, "seconds")?).unwrap_or_default();
            marks.push(StoredMark::new(
                name.into(),
                String::from_utf8_lossy(column(row, "details")?).into(),
                left,
            ));
        }
        let next = marks.last().filter(|_| rows.len() == size).map(|mark| mark.name.clone());
        Ok((marks, next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        Ok(matches!(self.0.urgent(Step::Clear(name.into())).await?, Answer::Present { .. }))
    }
}
