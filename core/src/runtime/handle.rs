//! The way to a client's thread: messages, tasks, timers and reports.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::thread::{self, ThreadId};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use parking_lot::RwLock;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::clock::{Clock, Moment};
use super::relay::Relay;
use crate::{Error, ErrorKind, Result};

/// How long the end of a client waits for its log events, which a stuck subscriber may never take.
const LOG_FLUSH: Duration = Duration::from_millis(100);

/// tokio makes a task yield after so many calls to receive, however much each returns. With one message a call, the inbox
/// would be filled faster than it is emptied, and the calls of a flood would spend their time there, unseen by the scheduler.
const MESSAGES_AT_ONCE: usize = 8;

/// A runtime that has been shut down, and so cancels every task that it is given.
static STOPPED: LazyLock<Handle> = LazyLock::new(|| {
    let runtime =
        Builder::new_current_thread().build().expect("a runtime without drivers needs nothing that can fail");
    let handle = runtime.handle().clone();
    runtime.shutdown_background();
    handle
});

/// Where a client's background work runs, and the clock of its deadlines.
///
/// Its timers work from any thread or runtime. When the client is closed or has gone, its tasks are cancelled and its
/// timers end at once.
#[derive(Clone, Debug)]
pub struct Runtime(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` once it has stopped. A tokio handle that was kept would keep the thread's descriptors open.
    running: RwLock<Option<Running>>,
    clock: Clock,
    skipped_ms: AtomicU64,
    process: u32,
    fork: forkguard::Guard,
    /// Set if it has a thread of its own.
    thread: Option<ThreadId>,
}

type Message = Box<dyn FnOnce() + Send>;

#[derive(Debug)]
struct Running {
    handle: Handle,
    inbox: mpsc::UnboundedSender<Message>,
    relay: Option<Relay>,
}

impl Runtime {
    /// With a relay, it takes the current thread for its own. It takes messages until `stop` is cancelled.
    pub(super) fn new(handle: Handle, clock: Clock, relay: Option<Relay>, stop: CancellationToken) -> Self {
        let (inbox, messages) = mpsc::unbounded_channel();
        handle.spawn(carry_out(messages, stop));
        Self(Arc::new(Shared {
            thread: relay.as_ref().map(|_| thread::current().id()),
            running: RwLock::new(Some(Running { handle, inbox, relay })),
            clock,
            skipped_ms: AtomicU64::new(0),
            process: std::process::id(),
            fork: forkguard::new(),
        }))
    }

    /// Call it before the tokio runtime is shut down, since polling a timer of that runtime would then panic.
    pub(super) fn stop(&self) {
        self.0.running.write().take();
    }

    /// The time now. Take it before a request is sent, for [`Claim::confirm`](crate::backend::Claim::confirm).
    pub fn now(&self) -> Moment {
        self.0.clock.now() + Duration::from_millis(self.0.skipped_ms.load(Ordering::Relaxed))
    }

    /// The date by this host's clock.
    pub(crate) fn date(&self) -> SystemTime {
        self.0.clock.date()
    }

    /// Starts a background task.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        // tokio would copy it several times over, and compile its harness anew for each type.
        let task = task.boxed();
        match &*self.0.running.read_recursive() {
            Some(running) => running.handle.spawn(task),
            None => STOPPED.spawn(task),
        }
    }

    /// Sends the client's thread a message, which it carries out after all earlier ones. Once that thread has ended,
    /// the message is dropped.
    pub(crate) fn post(&self, message: impl FnOnce() + Send + 'static) {
        // Sent under the lock, it cannot slip into an inbox that has just been emptied for the last time.
        if let Some(running) = &*self.0.running.read_recursive() {
            let _ = running.inbox.send(Box::new(message));
        }
    }

    /// Posts a message whose result becomes a task. Where the client's tasks run, `begin` is called at once, as it must
    /// come before the messages that are waiting.
    pub(crate) fn post_task<F>(&self, begin: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.runs_elsewhere() {
            self.post(move || drop(tokio::spawn(begin().boxed())));
        } else {
            self.spawn(begin());
        }
    }

    /// The way to cancel a posted task: the receiver ends once the other value has been dropped.
    pub(crate) fn cancellation(&self) -> (CancelOnDrop<'_>, oneshot::Receiver<()>) {
        let (stop, stopped) = oneshot::channel();
        (CancelOnDrop { runtime: self, stop: Some(stop) }, stopped)
    }

    /// A timer that starts now.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        let shared = self.0.clone();
        // Boxed, so that a call has no room to keep for the limits that it has not set.
        let mut timer = shared.running.read_recursive().as_ref().map(|running| {
            let _context = running.handle.enter();
            Box::pin(tokio::time::sleep(duration))
        });
        poll_fn(move |context| match (&*shared.running.read_recursive(), &mut timer) {
            (Some(_), Some(timer)) => timer.poll_unpin(context),
            _ => Poll::Ready(()),
        })
    }

    /// Awaits a request, and fails as [unavailable](crate::ErrorKind::Unavailable) if it takes longer than `limit`.
    /// The request is dropped then, and when this is cancelled.
    pub async fn timeout<T>(&self, limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = request => result,
            () = async { self.sleep(limit).await } => Err(Error::no_answer_within(limit)),
        }
    }

    /// For tests: moves the clock forward while timers stand still, as a suspend of the machine does.
    #[doc(hidden)]
    pub fn simulate_suspend(&self, duration: Duration) {
        let skipped = u32::try_from(duration.as_millis()).unwrap_or(u32::MAX);
        self.0.skipped_ms.fetch_add(skipped.into(), Ordering::Relaxed);
    }

    /// Has the client's thread do `work`, whether or not this is polled again. Dropping this cancels the work.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.ensure_not_inherited()?;
        AbortOnDropHandle::new(self.spawn(work)).await.map_err(Error::of_task)?
    }

    /// Starts `work` on the client's thread, and sees it through even if its answer is dropped.
    pub(crate) fn detach<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        self.spawn(work).map(|ended| ended.map_err(Error::of_task)?)
    }

    /// Resolves at `deadline`, or never.
    pub(crate) async fn sleep_until(&self, deadline: Option<Moment>) {
        match deadline {
            Some(deadline) => self.sleep(deadline - self.now()).await,
            None => pending().await,
        }
    }

    /// Awaits `work` for no longer than `limit`.
    pub(crate) async fn within(&self, limit: Duration, work: impl Future<Output = ()>) {
        let _ = self.timeout(limit, work.map(Ok)).await;
    }

    /// Whether this process is a fork of the one that made the client. A fork has the client's memory and its
    /// connections, but not its thread.
    pub(crate) fn is_inherited(&self) -> bool {
        // Asking resets a guard, so a copy is asked.
        self.0.fork.clone().detected_fork()
    }

    /// The id of the process that made the client.
    pub(crate) fn process_id(&self) -> u32 {
        self.0.process
    }

    pub(crate) fn ensure_not_inherited(&self) -> Result<()> {
        if self.is_inherited() {
            let message = "the client was inherited through fork(), and stays its parent's; make a new one";
            return Err(Error::new(ErrorKind::Closed, message));
        }
        Ok(())
    }

    /// Whether background tasks make progress while the current thread blocks.
    pub(crate) fn runs_elsewhere(&self) -> bool {
        self.0.thread.is_some_and(|own| own != thread::current().id())
    }

    /// Logs or counts something where a subscriber or recorder that blocks holds up no lock.
    pub(crate) fn report(&self, report: impl FnOnce() + Send + 'static) {
        match self.relay() {
            Some(relay) => relay.pass(report),
            None => report(),
        }
    }

    /// Resolves once all that was reported has been written, or it is plain that the log is stuck.
    pub(crate) async fn reports_written(&self) {
        if self.relay().is_some_and(|relay| relay.has_begun()) {
            let (done, written) = oneshot::channel::<()>();
            self.report(|| drop(done));
            self.within(LOG_FLUSH, written.map(drop)).await;
        }
    }

    fn relay(&self) -> Option<Relay> {
        self.0.running.read_recursive().as_ref()?.relay.clone()
    }
}

async fn carry_out(mut messages: mpsc::UnboundedReceiver<Message>, stop: CancellationToken) {
    let drain = async |messages: &mut mpsc::UnboundedReceiver<Message>| {
        let mut received = Vec::new();
        while messages.recv_many(&mut received, MESSAGES_AT_ONCE).await > 0 {
            for message in received.drain(..) {
                // A backend that panics must not take every later call with it.
                let _ = catch_unwind(AssertUnwindSafe(message));
            }
        }
    };
    stop.run_until_cancelled(drain(&mut messages)).await;
    // One that is being sent just now would otherwise stay in the channel, and its caller wait for ever.
    messages.close();
    drain(&mut messages).await;
}

/// Cancels its task when it is dropped. That is a message too, so that it comes before the caller's next call.
pub(crate) struct CancelOnDrop<'a> {
    runtime: &'a Runtime,
    stop: Option<oneshot::Sender<()>>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(stop) = self.stop.take().filter(|stop| !stop.is_closed()) else { return };
        if self.runtime.is_inherited() {
            // The task is the parent's, whose thread must not be woken.
            std::mem::forget(stop);
        } else {
            self.runtime.post(move || drop(stop));
        }
    }
}
