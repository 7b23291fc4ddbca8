//! Decides which of the waiting calls go out together, and when.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leasehold_core::Error;
use leasehold_core::backend::{Claim, Limit, Moment};
use tokio::sync::mpsc::UnboundedReceiver;

use super::flight::{Flight, Landing, fail_release};
use super::txn::OPS_PER_PUT;
use super::{Acquire, MAX_OPS, Release, Request};
use crate::error::{Cause, Failure};
use crate::lease::Lease;
use crate::store::Store;

/// With two, the client prepares one transaction while the server commits the other. More make them smaller.
const MAX_FLIGHTS: usize = 2;

/// A call that has been sent and not answered.
struct Sent {
    flight: u64,
    claim: Arc<Claim>,
    /// When the release was called, if it is one.
    release: Option<Moment>,
}

pub(super) struct Dispatcher {
    store: Arc<Store>,
    acquires: VecDeque<Acquire>,
    releases: VecDeque<Release>,
    sent: Vec<Sent>,
    flights: u64,
    max_ops: usize,
    /// The lease is as fresh as it gets, even if a slow reply makes it look old.
    just_refreshed: bool,
}

impl Dispatcher {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            acquires: VecDeque::new(),
            releases: VecDeque::new(),
            sent: Vec::new(),
            flights: 0,
            max_ops: MAX_OPS,
            just_refreshed: false,
        }
    }

    pub async fn run(mut self, mut inbox: UnboundedReceiver<Request>) {
        let store = self.store.clone();
        let (mut flights, mut refresh) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            while let Ok(request) = inbox.try_recv() {
                self.enqueue(request);
            }
            while flights.len() < MAX_FLIGHTS {
                let lease = self.lease();
                if lease.is_none() && !self.acquires.is_empty() && refresh.is_empty() {
                    refresh.push(store.leases.refresh(&store));
                }
                let Some(flight) = self.board(lease) else { break };
                let number = self.flights;
                let landing = flight.fly(&store);
                flights.push(async move { (number, landing.await) });
            }
            tokio::select! {
                biased;
                Some((number, landing)) = flights.next() => self.land(number, landing),
                Some(refreshed) = refresh.next() => match refreshed {
                    Ok(()) => self.just_refreshed = true,
                    Err(failure) => self.fail_acquires(&failure.into()),
                },
                request = inbox.recv() => match request {
                    Some(request) => self.enqueue(request),
                    None => return,
                },
            }
        }
    }

    fn enqueue(&mut self, request: Request) {
        match request {
            Request::Acquire(acquire) => self.acquires.push_back(acquire),
            Request::Release(release) => self.releases.push_back(release),
        }
    }

    fn lease(&mut self) -> Option<Arc<Lease>> {
        if self.acquires.is_empty() {
            self.just_refreshed = false;
            return None;
        }
        let (leases, now) = (&self.store.leases, self.store.runtime.now());
        if std::mem::take(&mut self.just_refreshed) { leases.current(now) } else { leases.fresh(now) }
    }

    /// Releases go first, so that the acquires behind them see the locks free.
    fn board(&mut self, lease: Option<Arc<Lease>>) -> Option<Flight> {
        self.flights += 1;
        let (store, number) = (self.store.clone(), self.flights);
        let mut flight = Flight::default();

        let mut next = 0;
        while let Some(release) = self.releases.get(next).filter(|_| flight.ops() < self.max_ops) {
            if self.is_sent(&release.claim) {
                next += 1;
            } else if let Some(release) = self.releases.remove(next) {
                let sent = Sent { flight: number, claim: release.claim.clone(), release: Some(release.made) };
                if flight.add_release(&store, release) {
                    self.sent.push(sent);
                }
            }
        }

        // One more for the record.
        let has_room = |flight: &Flight, max_ops| flight.ops() + OPS_PER_PUT < max_ops;
        let mut next = 0;
        while let Some(lease) = &lease
            && let Some(acquire) = self.acquires.get(next).filter(|_| has_room(&flight, self.max_ops))
        {
            if self.can_ride(acquire, number) {
                self.acquires.remove(next).into_iter().for_each(|rider| flight.add_rider(rider));
            } else if self.must_wait(acquire) {
                next += 1;
            } else if let Some(acquire) = self.acquires.remove(next)
                // The release of an abandoned claim may have been answered already.
                && !acquire.call.reply.is_closed()
            {
                self.sent.push(Sent { flight: number, claim: acquire.call.claim.clone(), release: None });
                flight.add_acquire(&store, acquire, lease);
            }
        }
        (flight.ops() > 0).then_some(flight)
    }

    fn is_sent(&self, claim: &Claim) -> bool {
        self.sent.iter().any(|sent| sent.claim.id() == claim.id())
    }

    /// Whether the flight is bound to show this try a busy lock. A race of tries then takes one request, not one each.
    fn can_ride(&self, Acquire { call, .. }: &Acquire, flight: u64) -> bool {
        let claim = &call.claim;
        let is_exclusive_try = !claim.waits() && claim.limit() == Limit::EXCLUSIVE;
        let same_name = || self.sent.iter().filter(|sent| sent.claim.name() == claim.name());
        is_exclusive_try
            && same_name().any(|sent| sent.flight == flight && sent.release.is_none())
            && same_name().all(|sent| sent.release.is_none())
            && self.store.ledger.lock().get(claim).is_none()
    }

    fn must_wait(&self, Acquire { call, .. }: &Acquire) -> bool {
        let mut same_name = self.sent.iter().filter(|sent| sent.claim.name() == call.claim.name());
        same_name.any(|sent| match sent.release {
            // Two claims on a name must neither share a revision nor overtake each other.
            None => true,
            // A try must not find a lock busy that this client has let go before.
            Some(released) => !call.claim.waits() && released <= call.made,
        })
    }

    fn land(&mut self, number: u64, landing: Landing) {
        self.sent.retain(|sent| sent.flight != number);
        match landing {
            Landing::Answered => {}
            Landing::Failed(failure) => self.fail_overdue(failure),
            Landing::Refused(failure, flight) => {
                let halved = flight.ops() / 2;
                if failure.cause == Cause::TooLarge {
                    if flight.ops() <= OPS_PER_PUT + 1 {
                        return flight.fail(&self.store, &failure);
                    }
                    self.max_ops = self.max_ops.min(halved.max(OPS_PER_PUT + 1));
                }
                let (acquires, releases) = flight.into_calls();
                acquires.rev().for_each(|acquire| self.acquires.push_front(acquire));
                releases.rev().for_each(|release| self.releases.push_front(release));
            }
        }
        if self.acquires.is_empty() && self.releases.is_empty() {
            self.acquires.shrink_to(MAX_OPS);
            self.releases.shrink_to(MAX_OPS);
        }
    }

    /// Without this, a long backlog would wait out one timeout after another.
    fn fail_overdue(&mut self, failure: Failure) {
        let (error, now, timeout) =
            (Error::from(failure), self.store.runtime.now(), self.store.cluster.timeout);
        while let Some(release) = pop_if(&mut self.releases, |release| release.made + timeout <= now) {
            fail_release(&self.store, release, &error);
        }
        while let Some(acquire) = pop_if(&mut self.acquires, |acquire| acquire.call.made + timeout <= now) {
            let _ = acquire.call.reply.send(Err(error.clone()));
        }
    }

    fn fail_acquires(&mut self, error: &Error) {
        for acquire in std::mem::take(&mut self.acquires) {
            let _ = acquire.call.reply.send(Err(error.clone()));
        }
    }
}

fn pop_if<T>(queue: &mut VecDeque<T>, is_due: impl Fn(&T) -> bool) -> Option<T> {
    if is_due(queue.front()?) { queue.pop_front() } else { None }
}
