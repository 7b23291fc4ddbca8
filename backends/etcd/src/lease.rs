//! A lease that carries claims of this client.
//!
//! A leader that wakes from a stall after it was replaced revokes the leases that ran out on its own clock, however
//! often its successor has renewed them. So a lease is only renewed in the Raft term that it was granted in. It is
//! *outdated* by the next term, and its claims go to a new lease, which the former leader has never heard of.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use etcd_client::{Compare, CompareOp, LeaseGrantOptions, PutOptions, Txn, TxnOp, TxnResponse};
use futures_util::future::join;
use leasehold_core::backend::Moment;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use uuid::Uuid;

use crate::connection::{Cluster, Connection, LeaseListing};
use crate::error::{Cause, Failure, Reply};

/// A lease, and what is known of it.
pub(crate) struct Lease {
    pub id: i64,
    /// The lane that it is a lease of.
    pub lane: usize,
    /// What every member honours.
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

/// Keys sort by their lease's id. The server's own ids rise, and a queue's first keys would be no fair sample of it.
pub(crate) fn random_id() -> i64 {
    Uuid::new_v4().as_u64_pair().1.cast_signed() & i64::MAX
}

impl Lease {
    /// Each member raises a TTL to a minimum of its own, and tells its own figure, but the leader's counts. So a
    /// raised TTL is asked for again: no member gives less than was asked. `seconds` remembers it.
    pub async fn grant(
        cluster: &Arc<Cluster>,
        lane: usize,
        seconds: &AtomicI64,
        timeout: Duration,
    ) -> Reply<Self> {
        let grant = |to: Arc<Connection>| async move {
            loop {
                let (renewed, asked, term) =
                    (cluster.runtime.now(), seconds.load(Relaxed), to.term.load(Relaxed));
                let reply = to
                    .client
                    .lease_client()
                    .grant(asked, Some(LeaseGrantOptions::new().with_id(random_id())))
                    .await?;
                // A lease that begins in a later term than was known would be outdated from the start.
                let later = reply.header().ok_or_else(Failure::garbled)?.raft_term();
                to.term.store(later, Relaxed);
                seconds.fetch_max(reply.ttl(), Relaxed);
                if later == term && reply.ttl() <= asked {
                    return Ok(Self {
                        id: reply.id(),
                        lane,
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

    pub fn is_usable(&self) -> bool {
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
    pub async fn seal(&self, timeout: Duration) -> Reply<()> {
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

    /// Restarts the TTL. Returns from when it counts, and the lease's keys if they are wanted.
    ///
    /// A keepalive bypasses Raft, so a deposed leader acknowledges it too. If the term is still the lease's own
    /// afterwards, the only leader that has known the lease took the keepalive, and a later one restarts every TTL.
    pub async fn keep_alive(&self, timeout: Duration, with_keys: bool) -> Reply<(Moment, Vec<Bytes>)> {
        let sent = self.cluster.runtime.now();
        let kept = async {
            self.cluster.call(timeout, |to| async move { to.keep_alive(self.id).await }).await?;
            let listing = async { (self.list(timeout, with_keys).await, self.cluster.runtime.now()) };
            let (term, (listing, listed)) = join(self.committed_term(timeout), listing).await;
            if term? != self.term {
                return Err(Failure::new(Cause::LeaseOutdated, "the leader has changed"));
            }
            let LeaseListing { seconds, keys } = listing?;
            // A proxy may pass on the answer to an earlier keepalive.
            let at_most = Duration::from_secs(seconds.saturating_add(1).try_into().unwrap_or(0));
            if listed + at_most < sent + self.ttl {
                return Err(Failure::member("a keepalive was answered, but the lease was not renewed"));
            }
            self.renewed()
                .map(|_| keys)
                .ok_or_else(|| Failure::new(Cause::LeaseGone, "the lease was renewed too late"))
        };
        let keys = kept.await.inspect_err(|failure| self.heed(failure))?;
        let mut standing = self.standing.lock();
        standing.renewed = standing.renewed.max(sent);
        Ok((sent, keys))
    }

    /// The term that a write is committed in. It deletes a key that never exists, which works on a full database and
    /// leaves no history. A read would not do: a member that was paused, or has just loaded a snapshot, can answer it
    /// with an earlier term.
    async fn committed_term(&self, timeout: Duration) -> Reply<u64> {
        let reply = self.cluster.delete(timeout, self.cluster.layout.seal(0).as_bytes()).await?;
        Ok(reply.header().ok_or_else(Failure::garbled)?.raft_term())
    }

    pub async fn list(&self, timeout: Duration, with_keys: bool) -> Reply<LeaseListing> {
        self.cluster.call(timeout, |to| async move { to.list_lease(self.id, with_keys).await }).await
    }
}

/// Returns whether another try would be of no use.
pub(crate) async fn revoke(cluster: &Arc<Cluster>, id: i64, timeout: Duration) -> bool {
    let revoke = cluster.call(timeout, |to| async move { Ok(to.client.lease_client().revoke(id).await?) });
    !revoke.await.is_err_and(|failure| matches!(failure.cause, Cause::Member | Cause::Unsent))
}

/// A TTL as etcd takes it.
pub(crate) fn whole_seconds(ttl: Duration) -> i64 {
    (ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0)).cast_signed()
}
