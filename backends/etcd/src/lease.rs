//! The lease that carries the client's claims, and those that it has replaced.
//!
//! A leader that wakes from a stall after it was replaced revokes the leases that ran out on its own clock, however
//! often its successor has renewed them. So a lease is only renewed in the Raft term that it was granted in. It is
//! *outdated* by the next term, and its claims go to a new lease, which the former leader has never heard of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp, TxnResponse};
use futures_util::future::{join_all, try_join_all};
use leasehold_core::backend::Moment;
use parking_lot::Mutex;
use prost::bytes::Bytes;

use crate::connection::{Cluster, Connection};
use crate::error::{Cause, Failure, Reply};

/// A lease, and what is known of it.
pub(crate) struct Lease {
    pub id: i64,
    pub ttl: Duration,
    /// A key without an owner may be on it, or may yet arrive at any time.
    pub may_have_orphans: AtomicBool,
    cluster: Arc<Cluster>,
    /// A Raft term that was seen before the grant.
    term: u64,
    standing: Mutex<Standing>,
}

struct Standing {
    /// From before the last request that restarted the TTL.
    renewed: Moment,
    /// It is never renewed again, as that would keep the keys of claims that count as lost.
    retired: bool,
    /// It is out of use. Its last renewal still counts: no leader revokes it before that has run out.
    outdated: bool,
    sealed: bool,
}

impl Lease {
    /// When the lease was last renewed, unless it is retired.
    pub fn renewed(&self) -> Option<Moment> {
        let mut standing = self.standing.lock();
        // Its claims are lost by then.
        standing.retired |= self.cluster.runtime.now() - standing.renewed >= self.ttl - self.ttl / 10;
        (!standing.retired).then_some(standing.renewed)
    }

    /// No leader lets the lease expire before this.
    pub fn end(&self) -> Moment {
        self.standing.lock().renewed + self.ttl
    }

    pub fn is_outdated(&self) -> bool {
        self.standing.lock().outdated
    }

    fn is_usable(&self) -> bool {
        !self.is_outdated() && self.renewed().is_some()
    }

    /// Takes the lease out of use if a failure calls for that.
    fn heed(&self, failure: &Failure) {
        let mut standing = self.standing.lock();
        standing.retired |= failure.cause == Cause::LeaseGone;
        standing.outdated |= failure.cause == Cause::LeaseOutdated;
    }

    /// Commits operations that put keys on this lease, unless it is sealed.
    pub async fn commit(&self, timeout: Duration, ops: Vec<TxnOp>) -> Reply<TxnResponse> {
        let unsealed = Compare::create_revision(self.cluster.layout.seal(self.id), CompareOp::Equal, 0);
        let reply = self.cluster.txn(timeout, &Txn::new().when([unsealed]).and_then(ops)).await;
        let sealed = || Failure::new(Cause::LeaseOutdated, "the lease has been sealed");
        reply.and_then(|it| it.succeeded().then_some(it).ok_or_else(sealed)).inspect_err(|it| self.heed(it))
    }

    /// Keeps a late put from taking a key back to this lease. The seal is on the lease, and goes with it.
    async fn seal(&self, timeout: Duration) -> Reply<()> {
        if !self.standing.lock().sealed {
            let put = TxnOp::put(
                self.cluster.layout.seal(self.id),
                "",
                Some(PutOptions::new().with_lease(self.id)),
            );
            match self.cluster.txn(timeout, &Txn::new().and_then([put])).await {
                Err(failure) if failure.cause != Cause::LeaseGone => return Err(failure),
                _ => self.standing.lock().sealed = true,
            }
        }
        Ok(())
    }

    /// Restarts the TTL, and returns from when it counts.
    ///
    /// A keepalive bypasses Raft, so a deposed leader acknowledges it too. If the term is still the lease's own
    /// afterwards, the only leader that has known the lease took the keepalive, and a later one restarts every TTL.
    pub async fn keep_alive(&self, timeout: Duration) -> Reply<Moment> {
        let sent = self.cluster.runtime.now();
        let kept = async {
            self.cluster.call(timeout, |to| async move { to.keep_alive(self.id).await }).await?;
            if self.committed_term(timeout).await? != self.term {
                return Err(Failure::new(Cause::LeaseOutdated, "the leader has changed"));
            }
            self.renewed().ok_or_else(|| Failure::new(Cause::LeaseGone, "the lease was renewed too late"))
        };
        kept.await.inspect_err(|failure| self.heed(failure))?;
        let mut standing = self.standing.lock();
        standing.renewed = standing.renewed.max(sent);
        Ok(sent)
    }

    /// The term that a write is committed in. It deletes a key that never exists, which works on a full database and
    /// leaves no history. A read would not do: a member that was paused, or has just loaded a snapshot, can answer it
    /// with an earlier term.
    async fn committed_term(&self, timeout: Duration) -> Reply<u64> {
        let reply = self.cluster.delete(timeout, self.cluster.layout.seal(0).as_bytes()).await?;
        Ok(reply.header().ok_or_else(Failure::garbled)?.raft_term())
    }

    pub async fn keys(&self, timeout: Duration) -> Reply<Vec<Bytes>> {
        Ok(self.cluster.call(timeout, |to| async move { to.list_lease(self.id, true).await }).await?.keys)
    }

    /// Returns whether another try would be of no use.
    async fn revoke(&self, timeout: Duration) -> bool {
        let revoke = self
            .cluster
            .call(timeout, |to| async move { Ok(to.client.lease_client().revoke(self.id).await?) });
        !revoke.await.is_err_and(|failure| matches!(failure.cause, Cause::Member | Cause::Unsent))
    }
}

/// The lease in use, and earlier ones that the server may still have.
pub(crate) struct Leases {
    cluster: Arc<Cluster>,
    all: Mutex<Vec<Arc<Lease>>>,
}

impl Leases {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, all: Mutex::default() }
    }

    pub fn current(&self) -> Option<Arc<Lease>> {
        self.all.lock().iter().find(|lease| lease.is_usable()).cloned()
    }

    pub fn earlier(&self) -> Vec<Arc<Lease>> {
        self.all.lock().iter().filter(|lease| !lease.is_usable()).cloned().collect()
    }

    /// The current lease, if enough of it is left for a new claim to ride out an outage.
    pub fn fresh(&self) -> Option<Arc<Lease>> {
        self.current().filter(|lease| lease.end() - self.cluster.runtime.now() >= lease.ttl - lease.ttl / 3)
    }

    /// Renews the current lease, or else gets a new one.
    pub async fn refresh(&self) -> Reply<Arc<Lease>> {
        if let Some(lease) = self.current() {
            match lease.keep_alive(self.cluster.timeout).await {
                Err(failure) if failure.needs_new_lease() => {}
                kept => return kept.map(|_| lease),
            }
        }
        self.current_or_new(self.cluster.timeout).await
    }

    pub async fn current_or_new(&self, timeout: Duration) -> Reply<Arc<Lease>> {
        if let Some(lease) = self.current() {
            return Ok(lease);
        }
        let granted = Arc::new(self.grant(timeout).await?);
        let mut all = self.all.lock();
        // If a concurrent call was first, this lease stays empty and expires.
        if !all.iter().any(|lease| lease.is_usable()) {
            all.push(granted);
        }
        let first = all.iter().find(|lease| lease.is_usable()).cloned();
        first.ok_or_else(|| Failure::member("a lease was granted only after most of its TTL"))
    }

    async fn grant(&self, timeout: Duration) -> Reply<Lease> {
        let (cluster, asked) = (&self.cluster, self.cluster.settings.ttl);
        let seconds = (asked.as_secs() + u64::from(asked.subsec_nanos() > 0)).cast_signed();
        let grant = |to: Arc<Connection>| async move {
            loop {
                let (renewed, term) = (cluster.runtime.now(), to.term.load(Relaxed));
                let reply = to.client.lease_client().grant(seconds, None).await?;
                // A lease that begins in a later term than was known would be outdated from the start.
                let later = reply.header().ok_or_else(Failure::garbled)?.raft_term();
                to.term.store(later, Relaxed);
                if later == term {
                    return Ok(Lease {
                        id: reply.id(),
                        ttl: Duration::from_secs(reply.ttl().try_into().unwrap_or(0)),
                        may_have_orphans: AtomicBool::new(false),
                        cluster: cluster.clone(),
                        term,
                        standing: Standing { renewed, retired: false, outdated: false, sealed: false }.into(),
                    });
                }
            }
        };
        cluster.call(timeout, grant).await
    }

    pub async fn seal_earlier(&self, timeout: Duration) -> Reply<()> {
        try_join_all(self.earlier().iter().map(|lease| lease.seal(timeout))).await.map(drop)
    }

    /// The TTL that the server grants.
    pub async fn probe_ttl(&self) -> Reply<Duration> {
        let lease = self.grant(self.cluster.timeout).await?;
        lease.revoke(self.cluster.timeout).await;
        Ok(lease.ttl)
    }

    /// Revokes the leases whose whole TTL has passed. A new leader or a late keepalive may have restarted them, and
    /// their keys would block others for another TTL.
    pub async fn revoke_lapsed(&self, timeout: Duration) {
        let lapsed = self.earlier().into_iter().filter(|lease| lease.end() <= self.cluster.runtime.now());
        let revokes = lapsed.map(|lease| async move {
            if lease.revoke(timeout).await {
                self.all.lock().retain(|other| other.id != lease.id);
            }
        });
        join_all(revokes).await;
    }

    /// A lease that cannot be revoked expires.
    pub async fn revoke_all(&self) {
        let all = std::mem::take(&mut *self.all.lock());
        join_all(all.iter().map(|lease| lease.revoke(self.cluster.timeout))).await;
    }
}
