//! The task that follows one name's queue for this client's waiters.
//!
//! Near the front it keeps a [`Mirror`] by one standing watch, and a hand-over takes no request. Far back it
//! watches only a gate, so that a change of the queue reaches a bounded number of clients.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, WatchOptions, WatchResponse};
use futures_util::future::{OptionFuture, select_all, try_join_all};
use leasehold_core::backend::Claim;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::mirror::{Mirror, Position, Verdict};
use crate::claims::Place;
use crate::connection::Watch;
use crate::error::{Failure, Reply};
use crate::layout::Key;
use crate::namespace::Namespace;

/// How long a watch stands without waiters, as a contended name tends to be asked for again.
const LINGER: Duration = Duration::from_secs(1);

/// The pause after a failure, which is short enough to wake a waiter within a second of the recovery.
const PAUSE: Duration = Duration::from_millis(200);

/// The bounds of the time between reads that make up for a lost event. Within them it is the TTL.
const RECHECK: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));

pub(super) struct Waiter {
    pub claim: Arc<Claim>,
    pub key: Key,
    pub place: Place,
    pub reply: oneshot::Sender<Result<()>>,
}

/// The way to each name's follower.
pub(super) type Inboxes = Arc<Mutex<BTreeMap<String, UnboundedSender<Waiter>>>>;

pub(super) struct Follower {
    namespace: Arc<Namespace>,
    inboxes: Inboxes,
    name: String,
    queue: String,
    recheck: Duration,
    inbox: UnboundedReceiver<Waiter>,
    waiters: BTreeMap<Position, Waiter>,
}

impl Follower {
    pub fn new(
        namespace: Arc<Namespace>,
        inboxes: Inboxes,
        name: String,
        inbox: UnboundedReceiver<Waiter>,
    ) -> Self {
        let queue = namespace.layout.queue(&name);
        let recheck = namespace.cluster.settings.ttl.clamp(RECHECK.0, RECHECK.1);
        Self { namespace, inboxes, name, queue, recheck, inbox, waiters: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        while self.has_work() {
            let Err(failure) = self.follow().await else { continue };
            let error = Error::from(failure);
            if error.kind() == ErrorKind::Unavailable {
                sleep(PAUSE).await;
                continue;
            }
            while let Some((_, waiter)) = self.waiters.pop_first() {
                let _ = waiter.reply.send(Err(error.clone()));
            }
        }
    }

    /// Takes this follower out of service if not.
    fn has_work(&mut self) -> bool {
        let mut inboxes = self.inboxes.lock();
        while let Ok(waiter) = self.inbox.try_recv() {
            self.waiters.insert((waiter.place.revision, waiter.key.clone()), waiter);
        }
        self.waiters.retain(|_, waiter| !waiter.reply.is_closed());
        if self.waiters.is_empty() {
            inboxes.remove(&self.name);
        }
        !self.waiters.is_empty()
    }

    /// Returns when there is nothing left to do, or it is time to start afresh.
    async fn follow(&mut self) -> Reply<()> {
        // The watch comes first, so that it covers all that follows the read.
        let mut watch =
            start_watch(&self.namespace, self.queue.as_bytes(), WatchOptions::new().with_prefix()).await?;
        let mut mirror = self.read().await?;
        let mut read_again = Instant::now() + self.recheck;
        let (mut idle_until, mut near_the_front) = (None, None);
        loop {
            if !self.answer(&mirror) {
                return Ok(());
            }
            let deadline = match self.waiters.keys().next() {
                Some(first @ &(revision, _)) => {
                    if near_the_front.replace(revision) != Some(revision)
                        && let Some(gate) = mirror.gate(first)
                    {
                        drop((watch, mirror));
                        return self.wait_at(&gate).await;
                    }
                    // A claim that the copy has yet to reach is looked at again.
                    near_the_front = near_the_front.filter(|_| mirror.has_reached(revision));
                    idle_until = None;
                    read_again
                }
                None if idle_until.is_none() && mirror.is_crowded() => return Ok(()),
                None => *idle_until.get_or_insert_with(|| Instant::now() + LINGER),
            };
            tokio::select! {
                biased;
                () = self.waiters_change() => {}
                changes = watch.next() => apply(&mut mirror, &changes?),
                () = sleep_until(deadline) => {
                    if self.waiters.is_empty() {
                        return Ok(());
                    }
                    (mirror, read_again) = (self.read().await?, Instant::now() + self.recheck);
                }
            }
        }
    }

    /// Returns once a key of the gate has gone, or the first waiter is another.
    async fn wait_at(&mut self, gate: &[Position]) -> Reply<()> {
        let (namespace, recheck) = (self.namespace.clone(), self.recheck);
        let first = self.waiters.keys().next().cloned();
        let opens = async {
            let watches = gate.iter().map(|(_, key)| start_watch(&namespace, key, WatchOptions::new()));
            let mut watches = try_join_all(watches).await?;
            while try_join_all(gate.iter().map(|it| exists(&namespace, it)))
                .await?
                .into_iter()
                .all(|stands| stands)
            {
                let changes = select_all(watches.iter_mut().map(|watch| Box::pin(watch.next())));
                tokio::select! {
                    (changes, ..) = changes => return changes.map(drop),
                    () = sleep(recheck) => {}
                }
            }
            Ok(())
        };
        let another_is_first = async {
            while self.waiters.keys().next() == first.as_ref() {
                self.waiters_change().await;
            }
        };
        tokio::select! {
            opened = opens => opened,
            () = another_is_first => Ok(()),
        }
    }

    /// Returns when a waiter comes or the first one gives up. Cancel safe.
    async fn waiters_change(&mut self) {
        let first = OptionFuture::from(self.waiters.values_mut().next().map(|first| first.reply.closed()));
        tokio::select! {
            biased;
            Some(waiter) = self.inbox.recv() => drop(self.waiters.insert((waiter.place.revision, waiter.key.clone()), waiter)),
            Some(()) = first => drop(self.waiters.pop_first()),
            else => pending().await,
        }
    }

    /// Answers the waiters whose wait is over. Returns whether the mirror can be trusted further.
    fn answer(&mut self, mirror: &Mirror) -> bool {
        let first_waiting = mirror.first_waiting();
        let verdict = |waiter: &Waiter| mirror.judge(&waiter.key, waiter.place, first_waiting);
        if self.waiters.values().any(|waiter| verdict(waiter) == Verdict::Unreliable) {
            return false;
        }
        for (position, waiter) in mem::take(&mut self.waiters) {
            match verdict(&waiter) {
                _ if waiter.reply.is_closed() => {}
                Verdict::Waiting => drop(self.waiters.insert(position, waiter)),
                verdict => {
                    if verdict == Verdict::Removed {
                        waiter.claim.mark_removed();
                    }
                    let _ = waiter.reply.send(Ok(()));
                }
            }
        }
        true
    }

    async fn read(&self) -> Reply<Mirror> {
        let (cluster, keys) = (&self.namespace.cluster, GetOptions::new().with_prefix().with_keys_only());
        let reply = cluster.get(cluster.timeout, self.queue.as_bytes(), keys).await?;
        let header = reply.header().ok_or_else(Failure::garbled)?;
        let keys = reply.kvs().iter().map(|entry| (entry.key(), entry.create_revision(), entry.lease()));
        Ok(Mirror::new(header.revision(), keys))
    }
}

async fn start_watch(namespace: &Namespace, key: &[u8], options: WatchOptions) -> Reply<Watch> {
    let (cluster, options) = (&namespace.cluster, &options);
    cluster.call(cluster.timeout, |to| async move { to.watch(key, options.clone()).await }).await
}

async fn exists(namespace: &Namespace, (created, key): &Position) -> Reply<bool> {
    let reply =
        namespace.cluster.get(namespace.cluster.timeout, key, GetOptions::new().with_keys_only()).await?;
    Ok(reply.kvs().first().is_some_and(|entry| entry.create_revision() == *created))
}

fn apply(mirror: &mut Mirror, changes: &WatchResponse) {
    for event in changes.events() {
        let Some(entry) = event.kv() else { continue };
        // A deleted key has no create revision.
        match entry.create_revision() {
            0 => mirror.delete(entry.mod_revision(), entry.key()),
            created => mirror.put(entry.mod_revision(), entry.key(), created, entry.lease()),
        }
    }
}
