//! Fresh reads of the namespace's record. During a move every call makes two, so calls share them.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::Result;
use crate::backend::Record;
use crate::runtime::Runtime;

type Read = Shared<BoxFuture<'static, Result<Option<Record>>>>;

#[derive(Default)]
pub(super) struct Reads {
    /// The read that has yet to begin.
    next: Mutex<Option<Read>>,
    /// Held by the read that is under way.
    under_way: tokio::sync::Mutex<()>,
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
            let _under_way = reads.under_way.lock().await;
            *reads.next.lock() = None;
            own.await
        };
        self.next.lock().get_or_insert_with(|| runtime.detach(read).boxed().shared()).clone()
    }
}
