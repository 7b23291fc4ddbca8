//! The namespace's record. Its version is its key's modification revision.

use std::sync::atomic::Ordering::Relaxed;

use etcd_client::{Compare, CompareOp, GetOptions, GetResponse, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::Record;

use crate::layout::Layout;
use crate::namespace::Namespace;

/// The comparisons that hold while the store has this record. A restored cluster can give another text the same version.
pub(crate) fn is_unchanged(layout: &Layout, record: &Record) -> Vec<Compare> {
    vec![
        Compare::mod_revision(layout.record(), CompareOp::Equal, record.version.cast_signed()),
        Compare::value(layout.record(), CompareOp::Equal, record.text.as_str()),
    ]
}

fn found_in(reply: &GetResponse) -> Option<Record> {
    let entry = reply.kvs().first()?;
    Some(Record::new(entry.mod_revision().cast_unsigned(), String::from_utf8_lossy(entry.value())))
}

pub(crate) async fn read(namespace: &Namespace) -> Result<Option<Record>> {
    let Namespace { cluster, layout, excludes_layout_1, .. } = namespace;
    let record =
        found_in(&cluster.get(cluster.timeout, layout.record().as_bytes(), GetOptions::new()).await?);
    excludes_layout_1.store(record.as_ref().and_then(layout_of).is_some_and(|layout| layout > 1), Relaxed);
    Ok(record)
}

/// The one field of a record that this backend reads, as it decides whether marks may share leases.
fn layout_of(record: &Record) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(&record.text).ok()?.get("layout")?.as_u64()
}

pub(crate) async fn write(namespace: &Namespace, expected: Option<u64>, text: &str) -> Result<bool> {
    let key = namespace.layout.record();
    // A key that does not exist compares as revision 0.
    let unchanged = Compare::mod_revision(key, CompareOp::Equal, expected.unwrap_or(0).cast_signed());
    let txn = Txn::new().when([unchanged]).and_then([TxnOp::put(key, text, None)]);
    Ok(namespace.cluster.txn(namespace.cluster.timeout, &txn).await?.succeeded())
}

pub(crate) async fn erase(Namespace { cluster, layout, .. }: &Namespace) -> Result<()> {
    cluster.delete_all(if layout.root == layout.prefix { &layout.marks } else { &layout.root }).await?;
    cluster.delete(cluster.timeout, layout.record().as_bytes()).await?;
    Ok(())
}
