//! The thread behind a [`Runtime`].

use std::sync::mpsc;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::clock::Clock;
use super::handle::Runtime;
use super::relay::Relay;
use crate::{Error, Result};

/// Keeps a [`Runtime`] going. Backends never hold one, so their tasks cannot keep the thread alive.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) runtime: Runtime,
    /// Stops the thread when it is dropped, too.
    stop: DropGuard,
    stopped: CancellationToken,
}

impl Engine {
    pub(crate) fn on_own_thread() -> Result<Self> {
        let failed = |cause| Error::unavailable(format_args!("cannot start the client's thread: {cause}"));
        let stop = CancellationToken::new();
        let stopped = CancellationToken::new();
        let (report_start, started) = mpsc::channel();
        let body = {
            let stop = stop.clone();
            let stopped = stopped.clone().drop_guard();
            move || {
                run(&report_start, &stop);
                drop(stopped);
            }
        };
        thread::Builder::new().name("leasehold".into()).spawn(body).map_err(failed)?;
        let runtime = started.recv().map_err(io::Error::other).flatten().map_err(failed)?;
        Ok(Self { runtime, stop: stop.drop_guard(), stopped })
    }

    pub(crate) fn on_current_runtime() -> Result<Self> {
        let handle = Handle::try_current().map_err(Error::misconfigured)?;
        let stop = CancellationToken::new();
        Ok(Self {
            runtime: Runtime::new(handle, Clock::tokio(), None, stop.clone()),
            stopped: stop.clone(),
            stop: stop.drop_guard(),
        })
    }

    /// Ends the thread, if it has one, and with it every task.
    pub(crate) fn stop(&self) {
        self.stop.token().cancel();
    }

    /// Resolves once the thread has dropped its tasks and closed its descriptors.
    pub(crate) async fn stopped(&self) {
        self.stopped.cancelled().await;
    }
}

/// The tokio runtime is built here, on its thread: dropping one in the caller's async code would panic.
fn run(report_start: &mpsc::Sender<io::Result<Runtime>>, stop: &CancellationToken) {
    let relay = Relay::default();
    let executor =
        match Builder::new_current_thread().enable_all().on_thread_unpark(relay.diversion()).build() {
            Ok(executor) => executor,
            Err(cause) => {
                let _ = report_start.send(Err(cause));
                return;
            }
        };
    let runtime = Runtime::new(executor.handle().clone(), Clock::real(), Some(relay), stop.clone());
    let _ = report_start.send(Ok(runtime.clone()));
    executor.block_on(stop.cancelled());
    runtime.stop();
    // A name lookup that hangs must not keep the thread.
    executor.shutdown_background();
}
