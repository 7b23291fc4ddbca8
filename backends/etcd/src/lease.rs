//! The client's one lease, which carries all of its claims.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::GetOptions;
use futures_util::future::{join, join_all};
use leasehold_core::backend::Moment;
use parking_lot::Mutex;

use crate::error::{Cause, Failure, Reply};
use crate::store::Store;

/// A lease, and what is known of it.
pub(crate) struct Lease {
    pub id: i64,
    /// What the server granted.
    pub ttl: Duration,
    standing: Mutex<Standing>,
    may_have_orphans: AtomicBool,
}

struct Standing {
    /// From before the last request that restarted the TTL.
    renewed: Moment,
    /// A retired lease is never renewed again, as that would keep the keys of claims that count as lost.
    retired: bool,
}

impl Lease {
    /// When the lease was last renewed, unless it is retired.
    pub fn renewed(&self, now: Moment) -> Option<Moment> {
        let mut standing = self.standing.lock();
        // Its claims are lost by then.
        standing.retired |= now - standing.renewed >= self.ttl - self.ttl / 10;
        (!standing.retired).then_some(standing.renewed)
    }

    /// For a lease that the server no longer has.
    pub fn retire(&self) {
        self.standing.lock().retired = true;
    }

    /// Notes that a key without an owner may be on this lease, or may yet arrive at any time.
    pub fn suspect_orphans(&self) {
        self.may_have_orphans.store(true, Ordering::Relaxed);
    }

    pub fn may_have_orphans(&self) -> bool {
        self.may_have_orphans.load(Ordering::Relaxed)
    }

    /// Restarts the TTL, and returns from when it counts.
    ///
    /// A keepalive bypasses Raft, so a deposed leader acknowledges it too. A linearizable read in the same term
    /// shows that no other leader had been elected when both were sent, and a later one restarts every TTL.
    pub async fn keep_alive(&self, store: &Store, timeout: Duration) -> Reply<Moment> {
        let Store { cluster, layout, runtime, .. } = store;
        let sent = runtime.now();
        let (kept, read) = join(
            cluster.call(timeout, |session| async move { session.keep_alive(self.id).await }),
            cluster.get(timeout, layout.record().as_bytes(), GetOptions::new().with_count_only()),
        )
        .await;
        let term = kept.inspect_err(|failure| {
            if failure.cause == Cause::LeaseGone {
                self.retire();
            }
        })?;
        if read?.header().is_none_or(|header| header.raft_term() != term) {
            return Err(Failure::member("the leader changed during a renewal"));
        }
        if self.renewed(runtime.now()).is_none() {
            return Err(Failure::new(Cause::LeaseGone, "the lease was renewed too late"));
        }
        let mut standing = self.standing.lock();
        standing.renewed = standing.renewed.max(sent);
        Ok(sent)
    }

    async fn revoke(&self, store: &Store, timeout: Duration) -> Reply<()> {
        store.cluster.call(timeout, |session| async move { session.revoke(self.id).await }).await
    }
}

/// The lease in use, and earlier ones that the server may still have.
pub(crate) struct Leases {
    asked: Duration,
    current: Mutex<Option<Arc<Lease>>>,
    retired: Mutex<Vec<Arc<Lease>>>,
}

impl Leases {
    pub fn new(asked: Duration) -> Self {
        Self { asked, current: Mutex::default(), retired: Mutex::default() }
    }

    /// The configured TTL.
    pub fn asked(&self) -> Duration {
        self.asked
    }

    pub fn current(&self, now: Moment) -> Option<Arc<Lease>> {
        let mut current = self.current.lock();
        if let Some(retired) = current.take_if(|lease| lease.renewed(now).is_none()) {
            self.retired.lock().push(retired);
        }
        current.clone()
    }

    /// The current lease, if enough of it is left for a new claim to ride out an outage.
    pub fn fresh(&self, now: Moment) -> Option<Arc<Lease>> {
        self.current(now).filter(|lease| lease.renewed(now).is_some_and(|sent| now - sent <= lease.ttl / 3))
    }

    /// Renews the current lease, or else gets a new one. Calls must not overlap.
    pub async fn refresh(&self, store: &Store) -> Reply<()> {
        if let Some(lease) = self.current(store.runtime.now()) {
            match lease.keep_alive(store, store.cluster.timeout).await {
                Err(failure) if failure.cause == Cause::LeaseGone => {}
                result => return result.map(drop),
            }
        }
        let lease = self.grant(store).await?;
        if lease.renewed(store.runtime.now()).is_none() {
            return Err(Failure::member("a lease was granted only after most of its TTL"));
        }
        let replaced = self.current.lock().replace(Arc::new(lease));
        self.retired.lock().extend(replaced);
        Ok(())
    }

    async fn grant(&self, store: &Store) -> Reply<Lease> {
        let seconds = (self.asked.as_secs() + u64::from(self.asked.subsec_nanos() > 0)).cast_signed();
        let grant = store.cluster.call(store.cluster.timeout, |session| async move {
            let renewed = store.runtime.now();
            Ok((renewed, session.grant(seconds).await?))
        });
        let (renewed, (id, granted)) = grant.await?;
        Ok(Lease {
            id,
            ttl: Duration::from_secs(granted.try_into().unwrap_or(0)),
            standing: Mutex::new(Standing { renewed, retired: false }),
            may_have_orphans: AtomicBool::new(false),
        })
    }

    /// The TTL that the server grants.
    pub async fn probe_ttl(&self, store: &Store) -> Reply<Duration> {
        let lease = self.grant(store).await?;
        lease.revoke(store, store.cluster.timeout).await?;
        Ok(lease.ttl)
    }

    /// Revokes the retired leases whose whole TTL has passed. A new leader or a late keepalive may have restarted
    /// them, and their keys would block others for another TTL.
    pub async fn revoke_lapsed(&self, store: &Store, timeout: Duration) {
        let now = store.runtime.now();
        let has_lapsed = |lease: &mut Arc<Lease>| lease.standing.lock().renewed + lease.ttl <= now;
        let lapsed: Vec<_> = self.retired.lock().extract_if(.., has_lapsed).collect();
        let revokes = lapsed.into_iter().map(|lease| async {
            if lease.revoke(store, timeout).await.is_err_and(|failure| failure.blames_member()) {
                self.retired.lock().push(lease);
            }
        });
        join_all(revokes).await;
    }

    /// A lease that cannot be revoked expires.
    pub async fn revoke_all(&self, store: &Store) {
        let mut leases = mem::take(&mut *self.retired.lock());
        leases.extend(self.current.lock().take());
        join_all(leases.iter().map(|lease| lease.revoke(store, store.cluster.timeout))).await;
    }
}
