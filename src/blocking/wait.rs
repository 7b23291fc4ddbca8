//! Blocks a thread on a future, unless tasks depend on that thread.

use std::task::{Context, Poll, Waker};

use tokio::task::coop;

use crate::{Error, ErrorKind, Result};

/// The client's futures take their timers and connections from its own thread, so any executor will do.
pub(super) fn wait<F: Future>(future: F) -> Result<F::Output> {
    if is_in_task(u8::MAX) {
        let message =
            "leasehold::blocking was called from async code; use leasehold::Locks, or spawn_blocking";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(pollster::block_on(future))
}

/// tokio does not say whether a thread may block. But it gives async code, and no other, a budget of fewer than
/// 256 steps, and a step that is dropped unused is given back.
fn is_in_task(steps: u8) -> bool {
    match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(_step) => steps > 0 && is_in_task(steps - 1),
        Poll::Pending => true,
    }
}
