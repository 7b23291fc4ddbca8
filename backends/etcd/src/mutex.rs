//! The protocol `etcd-mutex`: the lock of `concurrency.Mutex`, `etcdctl lock` and the Lock service.
//!
//! There, every key under `NAME/` is an exclusive contender, whatever its suffix and value, and the oldest holds the
//! lock. That is this backend's own queue in another place, so its claims join as they are.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, SortOrder, SortTarget};
use futures_util::future::try_join_all;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{
    Claim, Diagnosis, LockBackend, Page, Placement, Record, Remains, Runtime, Scan, Settings, async_trait,
};
use leasehold_core::{Error, ErrorKind, Guarantees, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::backend::EtcdBackend;
use crate::layout::{after, read_claim, series_in};
use crate::namespace::Namespace;

/// Locks that are held the way the library `name` holds them, each under the `key` that has its name for `{name}`.
pub fn protocol(settings: Settings, runtime: Runtime, name: &str, key: &str) -> Result<Arc<dyn LockBackend>> {
    if name != "etcd-mutex" {
        return Err(Error::misconfigured("protocol: the only one on etcd is etcd-mutex"));
    }
    let template = KeyTemplate::new(key)?;
    let backend = EtcdBackend::of(Namespace::new(settings, runtime, Some(template.clone()))?);
    Ok(Arc::new(EtcdMutex { backend, template }))
}

struct EtcdMutex {
    backend: EtcdBackend,
    template: KeyTemplate,
}

impl EtcdMutex {
    /// The key that holds a lock, unless it is leasehold's.
    async fn holder(&self, name: &str) -> Result<Option<KeyValue>> {
        let Namespace { cluster, layout, .. } = &*self.backend.namespace;
        let oldest =
            GetOptions::new().with_prefix().with_sort(SortTarget::Create, SortOrder::Ascend).with_limit(1);
        let mut reply = cluster.get(cluster.timeout, layout.queue(name).as_bytes(), oldest).await?;
        Ok(reply.take_kvs().pop().filter(|it| series_in(it.key()).is_none() || read_claim(it).is_none()))
    }

    /// The name of the lock that a key of the other library asks for: such a key ends with the id of its lease.
    fn name_in<'a>(&self, entry: &'a KeyValue) -> Option<&'a str> {
        self.template.name_of(entry.key_str().ok()?.strip_suffix(&format!("/{:x}", entry.lease()))?)
    }
}

fn described(name: &str, holder: &KeyValue) -> (String, String) {
    (name.into(), holder.key().escape_ascii().to_string())
}

#[async_trait]
impl LockBackend for EtcdMutex {
    fn guarantees(&self) -> Guarantees {
        self.backend.guarantees()
    }

    fn check_name(&self, name: &str) -> Result<()> {
        let layout = &self.backend.namespace.layout;
        let queue = layout.queue(name);
        if queue.starts_with(&layout.prefix) {
            let cause = format!(
                "its keys would start with {queue:?}, inside the store's namespace; choose another key"
            );
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        Ok(())
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.backend.acquire(claim, record).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.backend.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.backend.renew(claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.backend.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (prefix, cursor, size) = match scan {
            Scan::Name(name) => {
                return Ok(Page::of_holders(
                    Vec::from_iter(self.holder(name).await?.map(|it| described(name, &it))),
                    None,
                ));
            }
            Scan::Prefix { prefix, cursor, size, .. } => (prefix, cursor, (*size).clamp(1, 1_000) as i64),
            other => return Err(other.unsupported()),
        };
        let cluster = &self.backend.namespace.cluster;
        let first = [self.template.prefix(), prefix].concat();
        // To etcd, a range from the zero byte to the zero byte is every key.
        let (first, end) =
            if first.is_empty() { ("\0".into(), vec![0]) } else { (first.clone(), after(&first)) };
        let start: Vec<_> =
            cursor.as_deref().map_or(first.into(), |it| percent_decode_str(it).chain([0]).collect());
        // The values are read too, since from 3.7 on a read of keys alone does not tell their leases.
        let page =
            cluster.get(cluster.timeout, &start, GetOptions::new().with_range(end).with_limit(size)).await?;

        let names: BTreeSet<_> = page
            .kvs()
            .iter()
            .filter_map(|entry| self.name_in(entry))
            .filter(|name| name.starts_with(prefix))
            .collect();
        let holders = try_join_all(names.iter().map(|name| self.holder(name))).await?;
        // A queue may span pages, and is shown on that of its holder.
        let is_on_page =
            |holder: &KeyValue| page.kvs().binary_search_by_key(&holder.key(), KeyValue::key).is_ok();
        let held = names
            .iter()
            .zip(holders)
            .filter_map(|(name, holder)| Some(described(name, &holder.filter(is_on_page)?)));
        let next = page.kvs().last().filter(|_| page.more());
        Ok(Page::of_holders(held, next.map(|last| percent_encode(last.key(), NON_ALPHANUMERIC).to_string())))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.backend.diagnose().await
    }

    async fn close(&self, remains: Remains) {
        self.backend.close(remains).await;
    }
}
