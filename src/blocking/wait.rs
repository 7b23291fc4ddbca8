//! Blocks a thread on a future, unless tasks depend on that thread.

use std::task::{Context, Poll, Waker};
use std::thread;

use tokio::runtime::Handle;
use tokio::task::coop;

use crate::{Error, ErrorKind, Result};

/// The client's futures take their timers and connections from its own thread, so any executor will do.
pub(super) fn wait<F: Future<Output: Send> + Send>(future: F) -> Result<F::Output> {
    if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
        return wait_on_new_thread(future);
    }
    if is_in_task(u8::MAX) {
        let message =
            "leasehold::blocking was called from async code; use leasehold::Locks, or spawn_blocking";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(pollster::block_on(future))
}

/// In the destructor of a thread-local, tokio's own may be gone, and to set a timer would abort the process.
fn wait_on_new_thread<F: Future<Output: Send> + Send>(future: F) -> Result<F::Output> {
    thread::scope(|scope| {
        let waiting = thread::Builder::new().spawn_scoped(scope, || pollster::block_on(future));
        let ended = waiting
            .map_err(|cause| Error::unavailable(format_args!("cannot start a thread: {cause}")))?
            .join();
        ended.map_err(|_| Error::unavailable("the call panicked"))
    })
}

/// tokio does not say whether a thread may block. But it gives async code, and no other, a budget of fewer than
/// 256 steps, and a step that is dropped unused is given back.
fn is_in_task(steps: u8) -> bool {
    match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(_step) => steps > 0 && is_in_task(steps - 1),
        Poll::Pending => true,
    }
}
