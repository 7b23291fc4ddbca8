//! Background tasks that end with their owner.

use leasehold_core::backend::Runtime;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

#[derive(Debug)]
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(runtime: &Runtime, body: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime.spawn(body).abort_handle())
    }

    pub(crate) fn spawn_on(runtime: &Handle, body: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime.spawn(body).abort_handle())
    }

    pub(crate) fn abort(&self) {
        self.0.abort();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abort();
    }
}
