//! A lease that carries claims of this client.
//!
//! A leader that wakes from a stall after it was replaced revokes the leases that ran out on its own clock, however
//! often its successor has renewed them. So a lease is only renewed in the Raft term that it was granted in. It is
//! *outdated* by the next term, and its claims go to a new lease, which the former leader has never heard of.
//! A loss of data outdates it too: a restored lease may carry old keys that only look like those of today's claims.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, LeaseGrantOptions, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use futures_util::future::join;
use leasehold_core::backend::Moment;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use uuid::Uuid;

use crate::connection::{Cluster, Connection, LeaseListing};
use crate::error::{Cause, Failure, Reply};
use crate::history::Progress;
use crate::layout::Layout;

/// A lease, and what is known of it.
pub(crate) struct Lease {
    pub id: i64,
    /// The lane that it is a lease of.
    pub lane: usize,
    /// What every member honours.
    pub ttl: Duration,
    cluster: Arc<Cluster>,
    /// A Raft term that was seen before the grant.
    term: u64,
    /// From before the grant.
    progress: Progress,
    expects_orphans: AtomicBool,
    state: Mutex<State>,
}

struct State {
    /// From before the last request that restarted the TTL.
    renewed: Moment,
    /// It has run out on the client's clock. It is never renewed again, as that would keep the keys of lost claims.
    lapsed: bool,
    /// The server has said that it does not have it.
    gone: bool,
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
                let renewed = cluster.runtime.now();
                let progress = cluster.history.progress();
                let asked = seconds.load(Relaxed);
                let term = to.term.load(Relaxed);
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
                        expects_orphans: AtomicBool::new(false),
                        progress,
                        cluster: cluster.clone(),
                        term,
                        state: State { renewed, lapsed: false, gone: false, outdated: false, sealed: false }
                            .into(),
                    });
                }
            }
        };
        cluster.call(timeout, grant).await
    }

    /// When the lease was last renewed, unless it has lapsed or is gone.
    pub fn renewed(&self) -> Option<Moment> {
        let mut state = self.state.lock();
        // Its claims are lost by then.
        state.lapsed |= self.cluster.runtime.now() - state.renewed >= self.ttl - self.ttl / 10;
        (!state.lapsed && !state.gone).then_some(state.renewed)
    }

    /// No leader lets the lease expire before this.
    pub fn end(&self) -> Moment {
        self.state.lock().renewed + self.ttl
    }

    pub fn is_outdated(&self) -> bool {
        self.has_seen_loss() || self.state.lock().outdated
    }

    pub fn is_gone(&self) -> bool {
        self.state.lock().gone
    }

    fn has_seen_loss(&self) -> bool {
        self.cluster.history.progress().losses != self.progress.losses
    }

    /// Notes that a key without an owner may be on it, or may yet arrive at any time.
    pub fn expect_orphans(&self) {
        self.expects_orphans.store(true, Relaxed);
    }

    /// A cluster that was restored while the client was away has keys again that were deleted.
    pub fn may_have_orphans(&self) -> bool {
        self.expects_orphans.load(Relaxed) || self.cluster.history.progress().doubts != self.progress.doubts
    }

    pub fn is_usable(&self) -> bool {
        !self.is_outdated() && self.renewed().is_some()
    }

    /// Takes the lease out of use if a failure calls for that.
    fn note_failure(&self, failure: &Failure) {
        let mut state = self.state.lock();
        state.gone |= failure.cause == Cause::LeaseGone;
        state.outdated |= failure.cause == Cause::LeaseOutdated;
    }

    /// Commits operations that put keys on this lease, unless it is sealed. If it is not, and one of the `conditions`
    /// fails, the cause is [`Cause::Stale`].
    pub async fn commit(
        &self,
        timeout: Duration,
        mut conditions: Vec<Compare>,
        ops: Vec<TxnOp>,
    ) -> Reply<TxnResponse> {
        let layout = &self.cluster.layout;
        conditions.push(is_unsealed(layout, self.id));
        let txn = Txn::new().when(conditions).and_then(ops).or_else([TxnOp::get(layout.seal(self.id), None)]);
        let reply = match self.cluster.txn(timeout, &txn).await {
            Ok(reply) if !reply.succeeded() => Err(match reply.op_responses().first() {
                Some(TxnOpResponse::Get(seal)) if seal.kvs().is_empty() => {
                    Failure::new(Cause::Stale, "the record has changed")
                }
                _ => Failure::new(Cause::LeaseOutdated, "the lease has been sealed"),
            }),
            reply => reply,
        };
        reply.inspect_err(|failure| self.note_failure(failure))
    }

    /// Keeps a late put from taking a key back to this lease.
    pub async fn seal(&self, timeout: Duration) -> Reply<()> {
        if !self.state.lock().sealed {
            seal(&self.cluster, timeout, self.id).await?;
            self.state.lock().sealed = true;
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
            self.cluster.call(timeout, |to| async move { to.keep_alive(self.id, timeout).await }).await?;
            let listing = async {
                (self.cluster.list_lease(timeout, self.id, with_keys).await, self.cluster.runtime.now())
            };
            let (header, (listing, listed)) = join(self.cluster.committed_header(timeout), listing).await;
            if header?.raft_term() != self.term || self.has_seen_loss() {
                return Err(Failure::new(Cause::LeaseOutdated, "the leader has changed"));
            }
            let LeaseListing { seconds, keys, .. } = listing?;
            // A proxy may pass on the answer to an earlier keepalive.
            let at_most = Duration::from_secs(seconds.saturating_add(1).try_into().unwrap_or(0));
            if listed + at_most < sent + self.ttl {
                return Err(Failure::member("a keepalive was answered, but the lease was not renewed"));
            }
            self.renewed()
                .map(|_| keys)
                .ok_or_else(|| Failure::new(Cause::LeaseOutdated, "the lease was renewed too late"))
        };
        let keys = kept.await.inspect_err(|failure| self.note_failure(failure))?;
        let mut state = self.state.lock();
        state.renewed = state.renewed.max(sent);
        Ok((sent, keys))
    }
}

/// Puts a key on a lease that keeps all others off it, as each put asks for [`is_unsealed`]. It goes with the lease.
pub(crate) async fn seal(cluster: &Arc<Cluster>, timeout: Duration, id: i64) -> Reply<()> {
    let put = TxnOp::put(cluster.layout.seal(id), "", Some(PutOptions::new().with_lease(id)));
    match cluster.txn(timeout, &Txn::new().and_then([put])).await {
        Err(failure) if failure.cause != Cause::LeaseGone => Err(failure),
        _ => Ok(()),
    }
}

pub(crate) fn is_unsealed(layout: &Layout, id: i64) -> Compare {
    Compare::create_revision(layout.seal(id), CompareOp::Equal, 0)
}

/// A TTL as etcd takes it.
pub(crate) fn whole_seconds(ttl: Duration) -> i64 {
    (ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0)).cast_signed()
}
