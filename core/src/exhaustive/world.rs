//! The model's clients and network. Its driver does what `client` does with the same events and effects.

use std::time::Duration;

use super::store::{Answer, Entry, Queue, TTL, Verb};
use crate::claim::Limit;
use crate::claim::life::{self, Lease, Life, Order, Stage, Stored};
use crate::line::{Adjacent, Call, Effect, Event, Line};
use crate::runtime::Moment;

/// How often each of these may happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Budget {
    /// A request times out. It may have been applied, may yet be at any time, or never is. Then it is repeated.
    pub(super) faults: u8,
    pub(super) cancels: u8,
    /// Half a TTL passes.
    pub(super) ticks: u8,
    pub(super) renewals: u8,
}

/// A bug that is planted in the store or the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Flaw {
    AnyOwnClaimIsAdjacent,
    LeaseCountsFromTheReply,
    CancelledClaimsClear,
    ReleaseDoesNotWait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub(super) number: usize,
    pub(super) client: u8,
    pub(super) limit: Limit,
    waits: bool,
}

impl Call for Caller {
    fn number(&self) -> u64 {
        self.number as u64 + 1
    }

    fn limit(&self) -> Limit {
        self.limit
    }

    fn waits(&self) -> bool {
        self.waits
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.client, self.limit, self.waits) == (other.client, other.limit, other.waits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Progress {
    Unborn,
    InLine,
    /// With the index of its claim.
    Holding(usize),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim {
    pub(super) terms: Caller,
    pub(super) life: Life,
    sequence: Option<u8>,
    /// It is to be sent, or sent again.
    unsent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Message {
    claim: usize,
    verb: Verb,
    sent: u8,
    awaited: bool,
    answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Join(usize),
    Cancel(usize),
    Release(usize),
    Send(usize),
    Review(usize),
    Deliver(Message),
    TimeOut(Message),
    Tick,
}

pub(super) struct Scenario {
    pub(super) start: World,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct World {
    now: u8,
    pub(super) left: Budget,
    flaw: Option<Flaw>,
    pub(super) queue: Queue,
    pub(super) lines: [Line<Caller, usize>; 2],
    pub(super) calls: Vec<(Caller, Progress)>,
    pub(super) claims: Vec<Claim>,
    /// Sorted, since any may arrive next.
    pub(super) network: Vec<Message>,
    /// The highest sequences of all grants, and of the exclusive ones.
    granted: (u8, u8),
    /// What has been seen to happen, by the name of its property.
    pub(super) seen: Option<&'static str>,
}

impl Scenario {
    pub(super) fn new(calls: &[(u8, u32, bool)], left: Budget, flaw: Option<Flaw>) -> Self {
        let caller = |(number, &(client, limit, waits))| Caller {
            number,
            client,
            limit: Limit::from_stored(limit),
            waits,
        };
        let calls = calls.iter().enumerate().map(caller).map(|caller| (caller, Progress::Unborn)).collect();
        // A window of 2 has a line overflow with the third call.
        let lines = [Line::new(2), Line::new(2)];
        let (now, queue, claims, network, granted, seen) = Default::default();
        Self { start: World { now, left, flaw, queue, lines, calls, claims, network, granted, seen } }
    }
}

fn moment(tick: u8) -> Moment {
    Moment::START + Duration::from_secs(tick.into())
}

impl World {
    pub(super) fn actions(&self, actions: &mut Vec<Action>) {
        let Budget { faults, cancels, ticks, renewals } = self.left;
        for (number, (caller, progress)) in self.calls.iter().enumerate() {
            let is_next = || {
                self.calls[..number].iter().all(|it| it.0.client != caller.client || it.1 != Progress::Unborn)
            };
            actions.extend(match progress {
                Progress::Unborn => is_next().then_some(Action::Join(number)),
                Progress::InLine => (cancels > 0).then_some(Action::Cancel(number)),
                Progress::Holding(_) => Some(Action::Release(number)),
                Progress::Done => None,
            });
        }
        for (index, Claim { life, unsent, .. }) in self.claims.iter().enumerate() {
            actions.extend(unsent.then_some(Action::Send(index)));
            let is_due = life.lease().is_some_and(|lease| lease.sent < moment(self.now));
            actions.extend(
                (renewals > 0 && is_due && life.stage() != Stage::Gone).then_some(Action::Review(index)),
            );
        }
        for message in &self.network {
            let is_silent = message.answer.is_none()
                && message.verb == Verb::Watch
                && matches!(self.queue.find(message.claim, false), Answer::Queued(..))
                && self.loss(message.claim).is_none();
            actions.extend((!is_silent).then_some(Action::Deliver(*message)));
            let can_fail =
                faults > 0 && message.awaited && matches!(message.verb, Verb::Acquire | Verb::Release);
            actions.extend(can_fail.then_some(Action::TimeOut(*message)));
        }
        actions.extend((ticks > 0).then_some(Action::Tick));
    }

    pub(super) fn act(&mut self, action: Action) {
        self.seen = None;
        match action {
            Action::Join(number) => {
                self.calls[number].1 = Progress::InLine;
                self.tell(self.calls[number].0, Event::Join(self.calls[number].0));
            }
            Action::Cancel(number) => {
                (self.left.cancels, self.calls[number].1) = (self.left.cancels - 1, Progress::Done);
                let (caller, before) = (self.calls[number].0, self.claims.clone());
                let was_first = self.calls[..number]
                    .iter()
                    .all(|it| it.0.client != caller.client || it.1 != Progress::InLine);
                self.tell(caller, Event::GaveUp(caller.number()));
                if was_first
                    && self.claims == before
                    && before.iter().any(|claim| claim.terms == caller && !claim.life.is_settled())
                {
                    self.seen = Some("an heir");
                }
            }
            Action::Release(number) => {
                if let Progress::Holding(claim) = std::mem::replace(&mut self.calls[number].1, Progress::Done)
                {
                    self.vacate(claim, life::Event::Leave, true);
                }
            }
            Action::Send(claim) => {
                self.claims[claim].unsent = false;
                if self.step(claim, life::Event::Send) == Some(Order::Acquire) {
                    self.send(claim, Verb::Acquire);
                }
            }
            Action::Review(claim) => {
                self.left.renewals -= 1;
                if self.vacate(claim, life::Event::Review, false) == Some(Order::Renew) {
                    self.send(claim, Verb::Renew);
                }
            }
            Action::Deliver(message) | Action::TimeOut(message) => {
                let at = self.network.iter().position(|other| *other == message).unwrap();
                self.network.remove(at);
                match (action, message.answer) {
                    (Action::TimeOut(_), _) => self.time_out(message),
                    (_, Some(answer)) => self.receive(message, answer),
                    (_, None) => self.serve(message),
                }
            }
            Action::Tick => {
                (self.left.ticks, self.now) = (self.left.ticks - 1, self.now + 1);
                self.queue.entries.retain(|entry| entry.expires > self.now);
            }
        }
        self.tidy();
    }

    /// Ends the watches that are over, and drops what can make no difference any more, so that like states are one.
    fn tidy(&mut self) {
        let claims = &mut self.claims;
        self.network.retain(|it| it.verb != Verb::Watch || !claims[it.claim].life.is_settled());
        self.network.sort_unstable();
        for claim in claims.iter_mut().filter(|claim| claim.life.is_settled()) {
            claim.unsent = false;
            claim.sequence = claim.sequence.filter(|_| claim.life.stage() == Stage::Held);
        }
    }

    /// The claim's loss, as a guard would report it now.
    pub(super) fn loss(&self, claim: usize) -> Option<crate::Loss> {
        let mut life = self.claims[claim].life;
        life.step(life::Event::Look, moment(self.now));
        life.loss()
    }

    fn step(&mut self, claim: usize, event: life::Event) -> Option<Order> {
        let was_lost = self.loss(claim).is_some();
        let order = self.claims[claim].life.step(event, moment(self.now)).order;
        if was_lost && self.loss(claim).is_none() {
            self.seen = Some("a loss is final");
        }
        order
    }

    fn send(&mut self, claim: usize, verb: Verb) {
        self.network.push(Message { claim, verb, sent: self.now, awaited: true, answer: None });
    }

    fn serve(&mut self, message: Message) {
        let Caller { client, limit, waits, .. } = self.claims[message.claim].terms;
        let entry = Entry { claim: message.claim, client, limit, sequence: 0, expires: self.now + TTL };
        let answer =
            self.queue.serve(message.verb, entry, waits, self.flaw == Some(Flaw::AnyOwnClaimIsAdjacent));
        if message.awaited {
            self.network.push(Message { answer: Some(answer), ..message });
        }
    }

    fn time_out(&mut self, message: Message) {
        self.left.faults -= 1;
        self.network.extend(message.answer.is_none().then_some(Message { awaited: false, ..message }));
        if message.verb == Verb::Release {
            return self.released(message.claim, false);
        }
        self.claims[message.claim].unsent = true;
        self.obey(message.claim, life::Event::Answered(Stored::Maybe));
    }

    fn receive(&mut self, Message { claim, verb, sent, .. }: Message, answer: Answer) {
        let (terms, known) = (self.claims[claim].terms, self.claims[claim].sequence);
        let sequence = if let Answer::Granted(it) | Answer::Queued(it, _) = answer { Some(it) } else { None };
        let sent = moment(if self.flaw == Some(Flaw::LeaseCountsFromTheReply) { self.now } else { sent });
        let confirmed = life::Event::Confirmed(Lease { sent, ttl: Duration::from_secs(TTL.into()) });
        let removed = life::Event::Lose(crate::Loss::Removed);
        match verb {
            Verb::Release => return self.released(claim, true),
            Verb::Renew => {
                self.step(claim, if sequence == known { confirmed } else { removed });
                return;
            }
            Verb::Watch if sequence != known => _ = self.step(claim, removed),
            Verb::Watch => {}
            Verb::Acquire => {
                self.claims[claim].sequence = sequence;
                sequence.map(|_| self.step(claim, confirmed));
                self.obey(
                    claim,
                    life::Event::Answered(if sequence.is_some() { Stored::Maybe } else { Stored::AsBefore }),
                );
            }
        }
        let event = match answer {
            _ if self.loss(claim).is_some() => Event::Void(claim),
            Answer::Granted(_) => Event::Granted(claim),
            Answer::Queued(own, ahead) if terms.waits => {
                self.send(claim, Verb::Watch);
                Event::Queued(claim, ahead.map(|ahead| Adjacent { ahead: ahead.into(), own: own.into() }))
            }
            _ => Event::Refused(claim),
        };
        self.tell(terms, event);
    }

    fn released(&mut self, claim: usize, answered: bool) {
        let is_first = self.claims[claim].life.stage() == Stage::Leaving { repeated: false };
        if self.step(claim, life::Event::Released { answered }) == Some(Order::Release) {
            self.send(claim, Verb::Release);
        }
        if is_first {
            self.tell(self.claims[claim].terms, Event::ReleaseTried);
        }
    }

    fn obey(&mut self, claim: usize, event: life::Event) {
        match self.step(claim, event) {
            Some(Order::Release) => self.send(claim, Verb::Release),
            Some(Order::Forget) => self.tell(self.claims[claim].terms, Event::ReleaseTried),
            _ => {}
        }
    }

    fn vacate(&mut self, claim: usize, event: life::Event, over: bool) -> Option<Order> {
        let (order, Claim { terms, sequence, .. }) = (self.step(claim, event), self.claims[claim]);
        if order == Some(Order::Release) {
            self.send(claim, Verb::Release);
            self.tell(
                terms,
                Event::ReleaseBegan(
                    sequence.filter(|_| over && terms.limit == Limit::EXCLUSIVE).map(u64::from),
                ),
            );
        }
        order
    }

    fn tell(&mut self, Caller { client, .. }: Caller, event: Event<Caller, usize>) {
        let (claims, by_the_store) = (&mut self.claims, matches!(event, Event::Granted(_)));
        let mint = |terms: &Caller| {
            claims.push(Claim { terms: *terms, life: Life::default(), sequence: None, unsent: true });
            claims.len() - 1
        };
        // The time only tells `Busy` from `Overloaded`, and would multiply the states.
        let line = &mut self.lines[usize::from(client)];
        let effects = line.step(event, Moment::START, mint);
        if line.is_idle() {
            *line = Line::new(2);
        }
        for effect in effects {
            match effect {
                Effect::Place(..) | Effect::Wait(_) => {}
                Effect::Withdraw(claim) => self.withdraw(claim),
                Effect::Grant(caller, claim) => self.grant(caller, claim, by_the_store),
                Effect::Busy(caller) | Effect::Fail(caller) => {
                    (self.calls[caller.number].1, self.seen) =
                        (Progress::Done, self.seen.or(Some("a busy try")));
                }
            }
        }
    }

    fn withdraw(&mut self, claim: usize) {
        let Claim { terms, sequence, life, .. } = self.claims[claim];
        if self.flaw == Some(Flaw::ReleaseDoesNotWait) && life.stage() == Stage::Sending {
            self.step(claim, life::Event::Answered(Stored::Maybe));
        }
        self.obey(claim, life::Event::Leave);
        if self.flaw == Some(Flaw::CancelledClaimsClear) {
            self.tell(terms, Event::ReleaseBegan(sequence.map(u64::from)));
            self.tell(terms, Event::ReleaseTried);
        }
    }

    fn grant(&mut self, caller: Caller, claim: usize, by_the_store: bool) {
        if self.loss(claim).is_some() {
            self.vacate(claim, life::Event::Leave, true);
            return self.tell(caller, Event::Join(caller));
        }
        let (sequence, is_exclusive) =
            (self.claims[claim].sequence.unwrap(), caller.limit == Limit::EXCLUSIVE);
        let is_passed =
            |(other, progress): &(Caller, _)| other.is_like(&caller) && *progress == Progress::InLine;
        self.seen = match () {
            () if sequence <= if is_exclusive { self.granted.0 } else { self.granted.1 } => Some("fencing"),
            () if self.calls[..caller.number].iter().any(is_passed) => Some("order"),
            () if !by_the_store => Some("a hand-over"),
            () if self.claims[claim].terms.number > caller.number => Some("a swap"),
            () => self.seen,
        };
        self.granted = (self.granted.0.max(sequence), if is_exclusive { sequence } else { self.granted.1 });
        self.calls[caller.number].1 = Progress::Holding(claim);
        self.step(claim, life::Event::Hold);
    }
}
