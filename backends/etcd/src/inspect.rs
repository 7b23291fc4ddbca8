//! Reading and removing any client's claims.

use std::sync::Arc;
use std::{array, mem};

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::kit::{Batcher, Carrier, Job, Window};
use leasehold_core::backend::{ClaimId, Page, Scan, StoredClaim, StoredQueue, decode_name};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::connection::Cluster;
use crate::layout::{Layout, after, read_claim};
use crate::namespace::Namespace;

/// etcd steps over a read's whole range to count it, whatever the limit. So a page is looked for within so many times
/// the span of the page before, and only then in all that is left.
const SPANS: [u64; 3] = [2, 1 << 8, 1 << 16];

const QUEUES_PER_READ: usize = 64;

/// Where a listing goes on: the first key of its next page, and that of the page before.
type Cursor = (Vec<u8>, Vec<u8>);

/// Reads the queues of several names in one request. Each run once per period looks for waiters in its queue.
pub(crate) struct QueueReads(Arc<Cluster>);

impl QueueReads {
    pub fn batcher(cluster: &Arc<Cluster>) -> Batcher<Self> {
        Batcher::new(
            Self(cluster.clone()),
            Window::new(QUEUES_PER_READ, cluster.timeout),
            cluster.runtime.clone(),
        )
    }
}

impl Carrier for QueueReads {
    type Request = String;
    type Reply = Vec<KeyValue>;

    async fn carry(&self, batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        let queues: Vec<_> = batch.iter().map(|job| self.0.layout.queue(&job.request)).collect();
        match self.0.get_each(&queues, GetOptions::new().with_prefix()).await {
            Ok((_, found)) => {
                for (job, entries) in batch.into_iter().zip(found) {
                    job.answer(Ok(entries));
                }
            }
            Err(failure) => failure.answer_all(batch),
        }
        Vec::new()
    }
}

pub(crate) async fn scan(namespace: &Namespace, reads: &Batcher<QueueReads>, scan: &Scan) -> Result<Page> {
    let layout = &namespace.layout;
    let (entries, next) = match scan {
        Scan::Name(name) => (reads.ask(name.clone()).await?, None),
        Scan::Prefix { prefix, cursor, size, .. } => {
            let key = |text| percent_decode_str(text).collect();
            let cursor = cursor
                .as_ref()
                .and_then(|it| it.split_once(' '))
                .map(|(start, before)| (key(start), key(before)));
            read_page(namespace, prefix, cursor, *size).await?
        }
        other => return Err(other.unsupported()),
    };
    let mut queues = Vec::<StoredQueue>::new();
    let mut strays = Vec::new();
    for entry in &entries {
        match (read(layout, entry), queues.last_mut()) {
            (Some((name, claim)), Some(queue)) if queue.name == name => queue.claims.push(claim),
            (Some((name, claim)), _) => queues.push(StoredQueue::new(name, vec![claim])),
            (None, _) => strays.push(entry.key().escape_ascii().to_string()),
        }
    }
    for queue in &mut queues {
        queue.claims.sort_by_key(|claim| claim.sequence);
    }
    let text = |key: &[u8]| percent_encode(key, NON_ALPHANUMERIC).to_string();
    let mut page =
        Page::new(queues, next.map(|(start, before)| format!("{} {}", text(&start), text(&before))));
    page.strays = strays;
    Ok(page)
}

/// A claim and its lock's name, unless the key is foreign.
fn read(layout: &Layout, entry: &KeyValue) -> Option<(String, StoredClaim)> {
    Some((decode_name(layout.name_in(entry.key())?)?, read_claim(entry)?))
}

async fn read_queue(Namespace { cluster, .. }: &Namespace, queue: &str) -> Result<Vec<KeyValue>> {
    Ok(cluster.get(cluster.timeout, queue.as_bytes(), GetOptions::new().with_prefix()).await?.take_kvs())
}

/// The keys of whole queues, in the order of their names.
async fn read_page(
    namespace: &Namespace,
    prefix: &str,
    cursor: Option<Cursor>,
    size: usize,
) -> Result<(Vec<KeyValue>, Option<Cursor>)> {
    let Namespace { cluster, layout, .. } = namespace;
    let names = layout.names(prefix);
    let size = size.clamp(1, 1 << 24);
    let guess = |(start, before): &Cursor| SPANS.map(|times| extrapolate(before, start, times));
    let mut ends: Vec<_> =
        cursor.iter().flat_map(guess).flatten().filter(|end| *end < after(&names)).collect();
    ends.push(after(&names));

    let mut start = cursor.map_or_else(|| names.into_bytes(), |(start, _)| start);
    let mut entries = Vec::new();
    for end in ends {
        let limit = size.saturating_sub(entries.len()).max(1) as i64;
        let options = GetOptions::new().with_range(end.clone()).with_limit(limit);
        let mut reply = cluster.get(cluster.timeout, &mem::replace(&mut start, end), options).await?;
        entries.extend(reply.take_kvs());
        let (true, Some(first), Some(last)) = (reply.more(), entries.first(), entries.last()) else {
            continue;
        };
        let first = first.key().to_vec();
        let next = [last.key(), &[0]].concat();
        let Some(name) = layout.name_in(last.key()) else { return Ok((entries, Some((next, first)))) };

        // The limit may have cut the last queue short.
        let queue = format!("{}{name}/", layout.names(""));
        entries.retain(|entry| !entry.key().starts_with(queue.as_bytes()));
        entries.extend(read_queue(namespace, &queue).await?);
        return Ok((entries, Some((after(&queue), first))));
    }
    Ok((entries, None))
}

/// Reads keys as numbers, and goes on from `to` by so many times its distance from `from`.
fn extrapolate(from: &[u8], to: &[u8], times: u64) -> Option<Vec<u8>> {
    let at = from.iter().zip(to).take_while(|(left, right)| left == right).count().saturating_sub(3);
    let number = |key: &[u8]| u64::from_be_bytes(array::from_fn(|index| *key.get(at + index).unwrap_or(&0)));
    let distance = number(to).checked_sub(number(from)).filter(|distance| *distance > 0)?;
    Some([to.get(..at)?, &number(to).checked_add(distance.checked_mul(times)?)?.to_be_bytes()].concat())
}

pub(crate) async fn evict(namespace: &Namespace, name: &str, id: ClaimId) -> Result<bool> {
    let entries = read_queue(namespace, &namespace.layout.queue(name)).await?;
    let is_it = |entry: &&KeyValue| read_claim(entry).is_some_and(|claim| claim.id == id);
    let Some(entry) = entries.iter().find(is_it) else { return Ok(false) };
    // Its client may have released it by now, and put another claim under the same key.
    let same = Compare::create_revision(entry.key(), CompareOp::Equal, entry.create_revision());
    let txn = Txn::new().when([same]).and_then([TxnOp::delete(entry.key(), None)]);
    Ok(namespace.cluster.txn(namespace.cluster.timeout, &txn).await?.succeeded())
}
