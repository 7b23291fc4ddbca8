//! Acquires and releases. Those that are already waiting to be sent share a transaction.

mod dispatch;
mod flight;
mod txn;

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Claim, Moment, Placement, Record};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use self::dispatch::Dispatcher;
use crate::error::stopped;
use crate::store::Store;

/// etcd's default `--max-txn-ops`, less one for a nested transaction.
pub(crate) const MAX_OPS: usize = 127;

/// A call that awaits its answer.
struct Call<T> {
    claim: Arc<Claim>,
    made: Moment,
    reply: oneshot::Sender<Result<T>>,
}

struct Acquire {
    call: Call<Placement>,
    record: Arc<Record>,
}

impl Acquire {
    fn is_stale(&self, found: Option<&Record>) -> bool {
        found != Some(&*self.record)
    }
}

type Release = Call<bool>;

enum Request {
    Acquire(Acquire),
    Release(Release),
}

/// The way to the task that writes claims. That task sees every request through, even if its caller has gone.
pub(crate) struct Batcher {
    store: Arc<Store>,
    requests: mpsc::UnboundedSender<Request>,
    task: AbortHandle,
}

impl Batcher {
    pub fn start(store: Arc<Store>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        let task = store.runtime.spawn(Dispatcher::new(store.clone()).run(inbox)).abort_handle();
        Self { store, requests, task }
    }

    pub async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.ask(claim, |call| Request::Acquire(Acquire { call, record: record.clone() })).await
    }

    pub async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.ask(claim, Request::Release).await
    }

    async fn ask<T>(&self, claim: &Arc<Claim>, request: impl FnOnce(Call<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let call = Call { claim: claim.clone(), made: self.store.runtime.now(), reply };
        self.requests.send(request(call)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}
