//! Makes a store lose one namespace, and leaves its servers and their connections as they are.

use etcd_client::DeleteOptions;

use crate::runtime::{PATIENCE, eventually};
use crate::stores::{redis, zookeeper};
use crate::{Deployment, Member, Result, Store};

impl Deployment {
    /// Removes all that the store keeps for a namespace, claims included, in one step on each server.
    pub async fn forget(&self, namespace: &str) -> Result<()> {
        match self.store() {
            Store::Redis => {
                for member in self.running() {
                    if redis::is_primary(member).await? {
                        delete_keys(member, namespace).await?;
                    }
                }
            }
            Store::Etcd => {
                let everything = Some(DeleteOptions::new().with_prefix());
                self.any_running()?.etcd().await?.delete(format!("{namespace}/"), everything).await?;
            }
            // The transaction fails if a node has come or gone since the listing.
            Store::ZooKeeper => {
                let delete = || async { delete_nodes(self.any_running()?, namespace).await.map(Some) };
                eventually("the namespace's nodes to be deleted", PATIENCE, delete).await?;
            }
            Store::Postgres => delete_rows(self.member(self.leader().await?), namespace).await?,
        }
        Ok(())
    }
}

async fn delete_keys(primary: &Member, namespace: &str) -> Result<()> {
    const SCRIPT: &str = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end";
    let literal: String = namespace.chars().flat_map(|character| ['\\', character]).collect();
    let mut command = ::redis::cmd("EVAL");
    command.arg(SCRIPT).arg(0).arg(format!("{literal}:*"));
    Ok(command.exec_async(&mut primary.redis().await?).await?)
}

async fn delete_nodes(member: &Member, namespace: &str) -> Result<()> {
    let client = member.zookeeper().await?;
    let mut transaction = client.new_multi_writer();
    let nodes = zookeeper::nodes(member, namespace).await?;
    // Children go before their parents, and a queue goes from its back, by the number that ends a claim's name. Watches
    // fire one by one even for a transaction, so a waiter would take the end of the claim ahead for a release.
    let mut paths: Vec<_> = nodes.keys().collect();
    paths.sort_by_key(|path| (path.matches('/').count(), path.rsplit('_').next()));
    for path in paths.into_iter().rev() {
        transaction.add_delete(path, None)?;
    }
    transaction.commit().await?;
    Ok(())
}

async fn delete_rows(primary: &Member, namespace: &str) -> Result<()> {
    const STATEMENT: &str = "WITH claims AS (DELETE FROM leasehold_claims WHERE namespace = $1),
                                  marks AS (DELETE FROM leasehold_marks WHERE namespace = $1)
                             DELETE FROM leasehold_records WHERE namespace = $1";
    primary.postgres().await?.execute(STATEMENT, &[&namespace]).await?;
    Ok(())
}
