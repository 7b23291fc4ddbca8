//! Runs a case from its needs to its clean-up.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{ErrorKind, Mode};
use tokio::sync::{RwLock, Semaphore};
use tokio::task::LocalSet;

use crate::check::{Checked, Failure, refused, within};
use crate::stage::{NAME, Stage};
use crate::{Case, Fixture, Need, Verdict};

/// Far beyond any case's own waits, for a call that hangs.
const CASE_LIMIT: Duration = Duration::from_secs(180);

/// How many cases may be making their first request. A slow machine so starts fewer cases a second.
const STARTING_AT_ONCE: usize = 3;

/// Runs cases on one fixture, from any number of threads.
pub struct Runner {
    topology: String,
    fixture: Arc<dyn Fixture>,
    namespace_prefix: String,
    /// Written by a case that restarts the store, and read by the others.
    store: RwLock<()>,
    starting: Semaphore,
}

impl Runner {
    /// A runner for a fixture. Cases that need [`Need::Process`] run only in a [`Suite`](crate::Suite) that
    /// knows the fixture by this name.
    pub fn new(topology: impl Into<String>, fixture: impl Fixture) -> Self {
        Self {
            topology: topology.into(),
            fixture: Arc::new(fixture),
            namespace_prefix: "case".into(),
            store: RwLock::default(),
            starting: Semaphore::new(STARTING_AT_ONCE),
        }
    }

    pub(crate) fn with_namespace_prefix(self, namespace_prefix: String) -> Self {
        Self { namespace_prefix, ..self }
    }

    pub(crate) fn topology(&self) -> &str {
        &self.topology
    }

    pub(crate) fn fixture(&self) -> &dyn Fixture {
        &*self.fixture
    }

    /// Runs a case in a new namespace. It blocks, on a runtime of its own, so call it outside of any other.
    pub fn run(&self, case: &Case) -> Verdict {
        self.run_until(case, pending()).unwrap_or_else(|| Verdict::Failed("the case was stopped".into()))
    }

    /// Gives no verdict if `stop` came first and the clean-up worked.
    pub(crate) fn run_until(&self, case: &Case, stop: impl Future<Output = ()>) -> Option<Verdict> {
        if let Some(need) =
            case.needs.iter().find(|need| !need.is_guarantee() && !self.fixture.offers(**need))
        {
            return Some(Verdict::NotTestable(format!("needs {need}")));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let outcome = runtime.map_err(Failure::from).and_then(|it| it.block_on(self.stage(case, stop)));
        outcome.unwrap_or_else(|Failure(reason)| Some(Verdict::Failed(reason)))
    }

    async fn stage(&self, case: &Case, stop: impl Future<Output = ()>) -> Checked<Option<Verdict>> {
        let _turn = if case.needs.contains(&Need::Restart) {
            (Some(self.store.write().await), None)
        } else {
            (None, Some(self.store.read().await))
        };
        let namespace = format!("{}-{:010x}", self.namespace_prefix, fastrand::u64(..1 << 40));
        let stage = Stage::new(&self.topology, self.fixture.clone(), namespace).await?;
        let tasks = LocalSet::new();
        let played = AssertUnwindSafe(tasks.run_until(self.play(case, &stage))).catch_unwind();
        let verdict = tokio::select! {
            biased;
            () = stop => Ok(None),
            played = played => played.unwrap_or_else(|_| Err("the case panicked".into())).map(Some),
        };
        // Ends the case's tasks, and with them their guards.
        drop(tasks);
        match (verdict, within(CASE_LIMIT, "the clean-up", stage.strike()).await.flatten()) {
            (verdict, Ok(())) => verdict,
            (Ok(_), Err(left)) => Err(left),
            (Err(Failure(reason)), Err(Failure(left))) => Err(Failure(format!("{reason}; then {left}"))),
        }
    }

    async fn play(&self, case: &Case, stage: &Stage) -> Checked<Verdict> {
        for need in case.needs {
            let mode = match need {
                Need::Fair if !stage.guarantees.fair => None,
                Need::Shared if !stage.guarantees.shared => Some(Mode::Shared),
                Need::Permits if !stage.guarantees.permits => Some(Mode::Permits(2)),
                Need::Marks if !stage.keeps_marks().await => None,
                _ => continue,
            };
            if let Some(mode) = mode {
                let attempt = stage.rival.request(NAME).mode(mode).try_acquire().await;
                refused(ErrorKind::Unsupported, "a request for an undeclared mode", attempt)?;
            }
            return Ok(Verdict::NotOffered(format!("the store does not declare {need}")));
        }
        let starting = self.starting.acquire().await?;
        within(CASE_LIMIT, "a first lock", stage.rival.lock("first")).await??.release().await?;
        drop(starting);
        within(CASE_LIMIT, "the case to end", (case.body)(stage)).await??;
        Ok(stage.lacks.get().map_or(Verdict::Passed, |lack| Verdict::NotTestable(format!("needs {lack}"))))
    }
}
