//! Where waiters get news of their grants, in a store that sends such news and may lose it.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use super::table::ClaimTable;
use crate::claim::ClaimId;
use crate::runtime::{Moment, Runtime};

/// Why a [wait](Mailbox::wait) has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// The store has said that the claim is granted.
    Granted,
    /// Only the store can tell: news may have been missed, or the time to ask has come.
    Ask,
    /// The claim has no entry.
    Closed,
}

/// An entry for each claim, from before its acquire is sent until its release. Each holds a `T` for the backend.
///
/// A claim is known by its id and its sequence. A late copy of an acquire can put the id of a claim that was removed
/// back into the store, with a new sequence, and a grant to that is none to the claim.
#[derive(Debug)]
pub struct Mailbox<T = ()>(ClaimTable<Entry<T>>);

#[derive(Debug)]
struct Entry<T> {
    sequence: Option<u64>,
    /// The highest sequence with which the claim was said to be granted.
    granted: Option<u64>,
    /// News may have been lost since the waiter last asked the store.
    missed: bool,
    ask_at: Moment,
    waiter: Option<Waker>,
    data: T,
}

impl<T> Entry<T> {
    fn wake(&mut self) {
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }
}

impl<T> Mailbox<T> {
    /// Makes a claim's entry anew. Call it before the acquire is sent, as the grant may overtake the reply.
    pub fn open(&self, id: ClaimId, data: T) {
        let entry =
            Entry { sequence: None, granted: None, missed: false, ask_at: Moment::START, waiter: None, data };
        self.0.insert(id, entry);
    }

    /// Notes the sequence that the store gave the claim.
    pub fn placed(&self, id: ClaimId, sequence: u64) {
        self.0.with(id, |entry| entry.sequence = Some(sequence));
    }

    /// The claim's sequence, if it has an entry and was placed.
    pub fn sequence(&self, id: ClaimId) -> Option<u64> {
        self.0.with(id, |entry| entry.sequence).flatten()
    }

    /// Reads or changes what the backend keeps with the claim. `visit` must not use the mailbox.
    pub fn with<R>(&self, id: ClaimId, visit: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.with(id, |entry| visit(&mut entry.data))
    }

    /// Delivers the news of a grant.
    pub fn grant(&self, id: ClaimId, sequence: u64) {
        self.0.with(id, |entry| {
            entry.granted = entry.granted.max(Some(sequence));
            entry.wake();
        });
    }

    /// Tells every claim that news may have been lost, as when the connection that brings it breaks or is made anew.
    pub fn missed(&self) {
        self.0.retain(|_, entry| {
            entry.missed = true;
            entry.wake();
            true
        });
    }

    /// Whether news for the claim may have been lost since it was opened, or last [asked](Self::asking).
    pub fn has_missed(&self, id: ClaimId) -> bool {
        self.0.with(id, |entry| entry.missed).unwrap_or(true)
    }

    /// Forgets the news so far, because the waiter is about to ask the store. Until [`ask_at`](Self::ask_at) is called,
    /// a wait ends at once, so that a question that fails is asked again.
    pub fn asking(&self, id: ClaimId) {
        self.0.with(id, |entry| {
            entry.granted = None;
            entry.missed = false;
            entry.ask_at = Moment::START;
        });
    }

    /// Sets when later waits end without news, such as when a claim ahead may expire. At first that is at once.
    pub fn ask_at(&self, id: ClaimId, moment: Moment) {
        self.0.with(id, |entry| entry.ask_at = moment);
    }

    /// Removes the claim's entry, and ends its wait.
    pub fn close(&self, id: ClaimId) -> Option<T> {
        let mut entry = self.0.remove(id)?;
        entry.wake();
        Some(entry.data)
    }

    /// Waits for news of a claim, which has one waiter at a time. The news stays, so this is safe to cancel.
    pub async fn wait(&self, id: ClaimId, runtime: &Runtime) -> News {
        let Some(ask_at) = self.0.with(id, |entry| entry.ask_at) else { return News::Closed };
        let time_to_ask = async {
            if runtime.now() < ask_at {
                runtime.sleep_until(Some(ask_at)).await;
            }
        };
        tokio::select! {
            biased;
            news = poll_fn(|context| self.poll_news(id, context)) => news,
            () = time_to_ask => News::Ask,
        }
    }

    fn poll_news(&self, id: ClaimId, context: &Context<'_>) -> Poll<News> {
        let polled = self.0.with(id, |entry| {
            if entry.granted.is_some() && entry.granted == entry.sequence {
                Poll::Ready(News::Granted)
            } else if entry.missed {
                Poll::Ready(News::Ask)
            } else {
                entry.waiter = Some(context.waker().clone());
                Poll::Pending
            }
        });
        polled.unwrap_or(Poll::Ready(News::Closed))
    }
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(ClaimTable::default())
    }
}
