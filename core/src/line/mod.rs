//! One client's calls for one name, as a pure state machine: [`Line::step`] takes an event and the time, and gives
//! effects.
//!
//! The calls at the *front* each have a claim in the store or on its way there, and the rest wait at the *back*.
//! Claims belong to the line. Among calls that are alike, a grant goes to the first, whichever claim won it. So
//! several claims can be sent at once and land in any order, and a call that gives up can leave its claim to the next.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use crate::claim::Limit;
use crate::runtime::Moment;

/// How many ungranted claims a client keeps in the store per name, so that other clients get their turns.
pub(crate) const WINDOW: usize = 8;
/// How many readers are sent at once while readers are being granted.
const READERS: usize = 256;

/// What a line knows of a call.
pub(crate) trait Call: Clone {
    /// Rises from call to call.
    fn number(&self) -> u64;
    fn limit(&self) -> Limit;
    /// If not, it is a *try*.
    fn waits(&self) -> bool;
    /// Whether a claim that was made for either would serve the other.
    fn is_like(&self, other: &Self) -> bool;
}

/// `C` is a call, and `K` a claim. An event about one that the line no longer has changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event<C, K> {
    Join(C),
    /// The call with this number is over.
    Leave(u64),
    Granted(K),
    /// The claim must wait.
    Queued(K, Option<Adjacent>),
    /// A try's claim found the lock busy.
    Refused(K),
    /// The claim is of no use, and its call needs another.
    Void(K),
    /// The claim cannot be placed, and its call fails.
    Failed(K),
    /// A claim that was granted is to be released. With its sequence, if it is exclusive and its work is over.
    Vacate(Option<u64>),
    /// A claim that was withdrawn or vacated has had its first attempt at a release, or needs none.
    Left,
    Close,
}

/// A claim's sequence, and that of the claim directly ahead of it in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Adjacent {
    pub(crate) ahead: u64,
    pub(crate) own: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Effect<C, K> {
    /// Send the claim, on this call's terms.
    Place(C, K),
    /// Take the claim out of the store, and then report [`Event::Left`].
    Withdraw(K),
    /// The call has to wait. This may be said more than once.
    Wait(C),
    Grant(C, K),
    Busy(C),
    /// The call ends, with the cause of the event.
    Fail(C),
}

pub(crate) type Effects<C, K> = SmallVec<[Effect<C, K>; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Standing {
    /// It is on its way, and was sent after the tries up to this number had joined.
    Sent(u64),
    Queued(Option<Adjacent>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Seat<C, K> {
    call: C,
    claim: K,
    standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line<C, K> {
    /// [`WINDOW`], or 1 for a store without a queue, where more would only be a herd.
    window: usize,
    front: VecDeque<Seat<C, K>>,
    /// By number: the tries, and the calls that wait.
    back: [BTreeMap<u64, C>; 2],
    /// How many claims have yet to be [`Event::Left`].
    leaving: usize,
    /// No claim up to this sequence can hold the lock any more, and no later one of this line has been granted.
    cleared: Option<u64>,
    /// The last grant was a reader's.
    reading: bool,
    /// When the lock was last known to be held.
    held_at: Option<Moment>,
    /// When it last had more calls than a window takes.
    backed_up_at: Option<Moment>,
}

impl<C: Call, K: Clone + PartialEq> Line<C, K> {
    pub(crate) fn new(window: usize) -> Self {
        let (front, back) = Default::default();
        Self {
            window,
            front,
            back,
            leaving: 0,
            cleared: None,
            reading: false,
            held_at: None,
            backed_up_at: None,
        }
    }

    /// `mint` makes a claim for a call.
    pub(crate) fn step(
        &mut self,
        event: Event<C, K>,
        now: Moment,
        mut mint: impl FnMut(&C) -> K,
    ) -> Effects<C, K> {
        let (mut effects, was_crowded) = (Effects::new(), self.is_crowded());
        let joiner = if let Event::Join(call) = &event { Some(call.number()) } else { None };
        match event {
            // The usual case, which the rest would come to by way of the back.
            Event::Join(call) if self.is_idle() => self.seat(call, &mut mint, &mut effects),
            event => _ = self.apply(event, now, &mut effects),
        }
        self.hand_over(now, &mut effects);
        if self.is_crowded() {
            self.refuse_tries(|_| true, &mut effects);
        }
        if was_crowded || self.is_crowded() {
            self.held_at = Some(now);
        }
        if self.front.len() + self.back.iter().map(BTreeMap::len).sum::<usize>() > WINDOW {
            self.backed_up_at = Some(now);
        }
        self.fill(mint, &mut effects);
        effects.extend(joiner.and_then(|number| self.back[1].get(&number)).cloned().map(Effect::Wait));
        effects
    }

    /// Whether the lock is known to have been held at some time from `moment` on.
    pub(crate) fn was_held_since(&self, moment: Moment) -> bool {
        self.is_crowded() || self.held_at >= Some(moment)
    }

    /// Whether calls have had to stand behind many others at some time from `moment` on.
    pub(crate) fn was_backed_up_since(&self, moment: Moment) -> bool {
        self.backed_up_at >= Some(moment)
    }

    /// Whether a new line would do as well.
    pub(crate) fn is_idle(&self) -> bool {
        self.front.is_empty() && self.back.iter().all(BTreeMap::is_empty) && self.leaving == 0
    }

    /// Whether the store has told one of the claims to wait.
    fn is_crowded(&self) -> bool {
        self.front.iter().any(|seat| matches!(seat.standing, Standing::Queued(_)))
    }

    fn apply(&mut self, event: Event<C, K>, now: Moment, effects: &mut Effects<C, K>) -> Option<()> {
        let at = |claim: K| self.front.iter().position(|seat| seat.claim == claim);
        match event {
            Event::Join(call) => self.line_up(call),
            Event::Leave(number) => match self.front.iter().position(|seat| seat.call.number() == number) {
                Some(at) if self.bequeath(at) => {}
                Some(at) => _ = self.withdraw(at, effects),
                None => self.back.iter_mut().for_each(|calls| _ = calls.remove(&number)),
            },
            Event::Granted(claim) => self.grant(at(claim)?, now, effects)?,
            Event::Queued(claim, adjacent) => {
                let seat = self.front.get_mut(at(claim)?)?;
                seat.standing = Standing::Queued(adjacent);
                effects.push(Effect::Wait(seat.call.clone()));
            }
            Event::Refused(claim) => {
                let Seat { call, standing, .. } = self.withdraw(at(claim)?, effects)?;
                // A try that joined after the claim was sent may have come after a release.
                let is_covered =
                    |other: &C| matches!(standing, Standing::Sent(last) if other.number() <= last);
                self.refuse_tries(|other| is_covered(other) && other.limit() <= call.limit(), effects);
                effects.push(Effect::Busy(call));
            }
            Event::Void(claim) => {
                let at = at(claim)?;
                let last = self.end_of_run(at, at..self.front.len());
                (at..last).rev().for_each(|at| self.swap_calls(at, at + 1));
                let seat = self.withdraw(at, effects)?;
                self.line_up(seat.call);
            }
            Event::Failed(claim) => {
                let seat = self.withdraw(at(claim)?, effects)?;
                effects.push(Effect::Fail(seat.call));
            }
            Event::Vacate(sequence) => (self.leaving, self.cleared) = (self.leaving + 1, sequence),
            Event::Left => self.leaving = self.leaving.saturating_sub(1),
            Event::Close => {
                while let Some(seat) = self.withdraw(0, effects) {
                    effects.push(Effect::Fail(seat.call));
                }
                effects.extend(
                    std::mem::take(&mut self.back).into_iter().flatten().map(|(_, it)| Effect::Fail(it)),
                );
            }
        }
        Some(())
    }

    fn line_up(&mut self, call: C) {
        self.back[usize::from(call.waits())].insert(call.number(), call);
    }

    fn withdraw(&mut self, at: usize, effects: &mut Effects<C, K>) -> Option<Seat<C, K>> {
        let seat = self.front.remove(at)?;
        self.leaving += 1;
        effects.push(Effect::Withdraw(seat.claim.clone()));
        Some(seat)
    }

    /// The last of `seats` up to which every call is like the one at `at`.
    fn end_of_run(&self, at: usize, seats: impl Iterator<Item = usize>) -> usize {
        seats.take_while(|other| self.front[*other].call.is_like(&self.front[at].call)).last().unwrap_or(at)
    }

    fn swap_calls(&mut self, left: usize, right: usize) {
        let call = self.front[left].call.clone();
        self.front[left].call = std::mem::replace(&mut self.front[right].call, call);
    }

    /// Drops the call at `at` but keeps its queued claim, if those behind can each move up by one seat. Otherwise
    /// a crowd that gives up together would write a claim for each of its calls on the way out.
    fn bequeath(&mut self, at: usize) -> bool {
        let (seat, last) = (&self.front[at], self.front.len() - 1);
        let can_move_up =
            matches!(seat.standing, Standing::Queued(_)) && self.end_of_run(at, at..=last) == last;
        let heir = self.back[1].first_entry().filter(|heir| can_move_up && heir.get().is_like(&seat.call));
        let Some(heir) = heir else { return false };
        self.front[at].call = heir.remove();
        (at..last).for_each(|at| self.swap_calls(at, at + 1));
        true
    }

    fn grant(&mut self, at: usize, now: Moment, effects: &mut Effects<C, K>) -> Option<()> {
        for passed in self.end_of_run(at, (0..at).rev())..at {
            self.swap_calls(passed, passed + 1);
            let Seat { call, standing, .. } = &self.front[passed];
            effects.extend(matches!(standing, Standing::Queued(_)).then(|| Effect::Wait(call.clone())));
        }
        let Seat { call, claim, .. } = self.front.remove(at)?;
        let limit = call.limit();
        (self.cleared, self.reading) = (None, limit == Limit::SHARED);
        if limit == Limit::EXCLUSIVE {
            self.held_at = Some(now);
        }
        effects.push(Effect::Grant(call, claim));
        self.refuse_tries(|other| other.limit().min(limit) == Limit::EXCLUSIVE, effects);
        Some(())
    }

    /// Grants the claim directly behind one that is cleared. Claims only join at the back, so nobody can be between.
    fn hand_over(&mut self, now: Moment, effects: &mut Effects<C, K>) -> Option<()> {
        let cleared = self.cleared?;
        let is_next = |seat: &Seat<C, K>| matches!(seat.standing, Standing::Queued(Some(Adjacent { ahead, own })) if (ahead..own).contains(&cleared));
        self.grant(self.front.iter().position(is_next)?, now, effects)
    }

    /// Refuses the first tries, for as long as they are known to be busy.
    fn refuse_tries(&mut self, is_busy: impl Fn(&C) -> bool, effects: &mut Effects<C, K>) {
        while let Some(first) = self.back[0].first_entry().filter(|first| is_busy(first.get())) {
            effects.push(Effect::Busy(first.remove()));
        }
    }

    fn fill(&mut self, mut mint: impl FnMut(&C) -> K, effects: &mut Effects<C, K>) {
        let firsts =
            |line: &Self| line.back.each_ref().map(|calls| calls.first_key_value().map(|it| it.1.clone()));
        while let Some(call) = firsts(self).into_iter().flatten().min_by_key(C::number)
            && self.may_send(&call)
        {
            self.back[usize::from(call.waits())].remove(&call.number());
            self.seat(call, &mut mint, effects);
        }
    }

    fn seat(&mut self, call: C, mint: &mut impl FnMut(&C) -> K, effects: &mut Effects<C, K>) {
        let (claim, last_try) = (mint(&call), self.back[0].last_key_value().map_or(0, |(number, _)| *number));
        self.front.push_back(Seat {
            call: call.clone(),
            claim: claim.clone(),
            standing: Standing::Sent(last_try),
        });
        effects.push(Effect::Place(call, claim));
    }

    fn may_send(&self, call: &C) -> bool {
        let is_reader = call.limit() == Limit::SHARED;
        // It would find the lock busy with a claim that this client has let go already.
        let needs_way = !call.waits() || call.limit() == Limit::EXCLUSIVE && self.front.is_empty();
        let room = if is_reader && self.reading && !self.is_crowded() { READERS } else { self.window };
        // Claims that are on their way together may land in any order. One try answers for the next.
        let company = self.front.iter().rfind(|seat| matches!(seat.standing, Standing::Sent(_)));
        let goes_along = company.is_none_or(|seat| {
            is_reader && seat.call.limit() == Limit::SHARED || call.waits() && seat.call.is_like(call)
        });
        self.front.len() < room && goes_along && !(needs_way && self.leaving > 0)
    }
}
