//! Sends the steps that are already waiting as one script call. Nothing is ever held back for more to come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leasehold_core::Result;
use leasehold_core::backend::{Moment, Runtime};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::layout::Shard;
use crate::step::{Outcome, Runner, Step};

/// Small enough that the server works on one batch while the client reads the answers to another.
const BATCH_SIZE: usize = 32;

/// How many calls a shard may have on their way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// With this many, further steps gather.
    partial: usize,
    /// With this many, even a full batch waits.
    full: usize,
}

impl Window {
    pub(crate) const PIPELINED: Self = Self { partial: 2, full: 16 };
    /// A step is sent only after those before it have been answered or given up.
    pub(crate) const ORDERED: Self = Self { partial: 1, full: 1 };
}

/// Closes without an outcome if the step waited too long to be sent, or the driver has ended.
pub(crate) type Ticket = oneshot::Receiver<Result<Outcome>>;
type Sender = oneshot::Sender<Result<Outcome>>;

#[derive(Debug)]
struct Job {
    step: Step,
    since: Moment,
    reply: Sender,
}

#[derive(Debug)]
pub(crate) struct Batcher {
    /// The jobs of each shard, and no shard once the driver has ended.
    waiting: Mutex<Vec<Line>>,
    submitted: Notify,
    answered: Notify,
    runtime: Runtime,
}

#[derive(Debug, Default)]
struct Line {
    jobs: VecDeque<Job>,
    in_flight: usize,
}

/// Turns waiting and later jobs away when the driver ends, even if it never ran.
struct Driving(Arc<Batcher>);

impl Drop for Driving {
    fn drop(&mut self) {
        let abandoned = std::mem::take(&mut *self.0.waiting.lock());
        drop(abandoned);
    }
}

impl Batcher {
    /// A batcher, and the driver that must run for it to send anything.
    pub(crate) fn new(
        runner: Arc<Runner>,
        window: Window,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + use<>) {
        let keyspace = &runner.pool.keyspace;
        let batcher = Arc::new(Self {
            waiting: Mutex::new((0..keyspace.layout.shards()).map(|_| Line::default()).collect()),
            submitted: Notify::new(),
            answered: Notify::new(),
            runtime: keyspace.runtime.clone(),
        });
        let driving = Driving(batcher.clone());
        (batcher, async move {
            let driving = driving;
            driving.0.drive(&runner, window).await;
        })
    }

    /// The step is sent whether or not its ticket is kept.
    pub(crate) fn submit(&self, shard: Shard, step: Step) -> Ticket {
        let (reply, ticket) = oneshot::channel();
        self.extend(shard, [Job { step, since: self.runtime.now(), reply }]);
        ticket
    }

    pub(crate) fn is_driven(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// Passes a shard's unsent steps on if the first has waited for `patience`. Returns whether it did.
    pub(crate) fn hand_over(&self, shard: Shard, patience: Duration, other: &Self) -> bool {
        let now = self.runtime.now();
        let jobs = match self.waiting.lock().get_mut(shard) {
            Some(line) if line.jobs.front().is_some_and(|job| now - job.since >= patience) => {
                std::mem::take(&mut line.jobs)
            }
            _ => return false,
        };
        other.extend(shard, jobs);
        true
    }

    /// Resolves once no step waits or is on its way.
    pub(crate) async fn flushed(&self) {
        loop {
            let answered = self.answered.notified();
            if self.waiting.lock().iter().all(|line| line.jobs.is_empty() && line.in_flight == 0) {
                return;
            }
            answered.await;
        }
    }

    fn extend(&self, shard: Shard, jobs: impl IntoIterator<Item = Job>) {
        if let Some(line) = self.waiting.lock().get_mut(shard) {
            line.jobs.extend(jobs);
        }
        self.submitted.notify_one();
    }

    async fn drive(&self, runner: &Runner, window: Window) {
        let mut flights = FuturesUnordered::new();
        loop {
            for (shard, line) in self.waiting.lock().iter_mut().enumerate() {
                while !line.jobs.is_empty()
                    && line.in_flight
                        < if line.jobs.len() < BATCH_SIZE { window.partial } else { window.full }
                {
                    let jobs: Vec<_> = line.jobs.drain(..line.jobs.len().min(BATCH_SIZE)).collect();
                    line.in_flight += 1;
                    flights.push(fly(runner, shard, jobs));
                    if line.jobs.is_empty() {
                        line.jobs.shrink_to(4 * BATCH_SIZE);
                    }
                }
            }
            tokio::select! {
                biased;
                Some(shard) = flights.next() => {
                    if let Some(line) = self.waiting.lock().get_mut(shard) {
                        line.in_flight -= 1;
                    }
                    self.answered.notify_waiters();
                }
                () = self.submitted.notified() => {}
            }
        }
    }
}

async fn fly(runner: &Runner, shard: Shard, jobs: Vec<Job>) -> Shard {
    let keyspace = &runner.pool.keyspace;
    let (now, timeout) = (keyspace.runtime.now(), keyspace.request_timeout);
    // The callers of older jobs have given up, and may have cleaned up after them.
    let timely = jobs.into_iter().filter(|job| now - job.since < timeout);
    let (steps, replies): (Vec<Step>, Vec<Sender>) = timely.map(|job| (job.step, job.reply)).unzip();
    if !steps.is_empty() {
        match runner.run(shard, &steps, timeout).await {
            Ok(outcomes) => replies.into_iter().zip(outcomes).for_each(|(reply, it)| drop(reply.send(it))),
            Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
        }
    }
    shard
}
