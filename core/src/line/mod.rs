//! One client's calls for one name, as a pure state machine: [`Line::step`] takes an event and the time, and gives
//! effects.
//!
//! The calls at the *front* each have a claim in the store or on its way there, and the rest wait at the *back*.
//! Claims belong to the line. Among calls that are alike, a grant goes to the first, whichever claim won it. So
//! several claims can be sent at once and land in any order, and a call that gives up can leave its claim to the next.

mod back;
mod events;
mod front;
#[cfg(test)]
mod tests;

use back::Back;
pub(crate) use events::{Adjacent, Call, Effect, Effects, Event};
use front::{Entry, Front, Progress};

use crate::claim::Limit;
use crate::runtime::Moment;

/// How many ungranted claims a client keeps in the store per name, so that other clients get their turns.
pub(crate) const WINDOW: usize = 8;
/// How many readers are sent at once while readers are being granted.
const READERS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line<C, K> {
    /// How many claims the front takes: [`WINDOW`], or 1 for a store without a queue, where more would only be a herd.
    window: usize,
    front: Front<C, K>,
    back: Back<C>,
    /// How many of the line's claims are being released, and have not been reported as [`Event::ReleaseTried`].
    leaving: usize,
    /// The sequence of an exclusive claim whose work is over, until a claim is granted or sent. No claim up to it can hold the lock
    /// any more, so the claim directly behind it may have the lock without a word from the store.
    vacated: Option<u64>,
    last_grant_was_shared: bool,
    /// When the lock was last known to be held.
    held_at: Option<Moment>,
    /// When the line last had more calls than [`WINDOW`].
    backed_up_at: Option<Moment>,
}

impl<C: Call, K: Clone + PartialEq> Line<C, K> {
    pub(crate) fn new(window: usize) -> Self {
        Self {
            window,
            front: Front::new(),
            back: Back::new(),
            leaving: 0,
            vacated: None,
            last_grant_was_shared: false,
            held_at: None,
            backed_up_at: None,
        }
    }

    /// Takes an event, and then does whatever that has made possible. `new_claim` makes a claim for a call.
    pub(crate) fn step(
        &mut self,
        event: Event<C, K>,
        now: Moment,
        mut new_claim: impl FnMut(&C) -> K,
    ) -> Effects<C, K> {
        let mut effects = Effects::new();
        let event = match event {
            // No other call or claim can be in its way.
            Event::Join(call) if self.is_idle() => {
                self.send_claim(call, &mut new_claim, &mut effects);
                return effects;
            }
            event => event,
        };
        let had_queued_claim = self.has_queued_claim();
        let joined = if let Event::Join(call) = &event { Some(call.number()) } else { None };

        self.handle_event(event, now, &mut effects);
        self.hand_over(now, &mut effects);
        // A new claim would stand behind the queued one, so a try need not ask the store.
        if self.has_queued_claim() {
            self.refuse_tries(|_| true, &mut effects);
        }
        if had_queued_claim {
            self.held_at = Some(now);
        }
        if self.len() > WINDOW {
            self.backed_up_at = Some(now);
        }
        self.send_claims(new_claim, &mut effects);

        if let Some(number) = joined
            && let Some(call) = self.back.waiting(number)
        {
            effects.push(Effect::Wait(call.clone()));
        }
        effects
    }

    /// Whether the lock is known to have been held at some time from `moment` on.
    pub(crate) fn was_held_since(&self, moment: Moment) -> bool {
        self.has_queued_claim() || self.held_at >= Some(moment)
    }

    /// Whether calls have had to stand behind many others at some time from `moment` on.
    pub(crate) fn was_backed_up_since(&self, moment: Moment) -> bool {
        self.backed_up_at >= Some(moment)
    }

    /// Whether the line has no calls and awaits no release, so that it can be dropped.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_calls() && self.leaving == 0
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.len() > 0
    }

    fn len(&self) -> usize {
        self.front.entries.len() + self.back.len()
    }

    fn has_queued_claim(&self) -> bool {
        self.front.entries.iter().any(Entry::is_queued)
    }

    fn handle_event(&mut self, event: Event<C, K>, now: Moment, effects: &mut Effects<C, K>) {
        match event {
            Event::Join(call) => self.back.insert(call),
            Event::GaveUp(number) => self.remove_call(number, effects),
            Event::Granted(claim) => {
                let Some(index) = self.front.index_of_claim(&claim) else { return };
                self.grant(index, now, effects);
            }
            Event::Queued(claim, adjacent) => {
                let Some(index) = self.front.index_of_claim(&claim) else { return };
                let entry = &mut self.front.entries[index];
                entry.progress = Progress::Queued(adjacent);
                effects.push(Effect::Wait(entry.call.clone()));
            }
            Event::Refused(claim) => {
                let Some(index) = self.front.index_of_claim(&claim) else { return };
                self.refuse(index, effects);
            }
            Event::Void(claim) => {
                let Some(index) = self.front.index_of_claim(&claim) else { return };
                // The run is one claim short now. Its last call goes without, so that the others keep their order.
                self.front.move_call(self.front.end_of_run(index), index);
                let Some(entry) = self.withdraw(index, effects) else { return };
                self.back.insert(entry.call);
            }
            Event::Failed(claim) => {
                let Some(index) = self.front.index_of_claim(&claim) else { return };
                let Some(entry) = self.withdraw(index, effects) else { return };
                effects.push(Effect::Fail(entry.call));
            }
            Event::ReleaseBegan(sequence) => {
                self.leaving += 1;
                self.vacated = sequence;
            }
            Event::ReleaseTried => self.leaving = self.leaving.saturating_sub(1),
            Event::Close => {
                while let Some(entry) = self.withdraw(0, effects) {
                    effects.push(Effect::Fail(entry.call));
                }
                effects.extend(self.back.take_all().map(Effect::Fail));
            }
        }
    }

    /// Takes an entry out of the front, and has its claim released.
    fn withdraw(&mut self, index: usize, effects: &mut Effects<C, K>) -> Option<Entry<C, K>> {
        let entry = self.front.entries.remove(index)?;
        self.leaving += 1;
        effects.push(Effect::Withdraw(entry.claim.clone()));
        Some(entry)
    }

    /// Removes a call that has given up. Its queued claim is kept if the calls behind it can each move up by one claim.
    /// Otherwise a crowd that gives up together would write a claim for each of its calls on the way out.
    fn remove_call(&mut self, number: u64, effects: &mut Effects<C, K>) {
        let Some(index) = self.front.index_of_call(number) else {
            self.back.remove(number);
            return;
        };
        let entry = &self.front.entries[index];
        let last = self.front.entries.len() - 1;
        if entry.is_queued()
            && self.front.end_of_run(index) == last
            && let Some(next) = self.back.pop_waiting_if(|next| next.is_like(&entry.call))
        {
            self.front.move_call(index, last);
            self.front.entries[last].call = next;
        } else {
            self.withdraw(index, effects);
        }
    }

    /// Gives the claim at `index` to the first call of its run.
    fn grant(&mut self, index: usize, now: Moment, effects: &mut Effects<C, K>) {
        let first = self.front.start_of_run(index);
        self.front.move_call(first, index);
        // The calls that moved up may have come from a claim that was still on its way, and not know that they wait.
        for entry in self.front.entries.range(first..index) {
            if entry.is_queued() {
                effects.push(Effect::Wait(entry.call.clone()));
            }
        }
        let Some(Entry { call, claim, .. }) = self.front.entries.remove(index) else { return };
        let is_exclusive = call.limit() == Limit::EXCLUSIVE;
        self.vacated = None;
        self.last_grant_was_shared = call.limit() == Limit::SHARED;
        if is_exclusive {
            self.held_at = Some(now);
        }
        effects.push(Effect::Grant(call, claim));
        self.refuse_tries(|other| is_exclusive || other.limit() == Limit::EXCLUSIVE, effects);
    }

    /// Grants the claim directly behind the vacated one. Claims only join a store's queue at the back, so nobody can
    /// have come between the two.
    fn hand_over(&mut self, now: Moment, effects: &mut Effects<C, K>) {
        let Some(vacated) = self.vacated else { return };
        if let Some(index) = self.front.entries.iter().position(|entry| entry.follows(vacated)) {
            self.grant(index, now, effects);
        }
    }

    /// Ends the try whose claim the store refused, and the tries for which that answer holds too: those that tolerate
    /// no more holders, and had joined before the claim was sent. A later try may have come after a release.
    fn refuse(&mut self, index: usize, effects: &mut Effects<C, K>) {
        let Some(Entry { call, progress, .. }) = self.withdraw(index, effects) else { return };
        if let Progress::Sent { last_try } = progress {
            self.refuse_tries(|other| other.number() <= last_try && other.limit() <= call.limit(), effects);
        }
        effects.push(Effect::Busy(call));
    }

    /// Refuses the oldest tries at the back, up to the first that is not known to be busy.
    fn refuse_tries(&mut self, is_busy: impl Fn(&C) -> bool, effects: &mut Effects<C, K>) {
        while let Some(call) = self.back.pop_try_if(&is_busy) {
            effects.push(Effect::Busy(call));
        }
    }

    /// Moves calls from the back to the front, oldest first, for as long as their claims may be sent.
    fn send_claims(&mut self, mut new_claim: impl FnMut(&C) -> K, effects: &mut Effects<C, K>) {
        while let Some(call) = self.back.first()
            && self.has_room_for(call)
            && self.may_race_with_claims_on_their_way(call)
            && !self.must_await_releases(call)
        {
            let call = call.clone();
            self.back.remove(call.number());
            self.send_claim(call, &mut new_claim, effects);
        }
    }

    fn send_claim(&mut self, call: C, new_claim: impl FnOnce(&C) -> K, effects: &mut Effects<C, K>) {
        // The store may have lost its data and begun to count anew, so that the old sequence means another claim.
        self.vacated = None;
        let claim = new_claim(&call);
        let progress = Progress::Sent { last_try: self.back.last_try() };
        self.front.entries.push_back(Entry { call: call.clone(), claim: claim.clone(), progress });
        effects.push(Effect::Place(call, claim));
    }

    /// Readers that are granted at once keep no other client from its turn, so the window does not bind them.
    fn has_room_for(&self, call: &C) -> bool {
        let readers_are_granted = self.last_grant_was_shared && !self.has_queued_claim();
        let room = if call.limit() == Limit::SHARED && readers_are_granted { READERS } else { self.window };
        self.front.entries.len() < room
    }

    /// Claims that are on their way together may land in any order. That does no harm among readers, nor among waiting
    /// calls that are alike. Other tries go one at a time, since the answer to one often holds for the next.
    fn may_race_with_claims_on_their_way(&self, call: &C) -> bool {
        let Some(on_its_way) = self.front.entries.iter().rfind(|entry| !entry.is_queued()) else {
            return true;
        };
        let both_read = call.limit() == Limit::SHARED && on_its_way.call.limit() == Limit::SHARED;
        both_read || (call.waits() && on_its_way.call.is_like(call))
    }

    /// A claim that overtook the release of this client's previous one would find the lock busy. A try would then fail
    /// for no reason, and a lone exclusive call would pay for a wait.
    fn must_await_releases(&self, call: &C) -> bool {
        let is_lone_and_exclusive = call.limit() == Limit::EXCLUSIVE && self.front.entries.is_empty();
        self.leaving > 0 && (!call.waits() || is_lone_and_exclusive)
    }
}
