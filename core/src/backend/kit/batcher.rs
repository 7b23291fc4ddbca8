//! Lets the calls that are waiting share a request. With nothing under way, a call is sent at once.

use std::collections::VecDeque;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::backend::{Claim, Moment, Runtime};
use crate::{Error, Result};

/// A batch that takes longer may be stuck, and no longer makes requests gather behind it.
const BRISK: Duration = Duration::from_millis(5);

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
    /// With this many batches under way, further requests gather. The default is 2. With fewer, they still gather
    /// until they are as many as those under way, or those have taken 5 ms.
    pub partial: usize,
    /// With this many, they wait even if one batch cannot take them all. The default is 16.
    pub full: usize,
    /// A request fails as unavailable, and is not sent, once it has waited this long with no batch done in less time.
    pub patience: Duration,
}

impl Window {
    /// A window with the defaults.
    pub fn new(batch: usize, patience: Duration) -> Self {
        Self { batch, partial: 2, full: 16, patience }
    }
}

/// A request, and the way back to its caller.
pub struct Job<C: Carrier> {
    /// What is asked for.
    pub request: C::Request,
    /// The claim that it would place, unless it is urgent.
    placing: Option<Arc<Claim>>,
    since: Moment,
    reply: oneshot::Sender<Result<C::Reply>>,
}

impl<C: Carrier> Job<C> {
    /// Answers the caller. A job that is dropped instead fails as unavailable.
    pub fn answer(self, reply: Result<C::Reply>) {
        let _ = self.reply.send(reply);
    }

    /// Whether it is still to be sent. An urgent job always is.
    pub fn is_wanted(&self) -> bool {
        self.placing.as_ref().is_none_or(|claim| claim.is_wanted() && !self.reply.is_closed())
    }

    fn board(&self) {
        self.placing.iter().for_each(|claim| claim.was_batched.store(true, Relaxed));
    }
}

/// Sends requests in batches, urgent ones first. Its clones are the same batcher.
pub struct Batcher<C: Carrier>(Arc<Shared<C>>);

struct Shared<C: Carrier> {
    carrier: C,
    window: Window,
    runtime: Runtime,
    state: Mutex<State<C>>,
}

struct State<C: Carrier> {
    /// The urgent jobs, and the rest.
    waiting: [VecDeque<Job<C>>; 2],
    /// Tasks that carry a batch, or are about to.
    couriers: usize,
    /// How many jobs they have boarded, in batches that are still [brisk](BRISK).
    carried: usize,
    /// A courier has yet to take its first batch, and will take what arrives until then.
    summoned: bool,
    /// One batch cannot take all that waits.
    pressing: bool,
    /// When a batch was last done within the patience. Requests that wait behind such batches are in no outage.
    moved: Moment,
}

impl<C: Carrier> Batcher<C> {
    /// A batcher whose batches are carried on `runtime`.
    pub fn new(carrier: C, window: Window, runtime: Runtime) -> Self {
        let state = State {
            waiting: Default::default(),
            couriers: 0,
            carried: 0,
            summoned: false,
            pressing: false,
            moved: Moment::START,
        };
        Self(Arc::new(Shared { carrier, window, runtime, state: Mutex::new(state) }))
    }

    /// What it sends with.
    pub fn carrier(&self) -> &C {
        &self.0.carrier
    }

    /// Queues a request that places a claim. It is never sent once the claim is not [wanted](Claim::is_wanted), or
    /// the future is dropped. A batch that is under way is seen through in any case.
    pub fn place(
        &self,
        claim: &Arc<Claim>,
        request: C::Request,
    ) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        self.submit(Some(claim.clone()), request)
    }

    /// Queues a request ahead of all that place claims, such as a release. It is sent even if the future is dropped.
    pub fn urgent(&self, request: C::Request) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        self.submit(None, request)
    }

    /// Whether a request that [places](Self::place) the claim was ever sent. If not, its release should send nothing:
    /// releases go first, and those of a flood would crowd out every acquire.
    pub fn has_sent(&self, claim: &Claim) -> bool {
        // A batch that is being put together may have seen the claim while it was still wanted.
        let _state = self.0.state.lock();
        claim.was_batched.load(Relaxed)
    }

    fn submit(
        &self,
        placing: Option<Arc<Claim>>,
        request: C::Request,
    ) -> impl Future<Output = Result<C::Reply>> + Send + use<C> {
        let Shared { window, runtime, state, .. } = &*self.0;
        let (reply, answer) = oneshot::channel();
        let job = Job { request, placing, since: runtime.now(), reply };
        let mut state = state.lock();
        state.waiting[usize::from(job.placing.is_some())].push_back(job);
        state.pressing |= state.count_waiting() >= window.batch;
        self.0.summon(state);
        async move {
            answer.await.unwrap_or_else(|_| Err(Error::unavailable("the request could not be sent in time")))
        }
    }
}

impl<C: Carrier> Shared<C> {
    fn has_room(&self, state: &State<C>, others: usize) -> bool {
        if state.pressing {
            return others < self.window.full;
        }
        // The callers of a large batch come back one by one. The first must not take a request for itself.
        others < self.window.partial && state.count_waiting() >= state.carried
    }

    /// Starts a courier if jobs wait, and the window has room for one.
    fn summon(self: &Arc<Self>, mut state: parking_lot::MutexGuard<'_, State<C>>) {
        if state.count_waiting() > 0 && !state.summoned && self.has_room(&state, state.couriers) {
            (state.summoned, state.couriers) = (true, state.couriers + 1);
            drop(state);
            self.runtime.spawn(Courier::new(self).serve());
        }
    }

    /// Lets the jobs go that have gathered behind a batch of this size.
    fn lag(self: &Arc<Self>, load: &mut usize) {
        let mut state = self.state.lock();
        state.carried -= std::mem::take(load);
        self.summon(state);
    }

    /// Takes the next batch, after putting back the jobs that are to go again. `load` is the size of the last.
    fn board(self: &Arc<Self>, load: &mut usize, again: Vec<Job<C>>) -> Vec<Job<C>> {
        let (now, mut state) = (self.runtime.now(), self.state.lock());
        let (mut batch, mut weight) = (Vec::new(), 0);
        state.put_back(again);
        state.carried -= std::mem::take(load);
        if !self.has_room(&state, state.couriers - 1) {
            return batch;
        }
        let moved = state.moved;
        for jobs in &mut state.waiting {
            jobs.retain(|job| job.is_wanted() && now - job.since.max(moved) < self.window.patience);
            let mut next = 0;
            while let Some(Job { request, .. }) = jobs.get(next) {
                let with_it = weight + self.carrier.weight(request);
                if !batch.is_empty() && with_it > self.window.batch {
                    break;
                } else if batch.is_empty() || self.carrier.fits(&batch, request) {
                    batch.extend(jobs.remove(next));
                    weight = with_it;
                } else {
                    next += 1;
                }
            }
        }
        batch.iter().for_each(Job::board);
        state.pressing = state.count_waiting() > 0;
        *load = batch.len();
        state.carried += *load;
        self.summon(state);
        batch
    }
}

impl<C: Carrier> State<C> {
    fn count_waiting(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    fn put_back(&mut self, jobs: Vec<Job<C>>) {
        for job in jobs.into_iter().rev() {
            self.waiting[usize::from(job.placing.is_some())].push_front(job);
        }
    }
}

/// A place in the window.
struct Courier<C: Carrier> {
    shared: Arc<Shared<C>>,
    /// Its part of [`State::carried`].
    load: usize,
}

impl<C: Carrier> Courier<C> {
    fn new(shared: &Arc<Shared<C>>) -> Self {
        Self { shared: shared.clone(), load: 0 }
    }

    async fn serve(mut self) {
        let Self { shared, load } = &mut self;
        shared.state.lock().summoned = false;
        let mut batch = shared.board(load, Vec::new());
        while !batch.is_empty() {
            let (began, mut carrying) = (shared.runtime.now(), pin!(shared.carrier.carry(batch)));
            let again = tokio::select! {
                biased;
                again = &mut carrying => again,
                () = async { shared.runtime.sleep(BRISK).await }, if *load > 1 => {
                    shared.lag(load);
                    carrying.await
                }
            };
            let now = shared.runtime.now();
            // Jobs that keep coming back must not keep themselves alive.
            if again.is_empty() && now - began < shared.window.patience {
                shared.state.lock().moved = now;
            }
            batch = shared.board(load, again);
        }
    }
}

impl<C: Carrier> Drop for Courier<C> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.couriers -= 1;
        state.carried -= self.load;
        // Only a runtime that has ended drops a courier that is summoned and the last. Nothing is sent any more.
        if state.summoned && state.couriers == 0 {
            state.waiting = Default::default();
            state.summoned = false;
        }
        // A backend may have many batchers, so one that is idle keeps no memory.
        if state.couriers == 0 {
            state.waiting.iter_mut().for_each(VecDeque::shrink_to_fit);
        }
        self.shared.summon(state);
    }
}

impl<C: Carrier> Clone for Batcher<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Carrier> fmt::Debug for Batcher<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("window", &self.0.window).finish_non_exhaustive()
    }
}

impl<C: Carrier> fmt::Debug for Job<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("placing", &self.placing).finish_non_exhaustive()
    }
}
