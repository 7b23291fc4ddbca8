//! Sends the creates and deletes that are waiting as one transaction.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;
use leasehold_core::Result;
use leasehold_core::backend::Claim;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use zookeeper_client::Error as ZkError;

use crate::backend::Store;
use crate::connection::{Link, Verdict};
use crate::error::translate;
use crate::step::{Change, Outcome, Step};

/// Far below the 1 MiB above which a member drops the connection, and quick enough not to hold up a heartbeat.
const BATCH_BYTES: usize = 128 * 1024;

/// With two, a release does not wait for the answer to the next claim's create.
const MAX_FLIGHTS: usize = 2;

struct Request {
    claim: Arc<Claim>,
    change: Change,
    reply: oneshot::Sender<Result<Outcome>>,
}

/// The requests that wait for one link.
pub struct Outbox {
    /// `None` once the link is gone.
    waiting: Mutex<Option<VecDeque<Request>>>,
    arrived: Notify,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { waiting: Mutex::new(Some(VecDeque::new())), arrived: Notify::new() }
    }
}

impl Outbox {
    /// If this is dropped before the change was sent, it never is.
    pub async fn submit(&self, claim: &Arc<Claim>, change: Change) -> Result<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let request = Request { claim: claim.clone(), change, reply };
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.push_back(request),
            None => drop(request),
        }
        self.arrived.notify_one();
        outcome.await.unwrap_or_else(|_| Err(translate(ZkError::ConnectionLoss)))
    }

    /// Fails the requests that wait, and all later ones.
    pub fn close(&self) {
        self.waiting.lock().take();
    }

    /// Takes requests from the front, up to the first that cannot go with those before it.
    fn take(&self, store: &Store) -> Vec<Pending> {
        let mut waiting = self.waiting.lock();
        let Some(waiting) = &mut *waiting else { return Vec::new() };
        let mut batch = Vec::<Pending>::new();
        let mut by_container = HashMap::<String, Vec<usize>>::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(request) = waiting.pop_front()
        {
            let step = Step::plan(store, request.claim.clone(), request.change);
            // Alone in the queue, a request has no company to check.
            if !(batch.is_empty() && waiting.is_empty()) {
                let company = by_container.entry(step.container().to_owned()).or_default();
                if !company.iter().filter_map(|&at| batch.get(at)).all(|other| step.goes_with(&other.step)) {
                    waiting.push_front(request);
                    break;
                }
                company.push(batch.len());
            }
            bytes += step.size();
            batch.push(Pending { step, reply: request.reply });
        }
        if waiting.is_empty() {
            waiting.shrink_to(64);
        }
        batch
    }
}

struct Pending {
    step: Step,
    reply: oneshot::Sender<Result<Outcome>>,
}

/// Sends for as long as it is polled. Requests gather while transactions are under way, never on a timer.
pub async fn send_all(store: &Store, link: &Link) {
    let mut flights = FuturesUnordered::new();
    loop {
        while flights.len() < MAX_FLIGHTS
            && let batch = link.outbox.take(store)
            && !batch.is_empty()
        {
            flights.push(fly(store, link, batch));
        }
        tokio::select! {
            biased;
            Some(()) = flights.next() => {}
            () = link.outbox.arrived.notified() => {}
        }
    }
}

async fn fly(store: &Store, link: &Link, batch: Vec<Pending>) {
    // One refused operation undoes its whole transaction, and hides which others would be. Apart, each
    // request can correct its own guess.
    let apart = attempt(store, link, batch).await.into_iter().map(|pending| async {
        let mut alone = vec![pending];
        while !alone.is_empty() {
            alone = attempt(store, link, alone).await;
        }
    });
    join_all(apart).await;
}

/// Sends one transaction, and returns the requests that are to be sent again.
async fn attempt(store: &Store, link: &Link, mut batch: Vec<Pending>) -> Vec<Pending> {
    batch.retain(|pending| !pending.reply.is_closed() && pending.step.begin(store));
    if batch.is_empty() {
        return batch;
    }
    let mut checked = None;
    batch.iter_mut().for_each(|pending| pending.step.arrange(&mut checked));
    let sent = store.runtime.now();
    let verdict =
        link.commit(|writer| batch.iter().try_for_each(|pending| pending.step.write(&store.layout, writer)));
    let listings: Vec<_> = batch.iter().map(|pending| pending.step.listing(link)).collect();
    let (verdict, listings) = join(verdict, join_all(listings)).await;
    match verdict {
        Ok(Verdict::Applied(results)) => {
            let mut results = results.into_iter();
            for (Pending { step, reply }, listing) in batch.into_iter().zip(listings) {
                let _ = reply.send(step.applied(store, &mut results, listing, sent));
            }
            Vec::new()
        }
        Ok(Verdict::Refused(index, error)) => {
            let mut first = 0;
            let settle = |mut pending: Pending| {
                let own = index.checked_sub(first).filter(|own| *own < pending.step.len());
                first += pending.step.len();
                match own.and_then(|own| pending.step.refused(store, own, &error)) {
                    Some(outcome) => pending.reply.send(outcome).ok().and(None),
                    None => Some(pending),
                }
            };
            batch.into_iter().filter_map(settle).collect()
        }
        Err(error) => {
            batch.into_iter().for_each(|pending| drop(pending.reply.send(Err(error.clone()))));
            Vec::new()
        }
    }
}
