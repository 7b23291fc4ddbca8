//! Redis Cluster.

use std::ops::RangeInclusive;

use redis::Value;

use super::field;
use super::redis::{info, is_primary};
use crate::runtime::{PATIENCE, eventually};
use crate::topology::SHARDS;
use crate::{Credentials, Deployment, Member, Result};

const SLOTS: usize = 16_384;

async fn id(member: &Member) -> Result<String> {
    member.redis_command("CLUSTER MYID").await
}

pub(crate) async fn form(deployment: &Deployment) -> Result<()> {
    let members = deployment.members();
    for (index, member) in members.iter().enumerate() {
        member.redis_command::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await?;
        if index < SHARDS {
            let slots: Vec<_> = (index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS).collect();
            redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec_async(&mut member.redis().await?).await?;
        }
    }
    eventually("the nodes to meet", PATIENCE, || async {
        let mut met = true;
        for (index, member) in members.iter().enumerate() {
            let known: String = member.redis_command("CLUSTER NODES").await?;
            met &= known.lines().count() == members.len() && !known.contains("handshake");
            // A handshake that a busy machine lets time out is forgotten, so ask again.
            for ports in &deployment.site.ports[..index] {
                if !known.contains(&format!("@{}", ports.peer.number)) {
                    let meet =
                        format!("CLUSTER MEET 127.0.0.1 {} {}", ports.client.number, ports.peer.number);
                    member.redis_command::<()>(&meet).await?;
                }
            }
        }
        Ok(met.then_some(()))
    })
    .await?;
    for replica in &members[SHARDS..] {
        let primary = id(&members[replica.index() % SHARDS]).await?;
        replica.redis_command::<()>(&format!("CLUSTER REPLICATE {primary}")).await?;
    }
    Ok(())
}

/// Each range of slots with its members, the primary first, as one node sees them.
async fn slot_map(member: &Member) -> Result<Vec<(RangeInclusive<u16>, Vec<usize>)>> {
    let number = |value: Option<&Value>| match value {
        Some(Value::Int(number)) => Ok(u16::try_from(*number)?),
        _ => Result::Err("unexpected reply to CLUSTER SLOTS".into()),
    };
    let node = |node: &Value| member.site.member_at(number(node.as_sequence().and_then(|node| node.get(1)))?);
    let ranges: Vec<Vec<Value>> = member.redis_command("CLUSTER SLOTS").await?;
    let entry = |range: &Vec<Value>| {
        let mut nodes = range.iter().skip(2).map(node).collect::<Result<Vec<_>>>()?;
        nodes.get_mut(1..).unwrap_or_default().sort_unstable();
        Ok((number(range.first())?..=number(range.get(1))?, nodes))
    };
    ranges.iter().map(entry).collect()
}

/// Whether the running nodes serve, and agree on a map that has running primaries and every running replica.
pub(crate) async fn settled(deployment: &Deployment) -> Result<bool> {
    let map = slot_map(deployment.any_running()?).await?;
    for member in deployment.running() {
        let state = field(&member.redis_command::<String>("CLUSTER INFO").await?, "cluster_state")?;
        let mapped =
            is_primary(member).await? || map.iter().any(|(_, nodes)| nodes.contains(&member.index()));
        if state != "ok" || !mapped || slot_map(member).await? != map {
            return Ok(false);
        }
    }
    Ok(map
        .iter()
        .all(|(_, nodes)| nodes.first().is_some_and(|primary| deployment.member(*primary).is_running())))
}

impl Deployment {
    /// The cluster slot of a key.
    pub async fn slot_of(&self, key: &str) -> Result<u16> {
        let mut connection = self.any_running()?.redis().await?;
        Ok(redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(&mut connection).await?)
    }

    /// The index of the primary that serves a cluster slot.
    pub async fn owner_of(&self, slot: u16) -> Result<usize> {
        let map = slot_map(self.any_running()?).await?;
        let owner = map.iter().find(|(slots, _)| slots.contains(&slot)).and_then(|(_, nodes)| nodes.first());
        owner.copied().ok_or_else(|| format!("slot {slot} has no owner").into())
    }

    /// Has a replica take over from a running cluster primary, and returns its index once all nodes agree.
    pub async fn fail_over_from(&self, primary: usize) -> Result<usize> {
        let port = self.member(primary).port().to_string();
        for replica in self.running() {
            if info(replica, "master_port").await.is_ok_and(|followed| followed == port) {
                replica.redis_command::<()>("CLUSTER FAILOVER").await?;
                eventually("the replica to take over", PATIENCE, || async {
                    Ok((is_primary(replica).await? && !is_primary(self.member(primary)).await?).then_some(()))
                })
                .await?;
                self.wait_ready().await?;
                return Ok(replica.index());
            }
        }
        Err(format!("member {primary} has no running replica").into())
    }

    /// Moves a cluster slot and its keys to another primary.
    pub async fn move_slot(&self, slot: u16, to: usize) -> Result<()> {
        if self.owner_of(slot).await? != to {
            self.begin_slot_move(slot, to).await?;
            self.finish_slot_move(slot, to).await?;
        }
        Ok(())
    }

    /// Opens the move of a slot. Its keys stay, and its owner answers `ASK` or `TRYAGAIN` for keys that it lacks.
    pub async fn begin_slot_move(&self, slot: u16, to: usize) -> Result<()> {
        let (source, target) = (self.member(self.owner_of(slot).await?), self.member(to));
        target
            .redis_command::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source).await?))
            .await?;
        source.redis_command(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target).await?)).await
    }

    /// Carries over the keys of a slot whose move is open, and leaves it open.
    pub async fn migrate_keys(&self, slot: u16, to: usize) -> Result<()> {
        let source = self.member(self.owner_of(slot).await?);
        loop {
            let keys: Vec<Vec<u8>> =
                source.redis_command(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")).await?;
            if keys.is_empty() {
                return Ok(());
            }
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg("127.0.0.1").arg(self.member(to).port()).arg("").arg(0).arg(5000);
            if self.site.topology.auth {
                migrate.arg("AUTH").arg(Credentials::ADMIN.password);
            }
            migrate.arg("KEYS").arg(keys).exec_async(&mut source.redis().await?).await?;
        }
    }

    /// Carries over the remaining keys, and gives the slot to its new owner.
    pub async fn finish_slot_move(&self, slot: u16, to: usize) -> Result<()> {
        self.migrate_keys(slot, to).await?;
        let assign = format!("CLUSTER SETSLOT {slot} NODE {}", id(self.member(to)).await?);
        self.member(to).redis_command::<()>(&assign).await?;
        for member in self.running().filter(|member| member.index() != to) {
            if is_primary(member).await? {
                member.redis_command::<()>(&assign).await?;
            }
        }
        Ok(())
    }
}
