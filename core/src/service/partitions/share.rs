//! The partitions that one replica owns, and how it keeps their number at its quota.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::runtime::Moment;
use crate::service::backoff::Backoff;
use crate::service::replica::Replica;
use crate::service::term::{Term, WorkOutput};
use crate::{Error, Guard, Result};

/// The pauses between searches for free partitions. They are short just after the roster has changed, when others
/// are handing over. They grow while a replica stays short, as behind work that keeps failing.
const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(2);

/// How often a replica tries other partitions of one search, when those that it chose were taken first.
const TRIES_PER_SEARCH: usize = 4;

/// A replica's place on the roster.
#[derive(Clone, Copy, Debug)]
struct Place {
    /// How many joined before it.
    rank: usize,
    members: usize,
}

impl Place {
    /// The oldest members get the remainder. So a join raises no other member's quota and a departure lowers none,
    /// and no partition moves between two members that stay.
    fn quota(self, count: u32) -> usize {
        (count as usize).saturating_sub(self.rank).div_ceil(self.members)
    }

    /// How often the roster is read. Every member reads every other, so a large fleet does that less often.
    fn roster_pause(self) -> Duration {
        Duration::from_millis((20 * self.members as u64).clamp(200, 600))
    }
}

/// A partition that was just taken.
pub(super) struct Grant {
    index: u32,
    guard: Guard,
    recalled: CancellationToken,
}

/// A partition whose work has ended here, and which is not taken again for a while.
struct Rest {
    until: Moment,
    backoff: Backoff,
}

#[derive(Default)]
struct State {
    /// Each with what recalls it. A partition stays here until its lock is released.
    owned: BTreeMap<u32, CancellationToken>,
    rests: BTreeMap<u32, Rest>,
}

/// What the last looks at the store showed.
struct View {
    roster: Vec<String>,
    changed: Moment,
    searched: Option<Moment>,
}

pub(super) struct Share<'a> {
    replica: &'a Replica,
    count: u32,
    /// The name of the roster's lock, and this replica's label there.
    roster: String,
    id: String,
    /// What the names of the partitions' locks start with.
    prefix: String,
    state: Mutex<State>,
}

impl<'a> Share<'a> {
    pub(super) fn new(replica: &'a Replica, count: u32, roster: String, id: String) -> Self {
        let prefix = format!("{}/partition/", replica.name);
        Self { replica, count, roster, id, prefix, state: Mutex::default() }
    }

    fn now(&self) -> Moment {
        self.replica.client.runtime().now()
    }

    /// Keeps the share at its quota, and sends on each partition that it takes. It ends only with an error that cannot
    /// pass. While the store fails, what is owned stays so.
    pub(super) async fn balance(&self, grants: UnboundedSender<Grant>) -> Error {
        let mut view = View { roster: Vec::new(), changed: self.now(), searched: None };
        let mut outage = Backoff::for_store();
        loop {
            let pause = match self.adjust(&mut view, &grants).await {
                Ok(pause) => {
                    self.replica.store_works();
                    outage.reset();
                    pause
                }
                Err(error) => match self.replica.tolerate(error) {
                    Ok(()) => outage.next_pause(),
                    Err(error) => return error,
                },
            };
            self.replica.client.runtime().sleep(pause).await;
        }
    }

    /// Reads the roster, and gives up or takes partitions to match. Returns the pause before the next time.
    async fn adjust(&self, view: &mut View, grants: &UnboundedSender<Grant>) -> Result<Duration> {
        let roster = self.read_roster().await?;
        let Some(rank) = roster.iter().position(|id| *id == self.id) else {
            return Err(Error::unavailable("this replica's claim is missing from the roster"));
        };
        let place = Place { rank, members: roster.len() };
        if roster != view.roster {
            *view = View { roster, changed: self.now(), searched: None };
        }
        let wanted = self.recall_beyond(place.quota(self.count));
        if wanted == 0 {
            return Ok(place.roster_pause());
        }
        let now = self.now();
        let search_pause = ((now - view.changed) / 16).clamp(SHORTEST_SEARCH_PAUSE, LONGEST_SEARCH_PAUSE);
        if view.searched.is_none_or(|last| last + search_pause <= now || self.has_rest_ended(last, now)) {
            let mut free = self.search().await?;
            view.searched = Some(now);
            // Neighbours on the roster gain alike, so each starts where the one before it ends.
            let start = (rank * wanted).checked_rem(free.len()).unwrap_or(0);
            free.rotate_left(start);
            self.take(free, wanted, grants).await?;
        }
        Ok(search_pause.min(place.roster_pause()))
    }

    /// The members' ids, oldest first. During a move the listing has each of them twice.
    async fn read_roster(&self) -> Result<Vec<String>> {
        let claims = self.replica.client.inspect(&self.roster).await?;
        let mut seen = HashSet::new();
        Ok(claims.into_iter().filter_map(|claim| claim.label).filter(|id| seen.insert(id.clone())).collect())
    }

    /// Recalls the partitions beyond the quota. Returns how many are lacking instead, if any are.
    fn recall_beyond(&self, quota: usize) -> usize {
        let state = self.state.lock();
        let kept: Vec<_> = state.owned.values().filter(|recalled| !recalled.is_cancelled()).collect();
        for recalled in kept.iter().skip(quota) {
            recalled.cancel();
        }
        quota.saturating_sub(kept.len())
    }

    pub(super) fn recall_all(&self) {
        self.recall_beyond(0);
    }

    fn has_rest_ended(&self, from: Moment, to: Moment) -> bool {
        self.state.lock().rests.values().any(|rest| (from..=to).contains(&rest.until))
    }

    /// The partitions that nobody has, and that are not resting here.
    async fn search(&self) -> Result<Vec<u32>> {
        let mut taken = HashSet::<u32>::new();
        let mut listing = self.replica.client.list(&self.prefix);
        while let Some(claims) = listing.next_page().await? {
            taken.extend(
                claims.iter().filter_map(|claim| claim.name.strip_prefix(&self.prefix)?.parse::<u32>().ok()),
            );
        }
        let now = self.now();
        let mut state = self.state.lock();
        state.rests.retain(|index, _| !taken.contains(index));
        let is_resting = |index: &u32| state.rests.get(index).is_some_and(|rest| rest.until > now);
        let is_free = |index: &u32| !taken.contains(index) && !state.owned.contains_key(index);
        Ok((0..self.count).filter(|index| is_free(index) && !is_resting(index)).collect())
    }

    /// Takes up to `wanted` of the partitions that were free, from the front.
    async fn take(&self, free: Vec<u32>, mut wanted: usize, grants: &UnboundedSender<Grant>) -> Result<()> {
        let mut free = free.into_iter();
        for _ in 0..TRIES_PER_SEARCH {
            let mut tries = FuturesUnordered::new();
            for index in free.by_ref().take(wanted) {
                let request = self.replica.request(&format!("{}{index}", self.prefix));
                tries.push(async move { (index, request.try_acquire().await) });
            }
            while let Some((index, attempt)) = tries.next().await {
                let Some(guard) = attempt? else { continue };
                let recalled = CancellationToken::new();
                self.state.lock().owned.insert(index, recalled.clone());
                // The receiver outlives every sender.
                let _ = grants.send(Grant { index, guard, recalled });
                wanted -= 1;
            }
        }
        Ok(())
    }

    /// Serves each partition that is taken, until no more can come and all have ended.
    pub(super) async fn serve_all<F: Future<Output: WorkOutput>>(
        &self,
        mut granted: UnboundedReceiver<Grant>,
        work: &Mutex<impl FnMut(u32, Term) -> F>,
    ) {
        let mut terms = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(grant) = granted.recv() => terms.push(self.serve(grant, work)),
                Some(()) = terms.next() => {}
                else => return,
            }
        }
    }

    /// Serves one term of a partition. It then counts as lacking, so that a partition whose work keeps failing
    /// cannot keep a free one from being taken.
    async fn serve<F: Future<Output: WorkOutput>>(
        &self,
        grant: Grant,
        work: &Mutex<impl FnMut(u32, Term) -> F>,
    ) {
        let Grant { index, guard, recalled } = grant;
        let rest = self.state.lock().rests.remove(&index);
        let mut backoff = rest.map_or_else(Backoff::for_work, |rest| rest.backoff);
        let pause = self
            .replica
            .serve_and_release(guard, &recalled, &mut backoff, |term| work.lock()(index, term))
            .await;
        let mut state = self.state.lock();
        state.owned.remove(&index);
        if !recalled.is_cancelled() {
            state.rests.insert(index, Rest { until: self.now() + pause, backoff });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotas(count: u32, members: usize) -> Vec<usize> {
        (0..members).map(|rank| Place { rank, members }.quota(count)).collect()
    }

    #[test]
    fn quotas_cover_all_and_differ_by_at_most_one() {
        for (count, members) in (1..40).flat_map(|count| (1..50).map(move |members| (count, members))) {
            let quotas = quotas(count, members);
            assert_eq!(quotas.iter().sum::<usize>(), count as usize);
            assert!(quotas[0] - quotas[members - 1] <= 1 && quotas.is_sorted_by(|left, right| left >= right));
        }
    }

    #[test]
    fn no_quota_rises_with_a_join_or_falls_with_a_departure() {
        for (count, members) in (1..40).flat_map(|count| (1..20).map(move |members| (count, members))) {
            let fewer = quotas(count, members);
            for absent in 0..=members {
                let mut more = quotas(count, members + 1);
                more.remove(absent);
                assert!(more.iter().zip(&fewer).all(|(more, fewer)| more <= fewer), "{count} on {members}");
            }
        }
    }
}
