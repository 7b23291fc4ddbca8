//! Gets a new lease when the last one is of no more use, and disposes of the earlier ones.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use etcd_client::GetOptions;
use futures_util::future::{join_all, try_join_all};
use leasehold_core::backend::Moment;
use parking_lot::Mutex;

use super::{Lease, Standing, term_in};
use crate::error::{Failure, Reply};
use crate::store::Store;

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
        if let Some(retired) = current.take_if(|lease| lease.is_outdated() || lease.renewed(now).is_none()) {
            self.retired.lock().push(retired);
        }
        current.clone()
    }

    /// The current lease, if enough of it is left for a new claim to ride out an outage.
    pub fn fresh(&self, now: Moment) -> Option<Arc<Lease>> {
        self.current(now).filter(|lease| lease.renewed(now).is_some_and(|sent| now - sent <= lease.ttl / 3))
    }

    /// Renews the current lease, or else gets a new one.
    pub async fn refresh(&self, store: &Store) -> Reply<()> {
        if let Some(lease) = self.current(store.runtime.now()) {
            match lease.keep_alive(store, store.cluster.timeout).await {
                Err(failure) if failure.needs_new_lease() => {}
                result => return result.map(drop),
            }
        }
        self.current_or_new(store, store.cluster.timeout).await.map(drop)
    }

    pub async fn current_or_new(&self, store: &Store, timeout: Duration) -> Reply<Arc<Lease>> {
        if let Some(lease) = self.current(store.runtime.now()) {
            return Ok(lease);
        }
        let lease = Arc::new(self.grant(store, timeout).await?);
        if lease.renewed(store.runtime.now()).is_none() {
            return Err(Failure::member("a lease was granted only after most of its TTL"));
        }
        // If a concurrent call was first, this lease stays empty and expires.
        Ok(self.current.lock().get_or_insert(lease).clone())
    }

    /// The leases that are no longer in use, and that the server may still have.
    pub fn earlier(&self) -> Vec<Arc<Lease>> {
        self.retired.lock().clone()
    }

    pub async fn seal_earlier(&self, store: &Store, timeout: Duration) -> Reply<()> {
        try_join_all(self.earlier().iter().map(|lease| lease.seal(store, timeout))).await.map(drop)
    }

    async fn grant(&self, store: &Store, timeout: Duration) -> Reply<Lease> {
        let (record, count) = (store.layout.record().as_bytes(), GetOptions::new().with_count_only());
        let term = term_in(store.cluster.get(timeout, record, count).await?.header())?;
        let seconds = (self.asked.as_secs() + u64::from(self.asked.subsec_nanos() > 0)).cast_signed();
        let grant = store.cluster.call(timeout, |session| async move {
            let renewed = store.runtime.now();
            Ok((renewed, session.grant(seconds).await?))
        });
        let (renewed, (id, granted)) = grant.await?;
        Ok(Lease {
            id,
            ttl: Duration::from_secs(granted.try_into().unwrap_or(0)),
            term,
            standing: Mutex::new(Standing { renewed, retired: false }),
            outdated: AtomicBool::new(false),
            sealed: AtomicBool::new(false),
            may_have_orphans: AtomicBool::new(false),
        })
    }

    /// The TTL that the server grants.
    pub async fn probe_ttl(&self, store: &Store) -> Reply<Duration> {
        let lease = self.grant(store, store.cluster.timeout).await?;
        lease.revoke(store, store.cluster.timeout).await?;
        Ok(lease.ttl)
    }

    /// Revokes the retired leases whose whole TTL has passed. A new leader or a late keepalive may have restarted
    /// them, and their keys would block others for another TTL.
    pub async fn revoke_lapsed(&self, store: &Store, timeout: Duration) {
        let now = store.runtime.now();
        let has_lapsed = |lease: &mut Arc<Lease>| lease.end() <= now;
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
