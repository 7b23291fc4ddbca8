//! Reading and removing any client's claims.

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::{ClaimId, Page, Scan, StoredQueue, decode_name};

use crate::layout::{foreign, read_claim};
use crate::store::Store;

pub(crate) async fn scan(store: &Store, scan: &Scan) -> Result<Page> {
    let (entries, next) = match scan {
        Scan::Name(name) => (read_queue(store, name).await?, None),
        Scan::Prefix { prefix, cursor, size, .. } => {
            read_page(store, prefix, cursor.as_deref(), *size).await?
        }
        other => return Err(other.unsupported()),
    };
    let layout = &store.layout;
    let mut queues = Vec::new();
    for queue in entries.chunk_by(|a, b| layout.name_in(a.key()) == layout.name_in(b.key())) {
        let Some(first) = queue.first() else { continue };
        let mut claims = queue.iter().map(read_claim).collect::<Result<Vec<_>>>()?;
        claims.sort_by_key(|claim| claim.sequence);
        queues.push(StoredQueue::new(name_of(store, first)?, claims));
    }
    Ok(Page::new(queues, next))
}

fn name_of(store: &Store, entry: &KeyValue) -> Result<String> {
    store.layout.name_in(entry.key()).and_then(decode_name).ok_or_else(|| foreign(entry))
}

async fn read_queue(Store { cluster, layout, .. }: &Store, name: &str) -> Result<Vec<KeyValue>> {
    let whole = GetOptions::new().with_prefix();
    Ok(cluster.get(cluster.timeout, layout.queue(name).as_bytes(), whole).await?.take_kvs())
}

/// The cursor is the last name of the page before.
async fn read_page(
    store: &Store,
    prefix: &str,
    cursor: Option<&str>,
    size: usize,
) -> Result<(Vec<KeyValue>, Option<String>)> {
    let Store { cluster, layout, .. } = store;
    let first = layout.names(prefix);
    let start = cursor.map_or_else(|| first.clone().into_bytes(), |name| after(layout.queue(name)));
    let limit = i64::try_from(size).unwrap_or(i64::MAX).clamp(1, i32::MAX.into());
    let options = GetOptions::new().with_range(after(first)).with_limit(limit);
    let mut reply = cluster.get(cluster.timeout, &start, options).await?;
    let mut entries = reply.take_kvs();
    let Some(last) = entries.last().filter(|_| reply.more()) else { return Ok((entries, None)) };

    // The limit may have cut the last queue short.
    let name = name_of(store, last)?;
    let queue = layout.queue(&name);
    entries.retain(|entry| !entry.key().starts_with(queue.as_bytes()));
    entries.extend(read_queue(store, &name).await?);
    Ok((entries, Some(name)))
}

/// Above every key that starts with `prefix`, as keys are ASCII.
fn after(prefix: String) -> Vec<u8> {
    [prefix.as_bytes(), &[u8::MAX]].concat()
}

pub(crate) async fn evict(store: &Store, name: &str, id: ClaimId) -> Result<bool> {
    let entries = read_queue(store, name).await?;
    let is_it = |entry: &&KeyValue| read_claim(entry).is_ok_and(|claim| claim.id == id);
    let Some(entry) = entries.iter().find(is_it) else { return Ok(false) };
    // Its client may have released it by now, and put another claim under the same key.
    let same = Compare::value(entry.key(), CompareOp::Equal, entry.value());
    let txn = Txn::new().when([same]).and_then([TxnOp::delete(entry.key(), None)]);
    Ok(store.cluster.txn(store.cluster.timeout, &txn).await?.succeeded())
}
