//! What the client knows of its claims in the table.

use std::task::{Context, Poll, Waker};

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{ClaimId, Moment};

use crate::connection::Hearing;

/// What the last look at a waiting claim showed.
#[derive(Clone, Copy)]
pub(crate) struct Look {
    /// When a claim ahead may expire, of which no notification tells.
    pub(crate) due: Moment,
    /// As it was before the look was sent.
    pub(crate) hearing: Hearing,
}

/// A claim is known by its id and its sequence. A request that arrives late can put the id of a claim that was
/// evicted back into the table, but with a new sequence, at the back of the queue.
#[derive(Default)]
struct Entry {
    sequence: Option<u64>,
    /// The sequence with which it was said to be granted. That can be heard before the acquire is answered.
    granted: Option<u64>,
    look: Option<Look>,
    waiter: Option<Waker>,
}

#[derive(Default)]
pub(crate) struct Claims(ClaimTable<Entry>);

impl Claims {
    pub(crate) fn expect(&self, id: ClaimId) {
        self.0.insert(id, Entry::default());
    }

    pub(crate) fn placed(&self, id: ClaimId, sequence: u64, look: Option<Look>) {
        self.0.with(id, |entry| (entry.sequence, entry.look) = (Some(sequence), look));
    }

    pub(crate) fn forget(&self, id: ClaimId) {
        self.0.remove(id);
    }

    pub(crate) fn sequence(&self, id: ClaimId) -> Option<u64> {
        self.0.with(id, |entry| entry.sequence).flatten()
    }

    pub(crate) fn look(&self, id: ClaimId) -> Option<Look> {
        self.0.with(id, |entry| entry.look).flatten()
    }

    pub(crate) fn look_again(&self, id: ClaimId, now: Moment) {
        self.0.with(id, |entry| entry.look.iter_mut().for_each(|look| look.due = now));
    }

    /// Takes the news of a grant, as "ID SEQUENCE".
    pub(crate) fn hear(&self, news: &str) {
        let Some((Ok(id), Ok(sequence))) = news.split_once(' ').map(|(id, rest)| (id.parse(), rest.parse()))
        else {
            return;
        };
        let waiter = self.0.with(id, |entry| {
            entry.granted = Some(sequence);
            entry.waiter.take()
        });
        waiter.flatten().into_iter().for_each(Waker::wake);
    }

    /// Ready once the claim's grant has been heard of.
    pub(crate) fn poll_grant(&self, id: ClaimId, context: &Context) -> Poll<()> {
        let granted = self.0.with(id, |entry| {
            entry.waiter = Some(context.waker().clone());
            entry.granted.is_some() && entry.granted == entry.sequence
        });
        if granted == Some(true) { Poll::Ready(()) } else { Poll::Pending }
    }
}
