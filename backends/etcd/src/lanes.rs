//! Which lease a claim goes on.
//!
//! A *lane* is one lease in use, and the earlier ones that it has replaced. A claim stays in its lane. One lane is
//! cheapest to renew. But for a user other than root, newer servers check the rights on every key of a lease at each
//! put on it, and serve nobody else meanwhile. Such a client opens another lane when one is full.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

use crate::connection::Cluster;
use crate::error::{Failure, Reply};
use crate::layout::MAX_OPS;
use crate::lease::{Lease, whole_seconds};

/// The claims in a full lane. One transaction takes them to an empty lease, for which nothing has to be checked.
const ROOM: usize = MAX_OPS;

/// The leases that the server may still have.
pub(crate) struct Lanes {
    cluster: Arc<Cluster>,
    /// The TTL to ask for.
    seconds: AtomicI64,
    leases: Mutex<BTreeMap<usize, Vec<Arc<Lease>>>>,
}

impl Lanes {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { seconds: whole_seconds(cluster.settings.ttl).into(), cluster, leases: Mutex::default() }
    }

    pub fn current(&self, lane: usize) -> Option<Arc<Lease>> {
        self.leases.lock().get(&lane)?.iter().find(|lease| lease.is_usable()).cloned()
    }

    /// The leases of these lanes that are no longer in use.
    pub fn earlier(&self, lanes: impl RangeBounds<usize>) -> Vec<Arc<Lease>> {
        self.leases
            .lock()
            .range(lanes)
            .flat_map(|(_, leases)| leases)
            .filter(|lease| !lease.is_usable())
            .cloned()
            .collect()
    }

    /// The first lane with room for so many more claims.
    fn with_room(&self, claims: usize) -> usize {
        if !self.cluster.has_limited_user() {
            return 0;
        }
        let leases = self.leases.lock();
        // Each claim has a reference to its lease. The few others only make a lane look fuller.
        let load = |lane| {
            leases.get(&lane).into_iter().flatten().map(|lease| Arc::strong_count(lease) - 1).sum::<usize>()
        };
        (0..).find(|lane| load(*lane) + claims.min(ROOM) <= ROOM).unwrap_or(0)
    }

    /// A lease for so many claims, if enough of it is left for them to ride out an outage.
    pub fn fresh(&self, claims: usize) -> Option<Arc<Lease>> {
        let lease = self.current(self.with_room(claims))?;
        (lease.end() - self.cluster.runtime.now() >= lease.ttl - lease.ttl / 3).then_some(lease)
    }

    /// Renews the lease for so many claims, or else gets a new one. It is then as fresh as it gets.
    pub async fn refresh(&self, claims: usize) -> Reply<Arc<Lease>> {
        loop {
            let lane = self.with_room(claims);
            if let Some(lease) = self.current(lane)
                && let Err(failure) = lease.keep_alive(self.cluster.timeout, false).await
                && !failure.needs_new_lease()
            {
                return Err(failure);
            }
            self.current_or_new(lane, self.cluster.timeout).await?;
            // Another batch may have filled the lane meanwhile.
            let refreshed = || (self.with_room(claims) == lane).then(|| self.current(lane))?;
            if let Some(lease) = self.fresh(claims).or_else(refreshed) {
                return Ok(lease);
            }
        }
    }

    pub async fn current_or_new(&self, lane: usize, timeout: Duration) -> Reply<Arc<Lease>> {
        if self.current(lane).is_none() {
            let granted = Lease::grant(&self.cluster, lane, &self.seconds, timeout).await?;
            let mut leases = self.leases.lock();
            // If a concurrent call was first, this lease stays empty and expires.
            let leases = leases.entry(lane).or_default();
            if !leases.iter().any(|lease| lease.is_usable()) {
                leases.push(Arc::new(granted));
            }
        }
        self.current(lane).ok_or_else(|| Failure::member("a lease was granted only after most of its TTL"))
    }

    pub async fn seal_earlier(&self, lane: usize, timeout: Duration) -> Reply<()> {
        try_join_all(self.earlier(lane..=lane).iter().map(|lease| lease.seal(timeout))).await.map(drop)
    }

    /// The TTL that the server grants.
    pub async fn probe_ttl(&self) -> Reply<Duration> {
        let lease = Lease::grant(&self.cluster, 0, &self.seconds, self.cluster.timeout).await?;
        self.cluster.revoke(self.cluster.timeout, lease.id).await;
        Ok(lease.ttl)
    }

    /// Revokes the leases whose whole TTL has passed. A new leader or a late keepalive may have restarted them, and
    /// their keys would block others for another TTL.
    pub async fn revoke_lapsed(&self, timeout: Duration) {
        let lapsed = self.earlier(..).into_iter().filter(|lease| lease.end() <= self.cluster.runtime.now());
        let revokes = lapsed.map(|lease| async move {
            if self.cluster.revoke(timeout, lease.id).await {
                self.leases.lock().entry(lease.lane).or_default().retain(|other| other.id != lease.id);
            }
        });
        join_all(revokes).await;
    }

    /// A lease that cannot be revoked expires.
    pub async fn revoke_all(&self) {
        let all = std::mem::take(&mut *self.leases.lock());
        join_all(all.values().flatten().map(|lease| self.cluster.revoke(self.cluster.timeout, lease.id)))
            .await;
    }
}
