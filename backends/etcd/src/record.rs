//! The namespace's record. Its version is its key's modification revision.

use etcd_client::{Compare, CompareOp, GetOptions, GetResponse, Txn, TxnOp};
use leasehold_core::Result;
use leasehold_core::backend::Record;

use crate::store::Store;

pub(crate) fn found_in(reply: &GetResponse) -> Option<Record> {
    let entry = reply.kvs().first()?;
    Some(Record::new(entry.mod_revision().cast_unsigned(), String::from_utf8_lossy(entry.value())))
}

pub(crate) async fn read(Store { cluster, layout, .. }: &Store) -> Result<Option<Record>> {
    Ok(found_in(&cluster.get(cluster.timeout, layout.record().as_bytes(), GetOptions::new()).await?))
}

pub(crate) async fn write(store: &Store, expected: Option<u64>, text: &str) -> Result<bool> {
    let key = store.layout.record();
    // A key that does not exist compares as revision 0.
    let unchanged = Compare::mod_revision(key, CompareOp::Equal, expected.unwrap_or(0).cast_signed());
    let txn = Txn::new().when([unchanged]).and_then([TxnOp::put(key, text, None)]);
    Ok(store.cluster.txn(store.cluster.timeout, &txn).await?.succeeded())
}

pub(crate) async fn erase(Store { cluster, layout, .. }: &Store) -> Result<()> {
    cluster.delete(cluster.timeout, layout.record().as_bytes()).await?;
    Ok(())
}
