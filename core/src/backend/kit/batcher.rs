//! Merges the requests that are waiting into batches. With nothing under way, a request is sent at once.
//!
//! Callers send jobs to one worker task, which the first of them starts. It makes batches of the jobs that are waiting,
//! and drives those. The client has already ordered and bounded its calls, so jobs have neither priorities nor a limit.

use std::collections::VecDeque;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::claim::Claim;
use crate::error::{Error, Result};
use crate::runtime::{Moment, Runtime};

/// How long requests gather behind a batch while the window has room. A batch that takes longer may be stuck.
const GATHER: Duration = Duration::from_millis(5);

/// For how many jobs an idle queue keeps room. A backend may have many batchers, each of which has seen a burst.
const IDLE_CAPACITY: usize = 64;

/// What a [`Batcher`] sends its batches with.
pub trait Carrier: Send + Sync + Sized + 'static {
    /// One call's part of a batch.
    type Request: Send + 'static;
    /// The answer to that.
    type Reply: Send + 'static;

    /// How much of [`Window::batch`] a request takes up.
    fn weight(&self, _request: &Self::Request) -> usize {
        1
    }

    /// Whether a request can go with those in a batch. One that cannot goes with a later batch.
    fn fits(&self, _batch: &[Job<Self>], _request: &Self::Request) -> bool {
        true
    }

    /// Sends a batch and [answers](Job::answer) its jobs, in bounded time. Returns those that are to be sent again.
    fn carry(&self, batch: Vec<Job<Self>>) -> impl Future<Output = Vec<Job<Self>>> + Send;
}

/// How much a [`Batcher`] has under way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Window {
    /// The most [weight](Carrier::weight) in a batch of several requests.
    pub batch: usize,
    /// How many batches may be under way before only full ones are sent. The default is 8. More hide a network's
    /// delay better, and make each batch smaller.
    pub partial: usize,
    /// How many batches may be under way in all. The default is 16.
    pub full: usize,
    /// A job that [`Carrier::carry`] returns is sent again only if it is younger than this.
    pub patience: Duration,
}

impl Window {
    /// A window with the defaults.
    pub fn new(batch: usize, patience: Duration) -> Self {
        Self { batch, partial: 8, full: 16, patience }
    }
}

/// A request, and the way back to its caller.
pub struct Job<C: Carrier> {
    /// What is asked for.
    pub request: C::Request,
    purpose: Purpose,
    queued_at: Moment,
    reply: oneshot::Sender<Result<C::Reply>>,
}

/// What a job is for, which says when it need no longer be sent.
#[derive(Debug)]
enum Purpose {
    Place(Arc<Claim>),
    Ask,
    Urgent,
}

impl<C: Carrier> Job<C> {
    /// Answers the caller. A job that is dropped instead fails as unavailable.
    pub fn answer(self, reply: Result<C::Reply>) {
        let _ = self.reply.send(reply);
    }

    /// Whether it is still to be sent. An [urgent](Batcher::urgent) job always is.
    pub fn is_wanted(&self) -> bool {
        match &self.purpose {
            Purpose::Place(claim) => claim.is_wanted() && !self.reply.is_closed(),
            Purpose::Ask => !self.reply.is_closed(),
            Purpose::Urgent => true,
        }
    }
}

/// Sends requests in batches, in the order of their arrival. Its clones are the same batcher.
pub struct Batcher<C: Carrier> {
    shared: Arc<Shared<C>>,
    /// The way to the worker, once a job has started that.
    jobs: Arc<OnceLock<mpsc::UnboundedSender<Job<C>>>>,
}

struct Shared<C: Carrier> {
    carrier: C,
    window: Window,
    runtime: Runtime,
    /// Locked while a batch is being put together.
    batching: Mutex<()>,
}

/// What the worker knows of the batches that it has sent.
struct Load {
    /// The batches under way.
    batches: usize,
    /// The jobs in them.
    jobs: usize,
    last_sent: Moment,
    /// The last batch could not take all that was waiting.
    left_some: bool,
}

/// When the next batch may be sent.
enum Next {
    Now,
    At(Moment),
    /// Not before a job arrives or a batch ends.
    Later,
}

impl<C: Carrier> Batcher<C> {
    /// A batcher whose batches are carried on `runtime`.
    pub fn new(carrier: C, window: Window, runtime: Runtime) -> Self {
        let shared = Shared { carrier, window, runtime, batching: Mutex::default() };
        Self { shared: Arc::new(shared), jobs: Arc::default() }
    }

    /// What it sends with.
    pub fn carrier(&self) -> &C {
        &self.shared.carrier
    }

    /// Queues a request that places a claim. It is never sent once the claim is not [wanted](Claim::is_wanted), or
    /// the future is dropped. A batch that is under way is seen through in any case.
    pub fn place(
        &self,
        claim: &Arc<Claim>,
        request: C::Request,
    ) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        self.submit(Purpose::Place(claim.clone()), request)
    }

    /// Queues a request that is never sent once the future is dropped, so that its repeats do not pile up.
    #[doc(hidden)]
    pub fn ask(&self, request: C::Request) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        self.submit(Purpose::Ask, request)
    }

    /// Queues a request that is sent even if the future is dropped, such as a release.
    pub fn urgent(&self, request: C::Request) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        self.submit(Purpose::Urgent, request)
    }

    /// Whether a request that [places](Self::place) the claim was ever sent. If not, its release should send nothing,
    /// or the releases of a flood of calls that gave up would crowd out the acquires.
    pub fn has_sent(&self, claim: &Claim) -> bool {
        // Waits for a batch that is being put together, which may have seen the claim while it was still wanted.
        let _batching = self.shared.batching.lock();
        claim.was_batched.load(Relaxed)
    }

    fn submit(
        &self,
        purpose: Purpose,
        request: C::Request,
    ) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        let runtime = &self.shared.runtime;
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, arrivals) = mpsc::unbounded_channel();
            runtime.spawn(self.shared.clone().work(arrivals));
            jobs
        });
        let (reply, answer) = oneshot::channel();
        let _ = jobs.send(Job { request, purpose, queued_at: runtime.now(), reply });
        answer.map(|answer| {
            answer.unwrap_or_else(|_| Err(Error::unavailable("the request could not be sent in time")))
        })
    }
}

impl<C: Carrier> Shared<C> {
    /// The worker. It ends once the batcher has been dropped, and its last job is done.
    async fn work(self: Arc<Self>, mut arrivals: mpsc::UnboundedReceiver<Job<C>>) {
        let mut waiting = VecDeque::new();
        let mut under_way = FuturesUnordered::new();
        let mut load = Load { batches: 0, jobs: 0, last_sent: Moment::START, left_some: false };
        loop {
            while let Ok(job) = arrivals.try_recv() {
                waiting.push_back(job);
            }
            let send_at = match self.next(&waiting, &load) {
                Next::Now => {
                    let batch = self.take_batch(&mut waiting);
                    load.left_some = !waiting.is_empty();
                    if !batch.is_empty() {
                        load.batches += 1;
                        load.jobs += batch.len();
                        load.last_sent = self.runtime.now();
                        // Boxed, as the set would copy it several times over.
                        under_way.push(Box::pin(self.carry(batch)));
                    }
                    continue;
                }
                Next::At(moment) => Some(moment),
                Next::Later => None,
            };
            if waiting.is_empty() {
                waiting.shrink_to(IDLE_CAPACITY);
            }
            tokio::select! {
                biased;
                Some((size, again)) = under_way.next() => {
                    load.batches -= 1;
                    load.jobs -= size;
                    self.put_back(again, &mut waiting);
                }
                Some(job) = arrivals.recv() => waiting.push_back(job),
                () = self.runtime.sleep_until(send_at), if send_at.is_some() => {}
                else => return,
            }
        }
    }

    fn next(&self, waiting: &VecDeque<Job<C>>, load: &Load) -> Next {
        if waiting.is_empty() || load.batches >= self.window.full.max(1) {
            return Next::Later;
        }
        if load.batches == 0 || load.left_some || self.fill_a_batch(waiting) {
            return Next::Now;
        }
        if load.batches >= self.window.partial {
            return Next::Later;
        }
        // The callers of a large batch come back one by one. If the first took a place in the window for itself, the
        // rest would wait a whole round trip. So jobs gather until they match the average batch under way.
        let gathered_until = load.last_sent + GATHER;
        if waiting.len() * load.batches >= load.jobs || self.runtime.now() >= gathered_until {
            Next::Now
        } else {
            Next::At(gathered_until)
        }
    }

    fn fill_a_batch(&self, waiting: &VecDeque<Job<C>>) -> bool {
        let mut weight = 0;
        waiting.iter().any(|job| {
            weight += self.carrier.weight(&job.request);
            weight >= self.window.batch
        })
    }

    /// Takes the oldest jobs that can go together, and drops those on the way that are no longer wanted.
    fn take_batch(&self, waiting: &mut VecDeque<Job<C>>) -> Vec<Job<C>> {
        let _batching = self.batching.lock();
        let mut batch = Vec::with_capacity(waiting.len().min(self.window.batch));
        let mut passed_over = Vec::new();
        let mut weight = 0;
        while let Some(job) = waiting.pop_front() {
            if !job.is_wanted() {
                continue;
            }
            let weight_with_job = weight + self.carrier.weight(&job.request);
            if !batch.is_empty() && weight_with_job > self.window.batch {
                passed_over.push(job);
                break;
            }
            if !batch.is_empty() && !self.carrier.fits(&batch, &job.request) {
                passed_over.push(job);
                continue;
            }
            if let Purpose::Place(claim) = &job.purpose {
                claim.was_batched.store(true, Relaxed);
            }
            weight = weight_with_job;
            batch.push(job);
        }
        for job in passed_over.into_iter().rev() {
            waiting.push_front(job);
        }
        batch
    }

    /// Returns the size of the batch, and its jobs that are to be sent again.
    async fn carry(&self, batch: Vec<Job<C>>) -> (usize, Vec<Job<C>>) {
        let size = batch.len();
        // A carrier that panics fails its own batch, and must not take the worker with it.
        let carried = AssertUnwindSafe(async { self.carrier.carry(batch).await }).catch_unwind().await;
        (size, carried.unwrap_or_default())
    }

    fn put_back(&self, jobs: Vec<Job<C>>, waiting: &mut VecDeque<Job<C>>) {
        for job in jobs.into_iter().rev() {
            if self.runtime.now() - job.queued_at < self.window.patience {
                waiting.push_front(job);
            }
        }
    }
}

impl<C: Carrier> Clone for Batcher<C> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), jobs: self.jobs.clone() }
    }
}

impl<C: Carrier> fmt::Debug for Batcher<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("window", &self.shared.window).finish_non_exhaustive()
    }
}

impl<C: Carrier> fmt::Debug for Job<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("purpose", &self.purpose).finish_non_exhaustive()
    }
}
