//! Marks. Each is a key on a lease that nobody renews, and ends by that lease's age.
//!
//! A new leader restarts every lease, so that a mark of 20 hours could outlast the next night. So a mark also has the
//! Raft term and the member's date of its lease's grant. In a later term, it ends by a member's date too.

mod leases;
mod read;
mod value;
mod write;

use std::sync::Arc;
use std::time::Duration;

use etcd_client::GetOptions;
use leasehold_core::Result;
use leasehold_core::backend::kit::{Batcher, Window};
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait};

use self::read::Lookups;
use self::write::{NewMark, Writes};
use crate::layout::after;
use crate::namespace::Namespace;

/// A transaction of marks may have a comparison for each, and the server's default limit covers both.
const BATCH: usize = 64;

pub(crate) struct EtcdMarks {
    namespace: Arc<Namespace>,
    writes: Batcher<Writes>,
    lookups: Batcher<Lookups>,
}

impl EtcdMarks {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        let window = Window::new(BATCH, namespace.cluster.timeout);
        Self {
            writes: Batcher::new(Writes::new(namespace.clone()), window, namespace.runtime.clone()),
            lookups: Batcher::new(Lookups(namespace.cluster.clone()), window, namespace.runtime.clone()),
            namespace,
        }
    }
}

#[async_trait]
impl Marks for EtcdMarks {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let asked = self.namespace.runtime.now();
        self.writes.ask(NewMark { claim: claim.clone(), details: details.into(), asked, keep }).await
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let Namespace { cluster, layout, .. } = &*self.namespace;
        let (prefix, cursor, size) = match scan {
            Scan::Name(name) => return Ok((Vec::from_iter(self.lookups.ask(name.clone()).await?), None)),
            Scan::Prefix { prefix, cursor, size, .. } => (prefix, cursor, size),
            other => return Err(other.unsupported()),
        };
        let first = layout.mark(prefix);
        let page = GetOptions::new().with_range(after(&first)).with_limit((*size).clamp(1, 1_000) as i64);
        let reply = cluster.get(cluster.timeout, cursor.as_ref().unwrap_or(&first).as_bytes(), page).await?;
        let last = reply.kvs().last().filter(|_| reply.more());
        let next = last.map(|last| format!("{}\0", String::from_utf8_lossy(last.key())));
        Ok((read::live_marks(cluster, reply.header(), reply.kvs()).await?, next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let Namespace { cluster, layout, .. } = &*self.namespace;
        let key = layout.mark(name);
        let reply = cluster.get(cluster.timeout, key.as_bytes(), GetOptions::new()).await?;
        let had_one = !read::live_marks(cluster, reply.header(), reply.kvs()).await?.is_empty();
        cluster.delete(cluster.timeout, key.as_bytes()).await?;
        if let Some(lease) = reply.kvs().first().and_then(leases::lease_of) {
            leases::revoke_if_empty(cluster, lease).await;
        }
        Ok(had_one)
    }
}
