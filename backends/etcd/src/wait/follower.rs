//! The task that follows one name's queue for this client's waiters.
//!
//! Near the front it keeps a [`Mirror`] by one standing watch, and a hand-over takes no request. Far back it
//! watches only a gate, so that a change of the queue reaches a bounded number of clients.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use etcd_client::{GetOptions, WatchFilterType, WatchOptions, WatchResponse};
use futures_util::future::OptionFuture;
use leasehold_core::backend::{Claim, Limit};
use leasehold_core::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::gate;
use super::mirror::{CROWD, Mirror, Position, Verdict};
use crate::claims::Place;
use crate::error::{Failure, Reply};
use crate::layout::{Key, foreign, series_in};
use crate::namespace::Namespace;

/// The fewest keys that are searched for a gate.
const SAMPLE: usize = 128;

/// A sample has at least one in this many keys, for each holder that a claim tolerates.
const SPACING: usize = 8;

/// A claim is put and deleted, and other names take revisions too.
const REVISIONS_PER_CLAIM: i64 = 4;

/// For this long after a claim's put, a large sample is replaced by the history just before it.
const RECENT: Duration = Duration::from_millis(500);

/// How long a watch stands without waiters, as a contended name tends to be asked for again.
const LINGER: Duration = Duration::from_secs(1);

/// The pauses after failures. Jitter makes each up to twice as long, which spreads a crowd, and still wakes a waiter
/// within a second of the recovery.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(400))
    .without_max_times()
    .with_jitter();

/// The bounds of the time between reads that make up for a lost event. Within them it is the TTL.
const RECHECK: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));

pub(super) struct Waiter {
    pub claim: Arc<Claim>,
    pub key: Key,
    pub place: Place,
    pub since: Instant,
    pub reply: oneshot::Sender<Result<()>>,
}

impl Waiter {
    fn position(&self) -> Position {
        (self.place.revision, self.key.clone())
    }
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
    /// The last waiter that a gate was looked for, and that gate while it stands. It outlasts a failure.
    gate: Option<(Position, Option<Vec<Position>>)>,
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
        Self { namespace, inboxes, name, queue, recheck, inbox, waiters: BTreeMap::new(), gate: None }
    }

    pub async fn run(mut self) {
        let mut pauses = PAUSES.build();
        while self.has_work() {
            match self.wait_once().await {
                Ok(()) => pauses = PAUSES.build(),
                Err(Failure { error, .. }) if error.kind() == ErrorKind::Unavailable => {
                    sleep(pauses.next().unwrap_or(LINGER)).await;
                }
                Err(Failure { error, .. }) => {
                    for waiter in mem::take(&mut self.waiters).into_values() {
                        let _ = waiter.reply.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// Returns when there is nothing left to do, or it is time to start afresh.
    async fn wait_once(&mut self) -> Reply<()> {
        let Some((first, waiter)) = self.waiters.first_key_value() else { return Ok(()) };
        let first = first.clone();
        let gate = match &self.gate {
            Some((known, gate)) if *known == first => gate.clone(),
            _ => self.find_gate(&first, waiter).await?,
        };
        self.gate = Some((first.clone(), gate.clone()));
        let Some(mut gate) = gate else { return self.follow(None).await };

        // The waiters' own keys too, so that an evicted one notices.
        gate.extend(self.waiters.keys().cloned());
        let namespace = self.namespace.clone();
        let recheck = self.recheck;
        tokio::select! {
            opened = gate::until_open(&namespace.cluster, &gate, recheck) => opened?,
            () = self.waiters_change() => return Ok(()),
        }
        self.gate = Some((first, None));
        self.follow(self.waiters.keys().next_back().map(|(created, _)| *created)).await
    }

    /// Looks for a gate if the waiter may be far back, where even a short watch would be told of every newcomer.
    async fn find_gate(&self, position: &Position, waiter: &Waiter) -> Reply<Option<Vec<Position>>> {
        let limit = waiter.claim.limit();
        let length = waiter.place.length;
        let holders = if limit == Limit::SHARED { 1 } else { limit.get() };
        if length.is_some_and(|length| length <= CROWD + holders) {
            return Ok(None);
        }
        let length = length.unwrap_or(0);
        let size = SAMPLE.max(length / SPACING) * holders.min(SPACING);
        // etcd goes through all of its history since then, which for an old claim could be long.
        if size.min(length) > 2 * SAMPLE && waiter.since.elapsed() < RECENT {
            let history = self.history(position.0 - REVISIONS_PER_CLAIM * (CROWD + holders) as i64).await;
            if let Some(gate) = history.and_then(|history| history.gate(position, limit)) {
                return Ok(Some(gate));
            }
        }
        // With an order or a filter, etcd would load every key of the queue.
        Ok(self.read(GetOptions::new().with_limit(size as i64), None).await?.gate(position, limit))
    }

    /// The keys that have joined the queue since a revision, unless that was compacted.
    async fn history(&self, since: i64) -> Option<Mirror> {
        let past = WatchOptions::new().with_prefix().with_start_revision(since.max(1));
        let mut watch = self.namespace.cluster.watch(self.queue.as_bytes(), past).await.ok()?;
        let mut mirror = Mirror::new(0, None, std::iter::empty());
        apply(&mut mirror, &timeout(RECENT, watch.next()).await.ok()?.ok()?);
        Some(mirror)
    }

    /// Whether anyone still waits. If not, it takes this follower out of service.
    fn has_work(&mut self) -> bool {
        let mut inboxes = self.inboxes.lock();
        while let Ok(waiter) = self.inbox.try_recv() {
            self.waiters.insert(waiter.position(), waiter);
        }
        self.waiters.retain(|_, waiter| !waiter.reply.is_closed());
        if self.waiters.is_empty() {
            inboxes.remove(&self.name);
        }
        !self.waiters.is_empty()
    }

    /// Follows the queue's claims up to `horizon`, or all of them.
    async fn follow(&mut self, horizon: Option<i64>) -> Reply<()> {
        // The watch comes first, so that it covers all that follows the read.
        let changes = WatchOptions::new()
            .with_prefix()
            .with_filters(Vec::from_iter(horizon.map(|_| WatchFilterType::NoPut)));
        let mut watch = self.namespace.cluster.watch(self.queue.as_bytes(), changes).await?;
        let mut mirror = self.read(GetOptions::new(), horizon).await?;
        let mut read_again = Instant::now() + self.recheck;
        let mut idle_until = None;
        // The revision of the first waiter, once it is known to need no gate.
        let mut near_the_front = None;
        loop {
            if !self.answer(&mirror) {
                return Ok(());
            }
            let deadline = match self.waiters.first_key_value() {
                Some((first @ &(revision, _), waiter)) => {
                    if near_the_front.replace(revision) != Some(revision)
                        && let Some(gate) = mirror.gate(first, waiter.claim.limit())
                    {
                        self.gate = Some((first.clone(), Some(gate)));
                        return Ok(());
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
                    mirror = self.read(GetOptions::new(), horizon).await?;
                    read_again = Instant::now() + self.recheck;
                }
            }
        }
    }

    /// Returns when a waiter comes or the first one gives up. Cancel safe.
    async fn waiters_change(&mut self) {
        let first = OptionFuture::from(self.waiters.values_mut().next().map(|first| first.reply.closed()));
        tokio::select! {
            biased;
            Some(waiter) = self.inbox.recv() => {
                self.waiters.insert(waiter.position(), waiter);
            }
            Some(()) = first => {
                self.waiters.pop_first();
            }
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
                Verdict::Waiting => {
                    self.waiters.insert(position, waiter);
                }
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

    async fn read(&self, options: GetOptions, horizon: Option<i64>) -> Reply<Mirror> {
        let keys = options.with_prefix().with_keys_only().with_max_create_revision(horizon.unwrap_or(0));
        let cluster = &self.namespace.cluster;
        let _permit = cluster.waiter_permits.acquire().await;
        let reply = cluster.get(cluster.timeout, self.queue.as_bytes(), keys).await?;
        // Nobody may ever release a foreign key.
        let first = self
            .waiters
            .keys()
            .next()
            .filter(|_| self.namespace.layout.mutex.is_none())
            .map_or(0, |(created, _)| *created);
        if let Some(entry) =
            reply.kvs().iter().find(|it| it.create_revision() < first && series_in(it.key()).is_none())
        {
            return Err(Failure::unsent(foreign(entry.key())));
        }
        let keys = reply.kvs().iter().map(|entry| (entry.key(), entry.create_revision()));
        let mirror = Mirror::new(reply.header().ok_or_else(Failure::garbled)?.revision(), horizon, keys);
        Ok(if reply.more() { mirror.sampled_from(reply.count().unsigned_abs() as usize) } else { mirror })
    }
}

fn apply(mirror: &mut Mirror, changes: &WatchResponse) {
    for event in changes.events() {
        let Some(entry) = event.kv() else { continue };
        // A deleted key has no create revision.
        match entry.create_revision() {
            0 => mirror.delete(entry.mod_revision(), entry.key()),
            created => mirror.put(entry.mod_revision(), entry.key(), created),
        }
    }
}
