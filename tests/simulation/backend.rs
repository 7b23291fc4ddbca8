//! A backend that keeps the trait's contract over the simulated network, unless it is given a flaw.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use leasehold::backend::{
    Claim, ClaimId, DataLoss, Limit, LockBackend, Marks, Page, Placement, Record, Review, Runtime, Scan,
    StoreTime, StoredClaim, StoredMark, async_trait,
};
use leasehold::{Consistency, Guarantees, Result};
use tokio::time::{Instant, sleep_until};

use crate::network::Network;
use crate::store::{Row, Table};

pub const TTL: Duration = Duration::from_secs(3);
/// A TTL by the store's fast clock.
const KEPT_FOR: Duration = Duration::from_millis(2730);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A lease counts from the reply, and not from the request.
    LeaseFromReply,
    /// A renewal confirms a claim that is gone.
    BlindRenewal,
    /// A wait ends when one claim ahead is left.
    WakesEarly,
    /// Sequences start again when no lock is held.
    SequenceRestarts,
    /// A new waiter goes ahead of the others.
    LastComeOrder,
    /// Only holders are released.
    KeepsWaiters,
    /// A claim is said to follow its client's own, with others between them.
    FollowsFromAfar,
    /// An acquire takes no notice of a changed record.
    IgnoresRecord,
    /// A review takes a server that has restarted for the same.
    OverlooksRestart,
}

pub struct Backend {
    pub client: usize,
    pub network: Network,
    pub runtime: Runtime,
    pub request_timeout: Duration,
    pub flaw: Option<Flaw>,
    /// Each claim that was answered, with its sequence. A repeated request can put a removed claim back under
    /// another sequence, and that is not the claim which was granted.
    pub placed: Mutex<HashMap<ClaimId, (u64, Weak<Claim>)>>,
}

impl Backend {
    /// How many claims the client still has in memory.
    pub fn claims_alive(&self) -> usize {
        self.placed.lock().unwrap().values().filter(|(_, claim)| claim.strong_count() > 0).count()
    }

    /// Checks the record, if it is given its version.
    pub async fn place(&self, claim: &Arc<Claim>, version: Option<u64>) -> Result<Placement> {
        let (name, waits) = (claim.name().to_owned(), claim.waits());
        let stored = StoredClaim::new(claim.id(), claim.limit(), 0, claim.details().into());
        let (client, flaw, sent) = (self.client, self.flaw, self.runtime.now());
        let place = move |table: &mut Table| {
            if version.is_some() && version != table.record.as_ref().map(|record| record.version) {
                return (Placement::Stale, None);
            }
            if flaw == Some(Flaw::SequenceRestarts) && table.list(|_| true).is_empty() {
                table.counter = 0;
            }
            let (expires, is_new) = (Instant::now() + KEPT_FOR, table.find(&name, stored.id).is_none());
            if is_new {
                let mut claim = stored.clone();
                claim.sequence = table.count();
                let queue = table.queue(&name);
                queue.push(Row::new(claim, client, expires));
                if flaw == Some(Flaw::LastComeOrder) && queue.len() > 2 {
                    queue[1..].rotate_right(1);
                }
            }
            let (row, granted) = table.find(&name, stored.id).unwrap();
            row.expires = expires;
            let sequence = row.claim.sequence;
            if granted {
                return (Placement::Granted(sequence), None);
            }
            if is_new && !waits {
                table.remove(&name, stored.id);
                return (Placement::Busy, None);
            }
            let ahead = table.queue(&name).iter().rfind(|row| {
                row.claim.sequence < sequence && (row.client == client || flaw != Some(Flaw::FollowsFromAfar))
            });
            let own = ahead.filter(|row| row.client == client && row.claim.limit == Limit::EXCLUSIVE);
            (Placement::Queued(sequence), own.map(|row| row.claim.sequence))
        };
        let (placement, ahead) =
            self.network.send(("acquire", claim.name()), self.request_timeout, place).await?;
        if let Some(ahead) = ahead {
            claim.follows(ahead);
        }
        if let Placement::Granted(sequence) | Placement::Queued(sequence) = placement {
            self.placed.lock().unwrap().insert(claim.id(), (sequence, Arc::downgrade(claim)));
            claim.confirm(if flaw == Some(Flaw::LeaseFromReply) { self.runtime.now() } else { sent }, TTL);
        }
        Ok(placement)
    }

    /// Finds the claim as it was placed, and says whether it is granted.
    fn finder(&self, claim: &Claim) -> impl Fn(&mut Table) -> Option<(&mut Row, bool)> + use<> {
        let (name, id) = (claim.name().to_owned(), claim.id());
        let sequence = self.placed.lock().unwrap().get(&id).map(|placed| placed.0);
        move |table| table.find(&name, id).filter(|(row, _)| Some(row.claim.sequence) == sequence)
    }
}

#[async_trait]
impl LockBackend for Backend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.place(claim, Some(record.version).filter(|_| self.flaw != Some(Flaw::IgnoresRecord))).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        let (store, find) = (&self.network.store, self.finder(claim));
        loop {
            let changed = store.changed.notified();
            let next_expiry = {
                let mut table = store.table();
                let waits = find(&mut table).is_some_and(|(_, granted)| !granted);
                let queue = table.queue(claim.name());
                let early = self.flaw == Some(Flaw::WakesEarly)
                    && queue.get(1).is_some_and(|row| row.claim.id == claim.id());
                queue.iter().map(|row| row.expires).min().filter(|_| waits && !early)
            };
            let Some(next_expiry) = next_expiry else { break };
            tokio::select! {
                biased;
                () = changed => {}
                () = sleep_until(next_expiry) => {}
            }
        }
        let exists = move |table: &mut Table| find(table).is_some();
        if !self.network.send(("look at", claim.name()), self.request_timeout, exists).await? {
            claim.mark_removed();
        }
        Ok(())
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        if claims.is_empty() {
            return Ok(());
        }
        // They come in the order of their ids, which no seed decides.
        let mut claims = claims.to_vec();
        claims.sort_by_key(|claim| self.placed.lock().unwrap().get(&claim.id()).map(|placed| placed.0));
        let finders: Vec<_> = claims.iter().map(|claim| self.finder(claim)).collect();
        let extend = move |table: &mut Table| -> Vec<bool> {
            let expires = Instant::now() + KEPT_FOR;
            finders.iter().map(|find| find(table).map(|(row, _)| row.expires = expires).is_some()).collect()
        };
        let sent = self.runtime.now();
        for (claim, exists) in claims.iter().zip(self.network.send(("renew", ""), timeout, extend).await?) {
            if exists || self.flaw == Some(Flaw::BlindRenewal) {
                claim.confirm(sent, TTL);
            } else {
                claim.mark_removed();
            }
        }
        Ok(())
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let waits = self.finder(claim)(&mut self.network.store.table()).is_some_and(|(_, granted)| !granted);
        if waits && self.flaw == Some(Flaw::KeepsWaiters) {
            return Ok(true);
        }
        let (store, name, id) = (self.network.store.clone(), claim.name().to_owned(), claim.id());
        let remove = move |table: &mut Table| {
            store.changed.notify_waiters();
            table.remove(&name, id)
        };
        self.network.send(("release", claim.name()), self.request_timeout, remove).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let scan = scan.clone();
        let list = move |table: &mut Table| match &scan {
            Scan::Name(wanted) => Ok(table.list(|name| name == wanted)),
            Scan::Prefix { prefix, .. } => Ok(table.list(|name| name.starts_with(prefix))),
            other => Err(other.unsupported()),
        };
        Ok(Page::new(self.network.send(("list", ""), self.request_timeout, list).await??, None))
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        let (store, judge, lock) = (self.network.store.clone(), self.network.judge.clone(), name.to_owned());
        let remove = move |table: &mut Table| {
            let Some((row, _)) = table.find(&lock, id) else { return false };
            judge.evicted(row.number);
            store.changed.notify_waiters();
            table.remove(&lock, id)
        };
        self.network.send(("evict", name), self.request_timeout, remove).await
    }

    fn marks(&self) -> Option<&dyn Marks> {
        self.network.store.table().calendar.is_some().then_some(self)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.network.send(("read", "the record"), self.request_timeout, |table| table.record.clone()).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let text = text.to_owned();
        let replace = move |table: &mut Table| {
            let unchanged = table.record.as_ref().map(|record| record.version) == expected;
            if unchanged {
                table.record = Some(Record::new(table.run << 32 | table.count(), &text));
            }
            unchanged
        };
        self.network.send(("write", "the record"), self.request_timeout, replace).await
    }

    async fn erase(&self) -> Result<()> {
        self.network.send(("erase", ""), self.request_timeout, |table| table.record = None).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        let date =
            self.network.send(("read", "the clock"), self.request_timeout, |table| table.date()).await?;
        Ok(Some(StoreTime::new(date, Duration::ZERO)))
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        let ask = |table: &mut Table| (table.run.to_string(), table.counter);
        let (run, counter) = self.network.send(("review", ""), self.request_timeout, ask).await?;
        let mut review = Review::default();
        if noted.is_some_and(|noted| noted != run) && self.flaw != Some(Flaw::OverlooksRestart) {
            review.loss = Some(DataLoss::new("the server restarted", Duration::ZERO));
        }
        review.note = Some(run);
        review.counter = Some(counter);
        Ok(review)
    }
}

#[async_trait]
impl Marks for Backend {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let (find, name, details) = (self.finder(claim), claim.name().to_owned(), details.to_owned());
        let set = move |table: &mut Table| {
            let stands = find(table).is_some();
            if stands {
                table
                    .calendar
                    .as_mut()
                    .unwrap()
                    .marks
                    .insert(name.clone(), (details.clone(), Instant::now() + keep));
            }
            stands
        };
        self.network.send(("mark", claim.name()), self.request_timeout, set).await
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let scan = scan.clone();
        let read = move |table: &mut Table| match (&scan, table.calendar.as_ref().unwrap()) {
            (Scan::Name(wanted), calendar) => Ok(calendar.read(|name| name == wanted)),
            (Scan::Prefix { prefix, .. }, calendar) => Ok(calendar.read(|name| name.starts_with(prefix))),
            (other, _) => Err(other.unsupported()),
        };
        Ok((self.network.send(("read", "marks"), self.request_timeout, read).await??, None))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let lock = name.to_owned();
        let clear = move |table: &mut Table| table.calendar.as_mut().unwrap().marks.remove(&lock).is_some();
        self.network.send(("clear", name), self.request_timeout, clear).await
    }
}
