//! The date and the marks of a simulated store, for the seeds that need them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leasehold::backend::StoredMark;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Calendar {
    began: Instant,
    /// Each with its details, and when it ends.
    pub marks: BTreeMap<String, (String, Instant)>,
}

impl Calendar {
    pub fn new() -> Self {
        Self { began: Instant::now(), marks: BTreeMap::new() }
    }

    pub fn date(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(2_000_000_000) + self.began.elapsed()
    }

    pub fn read(&self, chosen: impl Fn(&str) -> bool) -> Vec<StoredMark> {
        let live = self.marks.iter().filter(|(name, (_, end))| chosen(name) && *end > Instant::now());
        live.map(|(name, (details, end))| {
            StoredMark::new(name.clone(), details.clone(), *end - Instant::now())
        })
        .collect()
    }
}
