//! Redis Sentinel.

use std::collections::HashMap;

use super::redis::{info, is_primary};
use crate::runtime::{PATIENCE, eventually};
use crate::topology::MASTER_NAME;
use crate::{Deployment, Member, Result};

fn sentinels(deployment: &Deployment) -> impl Iterator<Item = &Member> {
    deployment.members()[deployment.topology().data_members()..].iter().filter(|member| member.is_running())
}

/// The member that all running sentinels name as the primary.
pub(crate) async fn primary(deployment: &Deployment) -> Result<Option<usize>> {
    let mut named = Vec::new();
    for sentinel in sentinels(deployment) {
        let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {MASTER_NAME}");
        let (_, port): (String, u16) = sentinel.redis_command(&question).await?;
        named.push(deployment.site.member_at(port)?);
    }
    named.dedup();
    Ok(if let [member] = named[..] { Some(member) } else { None })
}

/// Whether there is one primary, which the other running members follow, and a failover could begin.
pub(crate) async fn settled(deployment: &Deployment) -> Result<bool> {
    let Some(primary) = primary(deployment).await?.map(|index| deployment.member(index)) else {
        return Ok(false);
    };
    if !primary.is_running() || !is_primary(primary).await? {
        return Ok(false);
    }
    for replica in deployment.running().filter(|member| member.index() != primary.index()) {
        if info(replica, "master_port").await.ok() != Some(primary.port().to_string()) {
            return Ok(false);
        }
    }
    for sentinel in sentinels(deployment) {
        let replicas: Vec<HashMap<String, String>> =
            sentinel.redis_command(&format!("SENTINEL REPLICAS {MASTER_NAME}")).await?;
        let sound =
            replicas.iter().filter(|replica| replica.get("flags").is_some_and(|flags| flags == "slave"));
        if sound.count() + 1 < deployment.running().count() {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Deployment {
    /// The name under which the sentinels know the primary.
    pub const MASTER_NAME: &str = MASTER_NAME;

    /// Has the sentinels promote a replica, and returns its index once they all name it. The old primary stays
    /// up, and takes writes for about 10 s more, until they demote it.
    pub async fn fail_over(&self) -> Result<usize> {
        let old = eventually("the sentinels to agree", PATIENCE, || primary(self)).await?;
        let sentinel = sentinels(self).next().ok_or("no sentinel is running")?;
        let order = format!("SENTINEL FAILOVER {MASTER_NAME}");
        eventually("a failover to begin", PATIENCE, || async {
            sentinel.redis_command::<()>(&order).await.map(Some)
        })
        .await?;
        eventually("a new primary", PATIENCE, || async { Ok(primary(self).await?.filter(|new| *new != old)) })
            .await
    }
}
