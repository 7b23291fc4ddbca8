//! The namespace's record. Its version is its key's modification revision.

use etcd_client::{Compare, CompareOp, GetOptions, GetResponse, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::Record;

use crate::namespace::Namespace;

pub(crate) fn found_in(reply: &GetResponse) -> Option<Record> {
    let entry = reply.kvs().first()?;
    Some(Record::new(entry.mod_revision().cast_unsigned(), String::from_utf8_lossy(entry.value())))
}

pub(crate) async fn read(Namespace { cluster, layout, .. }: &Namespace) -> Result<Option<Record>> {
    Ok(found_in(&cluster.get(cluster.timeout, layout.record().as_bytes(), GetOptions::new()).await?))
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
