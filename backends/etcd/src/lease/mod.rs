//! The client's one lease, which carries all of its claims.
//!
//! A leader that wakes from a stall after it was replaced revokes the leases that ran out on its own clock, however
//! often its successor has renewed them. So a lease is only renewed in the Raft term that it was granted in. It is
//! *outdated* by the next term, and its claims go to a new lease, which the former leader has never heard of.

mod succession;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Compare, CompareOp, PutOptions, ResponseHeader, Txn, TxnOp};
use leasehold_core::backend::Moment;
use parking_lot::Mutex;

pub(crate) use self::succession::Leases;
use crate::error::{Cause, Failure, Reply};
use crate::layout::Layout;
use crate::store::Store;

/// A lease, and what is known of it.
pub(crate) struct Lease {
    pub id: i64,
    /// What the server granted.
    pub ttl: Duration,
    /// A Raft term that was seen before the grant.
    term: u64,
    standing: Mutex<Standing>,
    outdated: AtomicBool,
    sealed: AtomicBool,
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

    /// No leader lets the lease expire before this.
    pub fn end(&self) -> Moment {
        self.standing.lock().renewed + self.ttl
    }

    /// For a lease that the server no longer has.
    pub fn retire(&self) {
        self.standing.lock().retired = true;
    }

    /// Takes the lease out of use. Its last renewal still counts: no leader revokes it before that has run out.
    pub fn outdate(&self) {
        self.outdated.store(true, Ordering::Relaxed);
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }

    /// The condition of every transaction that puts a key on this lease.
    pub fn is_unsealed(&self, layout: &Layout) -> Compare {
        Compare::create_revision(layout.seal(self.id), CompareOp::Equal, 0)
    }

    /// Keeps a late put from taking a key back to this lease. The seal is on the lease, and goes with it.
    async fn seal(&self, store: &Store, timeout: Duration) -> Reply<()> {
        if !self.sealed.load(Ordering::Relaxed) {
            let put = TxnOp::put(store.layout.seal(self.id), "", Some(PutOptions::new().with_lease(self.id)));
            match store.cluster.txn(timeout, &Txn::new().and_then([put])).await {
                Err(failure) if failure.cause != Cause::LeaseGone => return Err(failure),
                _ => self.sealed.store(true, Ordering::Relaxed),
            }
        }
        Ok(())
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
    /// A keepalive bypasses Raft, so a deposed leader acknowledges it too. If the term is still the lease's own
    /// afterwards, the only leader that has known the lease took the keepalive, and a later one restarts every TTL.
    pub async fn keep_alive(&self, store: &Store, timeout: Duration) -> Reply<Moment> {
        let Store { cluster, runtime, .. } = store;
        let sent = runtime.now();
        let kept = cluster.call(timeout, |session| async move { session.keep_alive(self.id).await }).await;
        kept.inspect_err(|failure| {
            if failure.cause == Cause::LeaseGone {
                self.retire();
            }
        })?;
        if committed_term(store, timeout).await? != self.term {
            self.outdate();
            return Err(Failure::new(Cause::LeaseOutdated, "the leader has changed"));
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

/// The term that a write is committed in. It deletes a key that never exists, which works on a full database and
/// leaves no history. A read would not do: a member that was paused, or has just loaded a snapshot, can answer it
/// with an earlier term.
async fn committed_term(Store { cluster, layout, .. }: &Store, timeout: Duration) -> Reply<u64> {
    let absent = &*layout.seal(0);
    let delete = cluster.call(timeout, |session| async move { Ok(session.kv().delete(absent, None).await?) });
    term_in(delete.await?.header())
}

fn term_in(header: Option<&ResponseHeader>) -> Reply<u64> {
    header.map(ResponseHeader::raft_term).ok_or_else(|| Failure::member("a reply has no term"))
}
