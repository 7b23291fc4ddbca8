//! Takes over the task that moves a client's bytes.
//!
//! Left to itself, that task reconnects with a backoff that can double an outage, goes on doing so after its
//! client was dropped, and keeps the session alive meanwhile. Owning it is the only way to stop it.
//!
//! The task never blocks, so whoever wakes it runs it. A request is then written by its caller's thread, and an
//! answer passed on by the thread that saw it arrive, which saves a thread hop each way.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use spawns_core::{Spawn, Task};
use tokio_util::sync::CancellationToken;
use tracing::Dispatch;
use tracing::level_filters::LevelFilter;
use zookeeper_client::{Client, Error, SessionState, StateWatcher};

/// Does a connection's reading and writing until it halts. Dropping it closes the socket, not the session.
pub struct Pump(Arc<Works>);

struct Works {
    task: Mutex<Option<BoxFuture<'static, ()>>>,
    /// Wakes that have not been served. Whoever raises it from zero serves them all.
    wakes: AtomicUsize,
    state: StateWatcher,
    halted: CancellationToken,
}

#[derive(Default)]
struct Catcher(Mutex<Option<Task>>);

impl Spawn for Catcher {
    fn spawn(&self, task: Task) {
        *self.0.lock() = Some(task);
    }
}

impl Pump {
    /// Awaits `connecting`, and runs the task that it spawns. That keeps `carrier` for as long as it lives.
    pub async fn catch(
        connecting: impl Future<Output = Result<Client, Error>>,
        carrier: impl Send + 'static,
    ) -> Result<(Self, Client), Error> {
        let (catcher, mut connecting) = (Catcher::default(), pin!(connecting));
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&catcher);
            connecting.as_mut().poll(context)
        });
        let client = client.await?;
        let unowned = || Error::UnexpectedError("the client started its task elsewhere".into());
        let task = Box::into_pin(catcher.0.into_inner().ok_or_else(unowned)?.future);
        let task = Mutex::new(Some(AssertUnwindSafe(task).catch_unwind().map(|_| drop(carrier)).boxed()));
        let (state, halted) = (client.state_watcher(), CancellationToken::new());
        let works = Arc::new(Works { task, wakes: AtomicUsize::new(0), state, halted });
        works.wake_by_ref();
        Ok((Self(works), client))
    }

    /// Cancelled once the connection is lost, so that the client never reconnects. Cancelling it halts the pump.
    pub fn halted(&self) -> &CancellationToken {
        &self.0.halted
    }
}

impl Wake for Works {
    fn wake(self: Arc<Self>) {
        let mut unserved = usize::from(self.wakes.fetch_add(1, AcqRel) == 0);
        // A subscriber that blocks must not stop the connection, so the task's own events go nowhere. Setting a
        // subscriber where there is none would turn off `tracing`'s fallback to `log`.
        let listened_to = unserved > 0 && LevelFilter::current() != LevelFilter::OFF;
        let _quiet = listened_to.then(|| tracing::dispatcher::set_default(&Dispatch::none()));
        while unserved > 0 && !self.halted.is_cancelled() {
            let (waker, mut task) = (Waker::from(self.clone()), self.task.lock());
            task.take_if(|task| task.poll_unpin(&mut Context::from_waker(&waker)).is_ready());
            if task.is_none() || self.state.peek_state() != SessionState::SyncConnected {
                self.halted.cancel();
            }
            unserved = self.wakes.fetch_sub(unserved, AcqRel) - unserved;
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.halted.cancel();
        // The task holds its own wakers.
        self.0.task.lock().take();
    }
}
