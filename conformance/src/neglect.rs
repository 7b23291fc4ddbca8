//! Two ways in which an application stops polling its calls: it parks a future, or it blocks its runtime.

use std::pin::Pin;

use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};

use crate::check::{Checked, soon};

/// A call that has begun, and is neither polled nor dropped.
pub(crate) struct Parked<F: Future>(Pin<Box<MaybeDone<F>>>);

impl<F: Future> Parked<F> {
    pub(crate) fn after_one_poll(call: F) -> Self {
        let mut call = Box::pin(maybe_done(call));
        call.as_mut().now_or_never();
        Self(call)
    }

    /// Polls a call that has to wait, for as long as `step` takes.
    pub(crate) async fn after(step: impl Future<Output = Checked>, call: F) -> Checked<Self> {
        let mut call = Box::pin(maybe_done(call));
        tokio::select! {
            biased;
            () = call.as_mut() => return Err("a call that had to wait has returned".into()),
            stepped = step => stepped?,
        }
        Ok(Self(call))
    }

    /// Polls the call again, to its end.
    pub(crate) async fn resume(mut self) -> Checked<F::Output> {
        soon("a parked call to return", self.0.as_mut()).await?;
        Ok(self.0.as_mut().take_output().ok_or("a parked call has no outcome")?)
    }
}

/// Runs `work` on another thread, and meanwhile blocks the one thread of the case's runtime.
pub(crate) fn while_blocked<T: Send>(work: impl AsyncFnOnce() -> Checked<T> + Send) -> Checked<T> {
    let elsewhere = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work());
    std::thread::scope(|scope| scope.spawn(elsewhere).join()).map_err(|_| "the other thread panicked")?
}
