//! Fresh reads of the namespace's record. During a move every call makes two, so calls share them.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::backend::Record;
use crate::runtime::Runtime;
use crate::{Error, Result};

/// How many are under way at most.
const LANES: usize = 2;

type Read = Shared<BoxFuture<'static, Result<Option<Record>>>>;

pub(super) struct Reads {
    /// The read that has yet to begin.
    next: Mutex<Option<Read>>,
    lanes: Semaphore,
}

impl Default for Reads {
    fn default() -> Self {
        Self { next: Mutex::default(), lanes: Semaphore::new(LANES) }
    }
}

impl Reads {
    /// A read that begins after this call. That is `own`, unless another has yet to begin.
    pub(super) fn join(
        self: &Arc<Self>,
        runtime: &Runtime,
        own: impl Future<Output = Result<Option<Record>>> + Send + 'static,
    ) -> Read {
        let reads = self.clone();
        let read = async move {
            let _lane = reads.lanes.acquire().await;
            *reads.next.lock() = None;
            own.await
        };
        let start = || runtime.spawn(read).map(|ended| ended.map_err(Error::unavailable)?).boxed().shared();
        self.next.lock().get_or_insert_with(start).clone()
    }
}
