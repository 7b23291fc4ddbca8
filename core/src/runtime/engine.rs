//! The thread behind a [`Runtime`].

use std::thread::{self, ThreadId};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::relay::Relay;
use super::{Clock, Runtime};
use crate::{Error, Result};

/// Keeps a [`Runtime`] going. Backends never hold one, so their tasks cannot keep the thread alive.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) runtime: Runtime,
    thread: Option<(ThreadId, oneshot::Sender<()>)>,
}

impl Engine {
    pub(crate) fn on_own_thread() -> Result<Self> {
        let failed = |cause| Error::unavailable(format_args!("cannot start the watchdog's thread: {cause}"));
        let (stop, stopped) = oneshot::channel();
        let (started, handle) = std::sync::mpsc::channel();
        let (relay, mut builder) = (Relay::default(), Builder::new_current_thread());
        builder.enable_all().on_thread_unpark(relay.diversion());
        // Built on its thread: if the thread cannot start, dropping a runtime here would panic in async code.
        let body = move || match builder.build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
            }
            Err(cause) => drop(started.send(Err(cause))),
        };
        let thread = thread::Builder::new().name("leasehold".into()).spawn(body).map_err(failed)?;
        let handle = handle.recv().map_err(std::io::Error::other).flatten().map_err(failed)?;
        Ok(Self {
            runtime: Runtime::new(handle, Clock::real(), Some(relay)),
            thread: Some((thread.thread().id(), stop)),
        })
    }

    pub(crate) fn on_current_runtime() -> Result<Self> {
        let handle = Handle::try_current().map_err(Error::misconfigured)?;
        Ok(Self { runtime: Runtime::new(handle, Clock::tokio(), None), thread: None })
    }

    /// Whether background tasks make progress while the current thread blocks.
    pub(crate) fn runs_elsewhere(&self) -> bool {
        self.thread.as_ref().is_some_and(|(id, _)| *id != thread::current().id())
    }
}
