//! Takes over the task that moves a client's bytes, and runs it on leasehold's runtime.
//!
//! Left to itself, that task reconnects with a backoff that can double an outage, goes on doing so after its
//! client was dropped, and keeps the session alive meanwhile. Owning it is the only way to stop it.

use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use leasehold_core::backend::Runtime;
use parking_lot::Mutex;
use spawns_core::{Spawn, Task};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Client, Error};

/// Does a connection's reading and writing until it halts. Dropping it closes the socket, not the session.
pub struct IoTask {
    halted: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

/// An executor that only keeps the task that it is given.
#[derive(Default)]
struct Capture(Mutex<Option<Task>>);

impl Spawn for Capture {
    fn spawn(&self, task: Task) {
        *self.0.lock() = Some(task);
    }
}

impl IoTask {
    /// Awaits `connecting`, and runs the task that it spawns. `transport` is dropped with that task.
    pub async fn start(
        connecting: impl Future<Output = Result<Client, Error>>,
        transport: impl Send + 'static,
        runtime: &Runtime,
    ) -> Result<(Self, Client), Error> {
        let capture = Capture::default();
        let mut connecting = pin!(connecting);
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&capture);
            connecting.as_mut().poll(context)
        });
        let client = client.await?;
        let Some(captured) = capture.0.into_inner() else {
            return Err(Error::UnexpectedError("the client started its task elsewhere".into()));
        };
        let mut io = AssertUnwindSafe(Box::into_pin(captured.future)).catch_unwind();
        let mut state = client.state_watcher();
        let halted = CancellationToken::new();
        let halt = halted.clone();
        let task = runtime.spawn(async move {
            let _transport = transport;
            tokio::select! {
                biased;
                () = halt.cancelled() => {}
                // The client is connected now, so any other state means that the connection is lost.
                _ = state.changed() => {}
                _ = &mut io => {}
            }
            halt.cancel();
            // The client's futures would panic if `io` were dropped before them.
            pending().await
        });
        Ok((Self { halted, _task: AbortOnDropHandle::new(task) }, client))
    }

    /// Cancelled once the connection is lost, so that the client never reconnects. Cancelling it halts the task.
    pub fn halted(&self) -> &CancellationToken {
        &self.halted
    }
}

impl Drop for IoTask {
    fn drop(&mut self) {
        self.halted.cancel();
    }
}
