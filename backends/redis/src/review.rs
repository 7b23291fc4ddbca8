//! Compares the servers with those that the record's note names, and says whether claims may have been lost.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::{DataLoss, Moment, Review};

use crate::clock;
use crate::connection::{Connection, Effect, Facts, Identity, Pool};
use crate::note::{Note, NotedServer};
use crate::witness::{Testimony, Witness};

/// `cluster-node-timeout` as Redis ships it.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);
/// A clock may be ahead by this fraction of a TTL, which is half of what a guard leaves unused.
const CLOCK_TOLERANCE: u32 = 20;
/// Facts this young are not read again. A restart ends the connection, and no failover there and back is as quick.
const FRESH: Duration = Duration::from_millis(250);

/// A server as it is now.
#[derive(Clone)]
struct Sighting {
    facts: Arc<Facts>,
    is_synced: bool,
    /// Its clock showed this time at some moment between the other two.
    clock: Option<(SystemTime, Moment, Moment)>,
    node_timeout: Duration,
}

impl Sighting {
    /// Of a server that has answered, and can no longer be asked.
    fn remembered(facts: Arc<Facts>) -> Self {
        Self { facts, is_synced: false, clock: None, node_timeout: DEFAULT_NODE_TIMEOUT }
    }

    fn is(&self, identity: &Identity) -> bool {
        self.facts.identity.as_ref() == Some(identity)
    }

    /// Whether its clock is certainly ahead of the other's by more than `tolerance`, or either is unknown.
    fn is_ahead_of(&self, other: &Self, tolerance: Duration) -> bool {
        let (Some((own_time, _, own_latest)), Some((other_time, other_earliest, _))) =
            (self.clock, other.clock)
        else {
            return true;
        };
        own_time + (other_earliest - own_latest) > other_time + (own_latest - other_earliest) + tolerance
    }
}

pub(crate) async fn review(pool: &Pool, witness: &Witness, noted: Option<&str>) -> Result<Review> {
    let testimony = witness.testimony();
    let old = Note::parse(noted, pool.servers.layout.shards());
    let sightings = survey(pool, &testimony, &old).await?;

    let mut new = Note { lost: testimony.lost.or(old.lost), ..old.clone() };
    let mut losses = Vec::new();
    if new.lost != old.lost {
        losses.push(DataLoss::new("a node of the cluster has lost its data", Duration::ZERO));
    }
    for (shard, sighting) in sightings.iter().enumerate() {
        let Some(sighting) = sighting else { continue };
        let Some(id) = sighting.facts.identity.clone() else { continue };
        if let Some(before) = &old.servers[shard] {
            if before.id == id {
                continue;
            }
            let is_known = testimony.reviewed.get(shard).is_some_and(|it| it.as_ref() == Some(&before.id));
            let heard = if is_known { testimony.heard[shard] } else { None };
            losses.extend(judge(pool, before, heard, sighting, &sightings));
        }
        new.servers[shard] = Some(NotedServer { id, synced: sighting.is_synced });
    }
    witness.reviewed(&testimony, new.identities());

    let mut review = Review::default();
    review.note = (new != old).then(|| new.text());
    review.loss = losses.into_iter().min_by_key(|loss| (loss.ago, std::cmp::Reverse(loss.ongoing)));
    Ok(review)
}

/// What may have been lost, now that `server` has a shard in place of `before`, which was last `heard` by this client.
fn judge(
    pool: &Pool,
    before: &NotedServer,
    heard: Option<Moment>,
    server: &Sighting,
    all: &[Option<Sighting>],
) -> Option<DataLoss> {
    let servers = &pool.servers;
    if let Some(source) = all.iter().flatten().find(|other| other.is(&before.id)) {
        // The slot has moved with its keys, in which each claim's end is a time on the source's clock.
        let is_ahead = server.is_ahead_of(source, servers.ttl / CLOCK_TOLERANCE);
        return is_ahead
            .then(|| DataLoss::new("a slot has moved to a node whose clock is ahead", Duration::ZERO));
    }
    if server.facts.was_promoted() {
        let mut loss = DataLoss::new("a replica has taken the primary's place", Duration::ZERO);
        if servers.layout.shards() > 1 {
            // A primary that is cut off stops after that timeout, counted from a ping that may be half of it late.
            loss.ongoing = server.node_timeout / 2;
        }
        return Some(loss);
    }
    if server.facts.identity.as_ref().is_some_and(|id| id.run == before.id.run) {
        // It has only cleared the trace of its promotion.
        return None;
    }
    let now = servers.runtime.now();
    let uptime = server.facts.uptime(now);
    if heard.is_some_and(|heard| now - heard < uptime) {
        return Some(DataLoss::new("another server has taken the primary's place", Duration::ZERO));
    }
    let has_kept_all = before.synced && server.is_synced;
    (!has_kept_all).then(|| DataLoss::new("the server has restarted", uptime))
}

/// The server of each shard, as far as it must be known. Only the first is asked unless something has changed, so that
/// a node of a cluster that is out of reach holds up no other's names.
async fn survey(pool: &Pool, testimony: &Testimony, old: &Note) -> Result<Vec<Option<Sighting>>> {
    let limit = pool.servers.request_timeout;
    // Under Sentinel this waits for a majority to name the server, after which the old primary gives no more leases.
    let first = pool.owner(0, Effect::Binding).await?;
    let facts = current_facts(pool, &first, limit).await?;
    let noted = old.identities();
    let is_unchanged = noted.first() == Some(&facts.identity)
        && testimony.strangers.is_empty()
        && (testimony.reviewed.is_empty() || testimony.reviewed == noted);
    if is_unchanged || facts.identity.is_none() && testimony.strangers.is_empty() {
        return Ok(Vec::new());
    }

    let runtime = &pool.servers.runtime;
    let others = (1..noted.len()).map(|shard| runtime.timeout(limit / 2, pool.owner(shard, Effect::None)));
    let others = join_all(others.collect::<Vec<_>>()).await.into_iter().map(Result::ok);
    let owners: Vec<_> = [Some(first)].into_iter().chain(others).collect();
    let mut distinct: Vec<&Arc<Connection>> = Vec::new();
    for owner in owners.iter().flatten() {
        if !distinct.iter().any(|known| Arc::ptr_eq(known, owner)) {
            distinct.push(owner);
        }
    }
    let sighted = join_all(distinct.iter().map(|owner| sight(pool, owner)).collect::<Vec<_>>()).await;
    let sighting = |(shard, owner): (usize, &Option<Arc<Connection>>)| match owner {
        Some(owner) => distinct.iter().position(|it| Arc::ptr_eq(it, owner)).map(|at| sighted[at].clone()),
        None => testimony.strangers.get(&shard).cloned().map(Sighting::remembered),
    };
    Ok(owners.iter().enumerate().map(sighting).collect())
}

async fn current_facts(pool: &Pool, connection: &Connection, limit: Duration) -> Result<Arc<Facts>> {
    let facts = connection.facts();
    if pool.servers.runtime.now() - facts.read < FRESH {
        Ok(facts)
    } else {
        connection.read_facts(limit).await
    }
}

async fn sight(pool: &Pool, connection: &Connection) -> Sighting {
    let limit = pool.servers.request_timeout / 2;
    let Ok(facts) = current_facts(pool, connection, limit).await else {
        return Sighting::remembered(connection.facts());
    };
    let mut sighting = Sighting::remembered(facts);
    sighting.is_synced = connection.syncs_every_write(limit).await;
    if pool.servers.layout.shards() == 1 {
        return sighting;
    }
    let asked = pool.servers.runtime.now();
    let time = connection.ask(redis::pipe().cmd("TIME"), limit).await.map(|(time,)| clock::parse(time));
    sighting.clock = time.ok().map(|time| (time, asked, pool.servers.runtime.now()));
    if sighting.facts.was_promoted()
        && let Some(Ok(timeout)) =
            connection.setting("cluster-node-timeout", limit).await.map(|it| it.parse())
    {
        sighting.node_timeout = Duration::from_millis(timeout);
    }
    sighting
}
