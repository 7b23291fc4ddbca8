//! What a namespace's record says of its own past, from which a client tells that the store has lost data, and for how
//! long it must grant nothing. Times are in milliseconds, by the store's clock.
//!
//! A guard ends by its own clock, at most one TTL after its last renewal. A renewal that was lost came before the
//! loss. So once the longest TTL has passed since a loss, no guard is left whose claim the store has forgotten.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::date::Date;
use crate::claim::{ClaimId, millis};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// A record that is made anew has another.
    #[serde(skip_serializing_if = "Option::is_none")]
    birth: Option<Birth>,
    /// The backend's own, such as the identity of its server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ttls: Vec<TtlInUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause: Option<Pause>,
    /// When an operator last ended a pause. No loss before that starts another.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    evictions: Vec<Eviction>,
    /// The fields that only a later version knows. A rewrite keeps them.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Birth {
    id: String,
    at: u64,
}

/// A TTL stays noted at no cost while no client has a shorter one. Such a client sets it an `end`, which the clients
/// that still use it take away again: a holder when it next reads the record, and an idle one before its next claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TtlInUse {
    ttl: u64,
    since: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    end: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Pause {
    since: u64,
    end: u64,
    cause: String,
}

/// Asks a claim's client to give it up, and tells it that the claim's absence is no loss of data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Eviction {
    claim: String,
    end: u64,
}

/// A sign that claims were lost, at some time from `earliest` to `latest`.
#[derive(Clone, Debug)]
pub(crate) struct Sign {
    pub(crate) cause: String,
    pub(crate) earliest: u64,
    pub(crate) latest: u64,
}

impl History {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether both are of one record.
    pub(crate) fn is_same_record(&self, other: &Self) -> bool {
        self.birth.is_some() && self.birth == other.birth
    }

    /// Gives it a birth if it has none. Returns the sign of a loss if it is not the record that the client `knew`,
    /// and last saw at the time beside it.
    pub(crate) fn succeed(&mut self, knew: Option<(&Self, u64)>, now: Date) -> Option<Sign> {
        let birth =
            self.birth.get_or_insert_with(|| Birth { id: ClaimId::random().to_string(), at: now.latest() });
        let born = birth.at;
        let (_, last_seen) = knew.filter(|(knew, _)| !knew.is_same_record(self))?;
        // A record that took the other's place was born after the loss, however much later this client has come to
        // look. One that is older is another server's, and may have been put there just now.
        let lost = if born < last_seen { now.latest() } else { born.min(now.latest()) };
        Some(Sign { cause: "the namespace's record was gone".into(), earliest: lost, latest: lost })
    }

    /// Keeps a TTL noted for as long as its lost leases may last, so that a further loss does not shorten the pause.
    fn remember_ttl(&mut self, ttl: Duration, now: Date) {
        if self.longest_ttl() < Some(ttl) {
            let ttl = millis(ttl);
            self.ttls.push(TtlInUse {
                ttl,
                since: now.latest(),
                end: Some(now.latest().saturating_add(ttl)),
            });
        }
    }

    /// The longest TTL that any client may be using, if one is noted.
    pub(crate) fn longest_ttl(&self) -> Option<Duration> {
        self.ttls.iter().map(|noted| Duration::from_millis(noted.ttl)).max()
    }

    /// Notes that this client uses a TTL, and sets an end to the longer ones that have not been noted for a while.
    pub(crate) fn use_ttl(&mut self, own: Duration, now: Date) {
        let own = millis(own);
        for longer in self.ttls.iter_mut().filter(|noted| noted.ttl > own && noted.end.is_none()) {
            if now.earliest() > longer.since.saturating_add(longer.ttl / 2) {
                longer.end = Some(now.latest().saturating_add(longer.ttl));
            }
        }
        if !self.ttls.iter().any(|noted| noted.ttl >= own && noted.end.is_none()) {
            self.ttls.retain(|noted| noted.ttl != own);
            self.ttls.push(TtlInUse { ttl: own, since: now.latest(), end: None });
        }
    }

    /// Has nothing granted until `ttl` after the loss.
    pub(crate) fn pause_for(&mut self, sign: &Sign, ttl: Duration, now: Date) {
        let end = sign.latest.saturating_add(millis(ttl));
        // Every holder reports the same loss, each a moment later. Their guards end a tenth of the TTL early, and
        // half of that is given up so that they do not all rewrite the record.
        let is_covered =
            self.pause.as_ref().is_some_and(|pause| pause.end.saturating_add(millis(ttl / 20)) >= end);
        let is_resumed = self.resumed.is_some_and(|at| sign.earliest <= at && at <= now.latest());
        if end > now.earliest() && !is_covered && !is_resumed {
            let cause = self.pause.take().map_or_else(|| sign.cause.clone(), |pause| pause.cause);
            self.pause = Some(Pause { since: now.earliest(), end, cause });
            self.remember_ttl(ttl, now);
        }
    }

    /// The loss that its pause is for, if one lasts.
    pub(crate) fn paused_loss(&self, now: Date) -> Option<Sign> {
        let pause = self.pause.as_ref().filter(|pause| pause.end > now.earliest())?;
        Some(Sign { cause: pause.cause.clone(), earliest: pause.since, latest: pause.since })
    }

    /// Whether it has a pause, which may be over.
    pub(crate) fn has_had_pause(&self) -> bool {
        self.pause.is_some()
    }

    /// Why nothing is granted, and for how much longer.
    pub(crate) fn pause(&self, now: Date) -> Option<(&str, Duration)> {
        let pause = self.pause.as_ref().filter(|pause| pause.end > now.earliest())?;
        Some((&pause.cause, Duration::from_millis(pause.end - now.earliest())))
    }

    /// Ends the pause, if there is one.
    pub(crate) fn resume(&mut self, now: Date) {
        if self.pause(now).is_some() {
            self.pause = None;
            self.resumed = Some(now.latest());
        }
    }

    /// Records an eviction, for as long as the claim's client could still take the claim for its own.
    pub(crate) fn evict(&mut self, id: ClaimId, ttl: Duration, now: Date) {
        if !self.evicted().contains(&id) {
            let end = now.latest().saturating_add(millis(ttl).saturating_mul(3));
            self.evictions.push(Eviction { claim: id.to_string(), end });
        }
    }

    pub(crate) fn evicted(&self) -> Vec<ClaimId> {
        self.evictions.iter().filter_map(|eviction| eviction.claim.parse().ok()).collect()
    }

    /// Drops the TTLs that have lapsed, which shortens the next pause.
    pub(crate) fn drop_lapsed_ttls(&mut self, now: Date) {
        self.ttls.retain(|noted| noted.end.is_none_or(|end| end > now.earliest()));
    }

    /// Starts a pause again if the store's clock has gone back since it began, which would prolong it by as much. A
    /// host's own clock does not count, since one that is slow would end the pause for all the others.
    pub(crate) fn follow_clock(&mut self, now: Date) {
        if let Some(pause) = self.pause.as_mut().filter(|pause| now.is_stores() && pause.since > now.latest())
        {
            pause.end = now.latest().saturating_add(pause.end.saturating_sub(pause.since));
            pause.since = now.earliest();
        }
    }

    /// Drops what has ended. That alone is not worth a write, which makes every client read the record again.
    pub(crate) fn tidy(&mut self, now: Date) {
        self.pause.take_if(|pause| pause.end <= now.earliest());
        self.evictions.retain(|eviction| eviction.end > now.earliest());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(20);

    fn at(seconds: u64) -> Date {
        Date::exactly(seconds * 1000)
    }

    fn born(seconds: u64) -> History {
        let mut history = History::default();
        assert!(history.succeed(None, at(seconds)).is_none(), "a first use is no sign");
        history
    }

    fn seconds_left(history: &History, now: u64) -> Option<u64> {
        history.pause(at(now)).map(|(_, left)| left.as_secs())
    }

    fn loss(seconds: u64) -> Sign {
        Sign { cause: "a test".into(), earliest: seconds * 1000, latest: seconds * 1000 }
    }

    #[test]
    fn another_birth_pauses_until_a_ttl_after_that_birth() {
        let old = born(0);
        assert!(old.clone().succeed(Some((&old, 0)), at(5)).is_none());
        for (now, left) in [(105, Some(15)), (120, None)] {
            let mut new = born(100);
            let sign = new.succeed(Some((&old, 50_000)), at(now)).unwrap();
            new.pause_for(&sign, TTL, at(now));
            assert_eq!(seconds_left(&new, now), left);
        }
    }

    #[test]
    fn another_servers_old_record_is_a_loss_just_now() {
        let mut other = born(10);
        let sign = other.succeed(Some((&born(0), 500_000)), at(501)).unwrap();
        other.pause_for(&sign, TTL, at(501));
        assert_eq!(seconds_left(&other, 501), Some(20));
    }

    #[test]
    fn a_pause_keeps_its_ttl_noted_for_the_next_loss() {
        let mut history = born(100);
        history.use_ttl(Duration::from_secs(2), at(100));
        history.pause_for(&loss(100), TTL, at(100));
        assert_eq!(history.longest_ttl(), Some(TTL));
        history.drop_lapsed_ttls(at(120));
        assert_eq!(history.longest_ttl(), Some(Duration::from_secs(2)));
    }

    #[test]
    fn a_later_loss_prolongs_a_pause_and_a_later_report_of_the_same_does_not() {
        let mut history = born(0);
        for (now, left) in [(100, 20), (101, 19), (102, 20)] {
            history.pause_for(&loss(now), TTL, at(now));
            assert_eq!(seconds_left(&history, now), Some(left));
        }
    }

    #[test]
    fn resume_ends_one_pause_and_not_the_next() {
        let mut history = born(0);
        history.pause_for(&loss(100), TTL, at(100));
        history.resume(at(101));
        history.pause_for(&loss(100), TTL, at(102));
        assert_eq!(seconds_left(&history, 102), None);
        history.pause_for(&loss(103), TTL, at(103));
        assert_eq!(seconds_left(&history, 103), Some(20));
    }

    #[test]
    fn a_clock_that_goes_back_does_not_prolong_a_pause_by_as_much() {
        let mut history = born(0);
        history.pause_for(&loss(5000), TTL, at(5000));
        history.follow_clock(at(1000));
        assert_eq!(seconds_left(&history, 1000), Some(20));
    }

    #[test]
    fn a_long_ttl_lapses_unless_its_client_notes_it_again() {
        let short = Duration::from_secs(2);
        let longest_at = |history: &mut History, now| {
            history.drop_lapsed_ttls(at(now));
            history.use_ttl(short, at(now));
            history.longest_ttl()
        };
        let mut history = born(0);
        history.use_ttl(TTL, at(0));
        let alone = history.clone();
        history.use_ttl(TTL, at(1000));
        assert_eq!(history, alone, "a fleet of one TTL rewrites nothing");

        assert_eq!(longest_at(&mut history, 1000), Some(TTL));
        history.use_ttl(TTL, at(1005));
        assert_eq!(
            [1020, 1039, 1040].map(|now| longest_at(&mut history, now)),
            [Some(TTL), Some(TTL), Some(short)]
        );
    }
}
