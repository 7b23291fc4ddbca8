//! Waiting until one of a few keys has gone.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp, WatchFilterType, WatchOptions};
use futures_util::future::{select_all, try_join_all};
use tokio::time::timeout;

use super::mirror::Position;
use crate::connection::Cluster;
use crate::error::{Cause, Reply};

/// How many keys one transaction compares, which even a low `--max-txn-ops` allows.
const COMPARED: usize = 8;

/// Returns once one of the keys has gone. `recheck` is the time between the reads that make up for a lost event.
pub(crate) async fn until_open(cluster: &Arc<Cluster>, keys: &[Position], recheck: Duration) -> Reply<()> {
    // A put only takes a key to another lease.
    let deletes = WatchOptions::new().with_filters([WatchFilterType::NoPut]);
    let mut watches = try_join_all(keys.iter().map(|(_, key)| cluster.watch(key, deletes.clone()))).await?;
    while !try_join_all(keys.chunks(COMPARED).map(|keys| all_stand(cluster, keys))).await?.contains(&false) {
        let changes = select_all(watches.iter_mut().map(|watch| Box::pin(watch.next())));
        if let Ok((deleted, ..)) = timeout(recheck, changes).await {
            return deleted.map(drop);
        }
    }
    Ok(())
}

async fn all_stand(cluster: &Arc<Cluster>, keys: &[Position]) -> Reply<bool> {
    let same = keys.iter().map(|(created, key)| Compare::create_revision(&**key, CompareOp::Equal, *created));
    // Without an operation, a member would answer by itself, however far it lags.
    let read = keys.first().map(|(_, key)| TxnOp::get(&**key, Some(GetOptions::new().with_count_only())));
    let txn = Txn::new().when(Vec::from_iter(same)).and_then(Vec::from_iter(read));
    let _permit = cluster.waiter_permits.acquire().await;
    match cluster.txn(cluster.timeout, &txn).await {
        // A full database refuses even this transaction.
        Err(failure) if failure.cause == Cause::Full => {
            let reads = keys
                .iter()
                .map(|(_, key)| cluster.get(cluster.timeout, key, GetOptions::new().with_keys_only()));
            let found = try_join_all(reads).await?;
            Ok(found
                .iter()
                .zip(keys)
                .all(|(reply, (created, _))| reply.kvs().iter().any(|it| it.create_revision() == *created)))
        }
        reply => Ok(reply?.succeeded()),
    }
}
