//! The calls that each kind of job makes.

use std::time::Duration;

use leasehold::{ErrorKind, Mode};
use tokio::time::{sleep, timeout};

use super::hold::Hold;
use super::plan::{Job, busy_names};
use super::service::serve;
use super::worker::Worker;
use crate::Result;
use crate::history::{Event, Time};

const PERMITS: u32 = 2;
const BRIEF_HOLD: Duration = Duration::from_millis(15);
/// Keeps a job that is refused at once from spinning.
const REST_AFTER_FAILURE: Duration = Duration::from_millis(100);

type Taken = leasehold::Result<Option<Hold>>;

impl Worker<'_> {
    pub async fn run(mut self, job: &Job) -> Result<()> {
        while !self.wire.is_finishing() {
            let asked = Time::now();
            let (name, taken, length) = match job {
                Job::Mix { prefix } => {
                    let (name, taken) = self.mix(prefix).await;
                    (name, taken, self.up_to(BRIEF_HOLD))
                }
                Job::Queue { name, longest } => {
                    let taken = self.locks.lock(name).await.map(Hold::One).map(Some);
                    (name.clone(), taken, self.up_to(*longest))
                }
                Job::Grab { names, longest } => {
                    let name = self.rng.choice(names).ok_or("a job has no name to grab")?;
                    let taken = self.locks.try_lock(name).await.map(|guard| guard.map(Hold::One));
                    (name.clone(), taken, self.up_to(*longest))
                }
                Job::Lead { name } => {
                    let term = self.locks.election(name).campaign("soak").await;
                    (name.clone(), term.map(|term| Some(Hold::Term(name.clone(), term))), Duration::MAX)
                }
                Job::Serve { prefix } => return serve(self.locks, self.wire, self.job, prefix).await,
                Job::Cutover { prefix } => return self.cut_over(prefix).await,
            };
            let outcome = match taken {
                Ok(Some(hold)) => self.work(hold, asked, length).await,
                other => other.map(drop),
            };
            if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::Busy) {
                let (kind, message) = (error.kind().as_str().into(), error.to_string());
                self.wire.note(Time::now(), Event::Failed { name, asked, kind, message });
                sleep(REST_AFTER_FAILURE).await;
            }
            sleep(self.up_to(self.rest)).await;
        }
        Ok(())
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    /// Returns the first name that it asked for, and what came of it.
    async fn mix(&mut self, prefix: &str) -> (String, Taken) {
        let [mut names @ .., pool] = busy_names(prefix);
        self.rng.shuffle(&mut names);
        let [name, second, _] = names;
        let offers = self.locks.guarantees(&name).ok();
        let (name, mode) = match self.rng.u8(..20) {
            0..2 => {
                let taken = self.locks.lock_all([&name, &second]).await;
                return (name, taken.map(Hold::Many).map(Some));
            }
            2..5 if offers.is_some_and(|offers| offers.shared) => (name, Mode::Shared),
            5..8 if offers.is_some_and(|offers| offers.permits) => (pool, Mode::Permits(PERMITS)),
            8 => (pool, Mode::Exclusive),
            _ => (name, Mode::Exclusive),
        };
        let request = self.locks.request(&name).mode(mode);
        let guard = match self.rng.u8(..10) {
            0 => request.try_acquire().await,
            1 => request.wait(self.up_to(Duration::from_millis(500))).acquire().await.map(Some),
            // Cancels the call, often while its request is in flight.
            2 => timeout(self.up_to(Duration::from_millis(5)), request.acquire()).await.ok().transpose(),
            _ => request.acquire().await.map(Some),
        };
        (name, guard.map(|guard| guard.map(Hold::One)))
    }

    async fn cut_over(&self, prefix: &str) -> Result<()> {
        let wire = self.wire.clone();
        let cutover = self.locks.cutover(prefix).on_progress(move |progress| {
            wire.note(Time::now(), Event::Waiting { claims: progress.remaining.len() });
        });
        Ok(cutover.run().await?)
    }
}
