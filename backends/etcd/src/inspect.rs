//! Reading and removing any client's claims.

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::{ClaimId, Page, Scan, StoredQueue, decode_name};

use crate::layout::{foreign, read_claim};
use crate::namespace::Namespace;

pub(crate) async fn scan(namespace: &Namespace, scan: &Scan) -> Result<Page> {
    let (entries, next) = match scan {
        Scan::Name(name) => (read_queue(namespace, name).await?, None),
        Scan::Prefix { prefix, cursor, size, .. } => {
            read_page(namespace, prefix, cursor.as_deref(), *size).await?
        }
        other => return Err(other.unsupported()),
    };
    let layout = &namespace.layout;
    let mut queues = Vec::new();
    for queue in entries.chunk_by(|a, b| layout.name_in(a.key()) == layout.name_in(b.key())) {
        let Some(first) = queue.first() else { continue };
        let mut claims = queue.iter().map(read_claim).collect::<Result<Vec<_>>>()?;
        claims.sort_by_key(|claim| claim.sequence);
        queues.push(StoredQueue::new(name_of(namespace, first)?, claims));
    }
    Ok(Page::new(queues, next))
}

fn name_of(namespace: &Namespace, entry: &KeyValue) -> Result<String> {
    namespace.layout.name_in(entry.key()).and_then(decode_name).ok_or_else(|| foreign(entry))
}

async fn read_queue(Namespace { cluster, layout, .. }: &Namespace, name: &str) -> Result<Vec<KeyValue>> {
    let whole = GetOptions::new().with_prefix();
    Ok(cluster.get(cluster.timeout, layout.queue(name).as_bytes(), whole).await?.take_kvs())
}

/// The cursor is the last name of the page before.
async fn read_page(
    namespace: &Namespace,
    prefix: &str,
    cursor: Option<&str>,
    size: usize,
) -> Result<(Vec<KeyValue>, Option<String>)> {
    let Namespace { cluster, layout, .. } = namespace;
    let first = layout.names(prefix);
    let start = cursor.map_or_else(|| first.clone().into_bytes(), |name| after(layout.queue(name)));
    let limit = i64::try_from(size).unwrap_or(i64::MAX).clamp(1, i32::MAX.into());
    let options = GetOptions::new().with_range(after(first)).with_limit(limit);
    let mut reply = cluster.get(cluster.timeout, &start, options).await?;
    let mut entries = reply.take_kvs();
    let Some(last) = entries.last().filter(|_| reply.more()) else { return Ok((entries, None)) };

    // The limit may have cut the last queue short.
    let name = name_of(namespace, last)?;
    let queue = layout.queue(&name);
    entries.retain(|entry| !entry.key().starts_with(queue.as_bytes()));
    entries.extend(read_queue(namespace, &name).await?);
    Ok((entries, Some(name)))
}

/// Above every key that starts with `prefix`, as keys are ASCII.
fn after(prefix: String) -> Vec<u8> {
    [prefix.as_bytes(), &[u8::MAX]].concat()
}

pub(crate) async fn evict(namespace: &Namespace, name: &str, id: ClaimId) -> Result<bool> {
    let entries = read_queue(namespace, name).await?;
    let is_it = |entry: &&KeyValue| read_claim(entry).is_ok_and(|claim| claim.id == id);
    let Some(entry) = entries.iter().find(is_it) else { return Ok(false) };
    // Its client may have released it by now, and put another claim under the same key.
    let same = Compare::value(entry.key(), CompareOp::Equal, entry.value());
    let txn = Txn::new().when([same]).and_then([TxnOp::delete(entry.key(), None)]);
    Ok(namespace.cluster.txn(namespace.cluster.timeout, &txn).await?.succeeded())
}
