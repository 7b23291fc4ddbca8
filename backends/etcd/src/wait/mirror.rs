//! A copy of one queue, as it stood at some revision.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeBounds;

use leasehold_core::backend::kit::blockers;
use leasehold_core::backend::{Limit, granted_count};

use crate::claims::Place;
use crate::layout::{Key, lease_in, limit_in};

/// How many waiting clients may follow a queue change by change. Those further back wait at a gate.
pub(super) const CROWD: usize = 32;

/// The most keys that one gate watches.
const MAX_GATE: usize = 64;

/// A key and its create revision, which sort in the order of the queue.
pub(super) type Position = (i64, Key);

struct Member {
    limit: Limit,
    /// Stands for its client.
    lease: i64,
    /// The length of this copy when the key joined it by an event.
    joined_at_length: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Granted,
    Waiting,
    Removed,
    /// The copy ends before the claim, or disagrees with what its put saw, so that a watch has lost an event.
    Unreliable,
}

pub(super) struct Mirror {
    /// Where the copy was read. Events up to here are in it already.
    read_at: i64,
    revision: i64,
    /// Keys that were created after this are left out.
    horizon: Option<i64>,
    /// With more clients than this ahead of it in the copy, a claim is far back.
    reach: usize,
    queue: BTreeMap<Position, Member>,
    created: HashMap<Key, i64>,
}

impl Mirror {
    /// From each key with its create revision.
    pub fn new<'a>(read_at: i64, horizon: Option<i64>, keys: impl Iterator<Item = (&'a [u8], i64)>) -> Self {
        // With a horizon only deletes are watched, which are half of the changes.
        let reach = if horizon.is_some() { 2 * CROWD } else { CROWD };
        let mut mirror = Self {
            read_at,
            revision: read_at,
            horizon,
            reach,
            queue: BTreeMap::new(),
            created: HashMap::new(),
        };
        for (key, created) in keys {
            mirror.insert(key, created, None);
        }
        mirror
    }

    /// Notes that the copy has only some of a queue's `length` keys. It is then good for nothing but a gate.
    pub fn sampled_from(self, length: usize) -> Self {
        Self { reach: self.reach * self.queue.len() / length.max(1), ..self }
    }

    fn insert(&mut self, key: &[u8], created: i64, joined_at_length: Option<usize>) {
        let member = Member { limit: limit_in(key), lease: lease_in(key), joined_at_length };
        let key = Key::from(key);
        self.created.insert(key.clone(), created);
        self.queue.insert((created, key), member);
    }

    pub fn put(&mut self, revision: i64, key: &[u8], created: i64) {
        if revision > self.read_at && self.covers(created) && self.created.get(key) != Some(&created) {
            self.delete(revision, key);
            self.insert(key, created, Some(self.queue.len() + 1));
        }
    }

    pub fn delete(&mut self, revision: i64, key: &[u8]) {
        if revision > self.read_at {
            self.revision = revision;
            if let Some((key, created)) = self.created.remove_entry(key) {
                self.queue.remove(&(created, key));
            }
        }
    }

    fn covers(&self, created: i64) -> bool {
        self.horizon.is_none_or(|horizon| created <= horizon)
    }

    pub fn has_reached(&self, revision: i64) -> bool {
        self.revision >= revision
    }

    /// The first claim that is not granted.
    pub fn first_waiting(&self) -> Option<&Position> {
        self.queue.keys().nth(granted_count(self.queue.values().map(|member| member.limit)))
    }

    /// The claim's own key and those ahead of it are judged at one revision, so a grant needs no further read.
    pub fn judge(&self, key: &Key, place: Place, first_waiting: Option<&Position>) -> Verdict {
        if !self.covers(place.revision) {
            return Verdict::Unreliable;
        } else if !self.has_reached(place.revision) {
            return Verdict::Waiting;
        }
        let position = (place.revision, key.clone());
        let Some(member) = self.queue.get(&position) else { return Verdict::Removed };
        match member.joined_at_length.zip(place.length) {
            Some((copied, real)) if copied != real => Verdict::Unreliable,
            _ if first_waiting.is_none_or(|first| position < *first) => Verdict::Granted,
            _ => Verdict::Waiting,
        }
    }

    /// Whether too many clients are in the queue for all of them to follow it.
    pub fn is_crowded(&self) -> bool {
        self.horizon.is_some() || self.queue.len() > CROWD && !self.beyond(CROWD, ..).is_empty()
    }

    /// For a claim that is far back: keys well ahead of it, of which one must go before it can be granted. That is
    /// in time to follow the queue again.
    pub fn gate(&self, position: &Position, own: Limit) -> Option<Vec<Position>> {
        if self.queue.len() <= self.reach {
            return None;
        }
        let blockers_beyond = |clients| {
            let far = self.beyond(clients, ..position);
            let limits: Vec<_> = far.iter().map(|(_, member)| member.limit).collect();
            Vec::from_iter(blockers(&limits, own).into_iter().map(|index| far[index].0.clone()))
        };
        let gate = blockers_beyond(self.reach / 2);
        (!blockers_beyond(self.reach).is_empty() && gate.len() <= MAX_GATE).then_some(gate)
    }

    /// A part of the queue, without the claims of its last `clients` clients.
    fn beyond(&self, clients: usize, part: impl RangeBounds<Position>) -> Vec<(&Position, &Member)> {
        let mut claims = Vec::from_iter(self.queue.range(part));
        let mut near = HashSet::new();
        let far = claims.iter().rposition(|(_, member)| near.insert(member.lease) && near.len() > clients);
        claims.truncate(far.map_or(0, |last| last + 1));
        claims
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::KeySuffix;

    /// The claim that client `number` put at revision `number`.
    fn claim(number: i64, limit: u32) -> Position {
        (number, KeySuffix { lease: number, series: 0, slot: 0 }.key("q/", Limit::from_stored(limit)))
    }

    fn mirror(claims: &[Position]) -> Mirror {
        let last = claims.last().map_or(0, |claim| claim.0);
        Mirror::new(last, None, claims.iter().map(|(number, key)| (&**key, *number)))
    }

    fn judge(mirror: &Mirror, (revision, key): &Position, length: Option<usize>) -> Verdict {
        mirror.judge(key, Place { revision: *revision, length }, mirror.first_waiting())
    }

    #[test]
    fn a_claim_is_judged_only_once_the_copy_has_reached_it() {
        let (holder, waiter) = (claim(1, 1), claim(3, 1));
        let mut copy = mirror(std::slice::from_ref(&holder));
        copy.delete(2, &holder.1);
        assert_eq!(judge(&copy, &waiter, Some(1)), Verdict::Waiting);
        copy.put(3, &waiter.1, 3);
        assert_eq!(judge(&copy, &waiter, Some(1)), Verdict::Granted);
        assert_eq!(judge(&copy, &waiter, Some(2)), Verdict::Unreliable);
    }

    #[test]
    fn a_key_that_was_put_again_is_not_the_old_claim() {
        let claims = [claim(1, 1), claim(2, 1)];
        let mut copy = mirror(&claims);
        copy.delete(3, &claims[1].1);
        copy.put(4, &claims[1].1, 4);
        copy.delete(5, &claims[0].1);
        assert_eq!(judge(&copy, &claims[1], None), Verdict::Removed);
    }

    #[test]
    fn a_copy_of_the_front_does_not_judge_a_later_claim() {
        let (front, later) = (claim(1, 1), claim(3, 1));
        let mut copy = Mirror::new(2, Some(1), [(&*front.1, 1)].into_iter());
        copy.put(3, &later.1, 3);
        copy.delete(4, &front.1);
        assert_eq!(judge(&copy, &later, None), Verdict::Unreliable);
    }

    #[test]
    fn events_from_before_the_read_change_nothing() {
        let claims = [claim(5, 1), claim(6, 1)];
        let mut copy = mirror(&claims);
        copy.delete(4, &claims[0].1);
        assert_eq!(judge(&copy, &claims[1], None), Verdict::Waiting);
    }

    #[test]
    fn no_claim_is_granted_while_its_whole_gate_stands() {
        let limits = [1, 0, 2, 5, 16, 17];
        for (ahead, own) in limits.iter().flat_map(|ahead| limits.map(|own| (*ahead, own))) {
            let mut claims: Vec<_> =
                (1..100).map(|at| claim(at, if at % 40 == 1 { 1 } else { ahead })).collect();
            let waiter = claim(100, own);
            claims.push(waiter.clone());
            let gate = mirror(&claims).gate(&waiter, Limit::from_stored(own)).unwrap();
            claims.retain(|claim| gate.contains(claim) || *claim == waiter);
            assert_eq!(judge(&mirror(&claims), &waiter, None), Verdict::Waiting, "{own} behind {ahead}");
        }
    }

    #[test]
    fn a_claim_near_the_front_has_no_gate() {
        let claims: Vec<_> = (1..100).map(|at| claim(at, 1)).collect();
        assert_eq!(mirror(&claims).gate(&claims[CROWD], Limit::EXCLUSIVE), None);
    }

    #[test]
    fn a_gate_from_a_sample_lies_as_near_as_one_from_the_whole_queue() {
        let claims: Vec<_> = (1..=800).map(|at| claim(at, 1)).collect();
        let sample = mirror(&Vec::from_iter(claims.iter().step_by(8).cloned())).sampled_from(claims.len());
        let gates =
            [mirror(&claims), sample].map(|copy| copy.gate(&claims[500], Limit::EXCLUSIVE).unwrap()[0].0);
        assert_eq!(gates, [484, 481]);
    }
}
