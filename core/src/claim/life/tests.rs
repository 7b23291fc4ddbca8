use std::time::Duration;

use super::{Effects, Event, Lease, Life, Order, Stage, Stored};
use crate::Loss;
use crate::runtime::Moment;

const UNANSWERED: Event = Event::Released { answered: false };
const ANSWERED: Event = Event::Released { answered: true };

fn at(second: u64) -> Moment {
    Moment::START + Duration::from_secs(second)
}

/// A lease of 100 s, whose deadline is after 90.
fn confirmed(sent: u64) -> Event {
    Event::Confirmed(Lease { sent: at(sent), ttl: Duration::from_secs(100) })
}

/// A new claim after these events, all at second 0.
fn after(events: &[Event]) -> Life {
    let mut life = Life::default();
    for event in events {
        life.step(*event, at(0));
    }
    life
}

fn queued() -> Life {
    after(&[Event::Send, confirmed(0), Event::Answered(Stored::Maybe)])
}

fn held() -> Life {
    let mut life = queued();
    life.step(Event::Hold, at(0));
    life
}

impl Life {
    fn order(&mut self, event: Event, second: u64) -> Option<Order> {
        self.step(event, at(second)).order
    }
}

#[test]
fn a_claim_is_acquired_renewed_released_and_forgotten() {
    let mut life = Life::default();
    assert_eq!(life.order(Event::Send, 0), Some(Order::Acquire));
    assert_eq!(life.order(confirmed(0), 1), None);
    assert_eq!(life.order(Event::Answered(Stored::Maybe), 1), None);
    assert_eq!(life.order(Event::Hold, 1), None);
    assert_eq!(life.stage(), Stage::Held);
    assert_eq!(life.order(Event::Review, 25), Some(Order::Renew));
    assert_eq!(life.order(Event::Leave, 30), Some(Order::Release));
    assert_eq!(life.order(ANSWERED, 31), Some(Order::Forget));
    assert_eq!((life.stage(), life.loss()), (Stage::Gone, None));
}

#[test]
fn only_a_wanted_claim_with_no_acquire_under_way_is_sent() {
    assert_eq!(queued().order(Event::Send, 0), Some(Order::Acquire));
    for mut life in
        [after(&[Event::Send]), after(&[Event::Send, Event::Leave]), after(&[Event::Leave]), held()]
    {
        assert_eq!(life.order(Event::Send, 0), None, "{life:?}");
    }
}

#[test]
fn a_release_waits_for_the_acquire_that_is_under_way() {
    let mut life = after(&[Event::Send]);
    assert_eq!(life.order(Event::Leave, 0), None);
    assert!(!life.is_settled());
    assert_eq!(life.order(Event::Answered(Stored::Maybe), 1), Some(Order::Release));
    assert!(life.is_settled());
}

#[test]
fn a_claim_is_released_only_if_an_acquire_may_have_left_it_in_the_store() {
    for (traces, expected) in [
        (&[][..], Order::Forget),
        (&[Stored::Maybe], Order::Release),
        (&[Stored::AsBefore], Order::Forget),
        (&[Stored::Maybe, Stored::AsBefore, Stored::AsBefore], Order::Release),
        (&[Stored::Maybe, Stored::Maybe, Stored::No], Order::Forget),
        (&[Stored::No, Stored::Maybe], Order::Release),
    ] {
        let events: Vec<_> =
            traces.iter().flat_map(|stored| [Event::Send, Event::Answered(*stored)]).collect();
        assert_eq!(after(&events).order(Event::Leave, 0), Some(expected), "{traces:?}");
    }
    let mut abandoned = after(&[Event::Send, Event::Leave]);
    assert_eq!(abandoned.order(Event::Answered(Stored::AsBefore), 0), Some(Order::Forget));
    assert_eq!(abandoned.stage(), Stage::Gone);
}

#[test]
fn a_claim_is_lost_a_tenth_of_its_ttl_early() {
    let mut life = held();
    assert_eq!(life.deadline(), Some((at(90), Loss::Expired)));
    assert_eq!(life.step(Event::Look, at(89)), Effects { order: None, lost: None, wake: false });
    assert_eq!(
        life.step(Event::Look, at(90)),
        Effects { order: None, lost: Some(Loss::Expired), wake: true }
    );
}

#[test]
fn a_renewal_that_is_confirmed_after_the_deadline_revives_nothing() {
    let mut life = held();
    life.step(confirmed(80), at(90));
    assert_eq!(life.loss(), Some(Loss::Expired));
    assert_eq!(life.deadline(), Some((at(90), Loss::Expired)));
}

#[test]
fn an_older_confirmation_does_not_shorten_the_lease() {
    let mut life = held();
    life.step(confirmed(50), at(51));
    life.step(confirmed(25), at(52));
    assert_eq!(life.deadline(), Some((at(140), Loss::Expired)));
}

/// A store may grant another TTL after a reconnect.
#[test]
fn of_two_leases_the_one_that_lasts_longer_counts() {
    let mut life = held();
    life.step(Event::Confirmed(Lease { sent: at(10), ttl: Duration::from_secs(20) }), at(11));
    assert_eq!(life.deadline(), Some((at(90), Loss::Expired)));
}

#[test]
fn a_loss_keeps_its_first_reason_and_is_reported_once() {
    let mut life = held();
    assert_eq!(life.step(Event::Lose(Loss::Removed), at(1)).lost, Some(Loss::Removed));
    assert_eq!(life.step(Event::Look, at(95)), Effects { order: None, lost: None, wake: false });
    life.step(Event::Close, at(96));
    assert_eq!(life.loss(), Some(Loss::Removed));
}

#[test]
fn a_waiters_loss_wakes_its_watcher_and_is_no_lost_lock() {
    let effects = queued().step(Event::Lose(Loss::Removed), at(1));
    assert_eq!(effects, Effects { order: None, lost: None, wake: true });
}

#[test]
fn a_loss_that_is_first_seen_at_the_release_is_reported() {
    let effects = held().step(Event::Leave, at(95));
    assert_eq!((effects.order, effects.lost), (Some(Order::Release), Some(Loss::Expired)));
}

#[test]
fn the_earlier_of_cap_and_expiry_ends_a_hold() {
    for (cap, expected) in [(10, (10, Loss::MaxHold)), (90, (90, Loss::MaxHold)), (91, (90, Loss::Expired))] {
        let mut life = held();
        life.step(Event::Cap(at(cap)), at(0));
        assert_eq!(life.deadline(), Some((at(expected.0), expected.1)));
        assert_eq!(life.step(Event::Look, at(expected.0)).lost, Some(expected.1));
    }
}

#[test]
fn a_claim_that_waits_has_no_cap() {
    let mut life = queued();
    life.step(Event::Cap(at(10)), at(0));
    assert_eq!(life.deadline(), Some((at(90), Loss::Expired)));
}

#[test]
fn watchers_are_woken_by_a_new_or_nearer_deadline_and_by_the_end_of_the_wait() {
    let mut life = Life::default();
    for (event, wakes) in [
        (Event::Send, false),
        (confirmed(0), true),
        (Event::Answered(Stored::Maybe), false),
        (confirmed(1), false),
        (Event::Hold, true),
        (Event::Cap(at(10)), true),
        (Event::Review, false),
    ] {
        assert_eq!(life.step(event, at(1)).wake, wakes, "{event:?}");
    }
}

#[test]
fn only_a_wanted_claim_with_a_lease_is_renewed() {
    let sent_again = after(&[Event::Send, confirmed(0), Event::Answered(Stored::Maybe), Event::Send]);
    for mut life in [queued(), held(), sent_again] {
        assert_eq!(life.order(Event::Review, 25), Some(Order::Renew), "{life:?}");
        life.step(Event::Leave, at(26));
        assert_eq!(life.order(Event::Review, 50), None, "{life:?}");
    }
    assert_eq!(after(&[Event::Send]).order(Event::Review, 25), None);
}

#[test]
fn a_lost_guards_claim_is_not_renewed_and_is_released_when_its_lease_ends() {
    let mut life = held();
    life.step(Event::Lose(Loss::MaxHold), at(1));
    assert_eq!(life.order(Event::Review, 25), None);
    assert_eq!(life.order(Event::Review, 99), None);
    assert_eq!(life.order(Event::Review, 100), Some(Order::Release));
    assert_eq!(life.order(Event::Leave, 101), None);
}

#[test]
fn a_lost_waiters_claim_is_left_to_its_line() {
    assert_eq!(queued().order(Event::Review, 100), None);
}

#[test]
fn an_unanswered_release_is_repeated_until_the_lease_ends() {
    let mut life = held();
    life.step(Event::Leave, at(1));
    assert_eq!(life.stage(), Stage::Leaving { repeated: false });
    assert_eq!(life.order(UNANSWERED, 2), Some(Order::Release));
    assert_eq!(life.order(UNANSWERED, 99), Some(Order::Release));
    assert_eq!(life.order(UNANSWERED, 100), Some(Order::Forget));
}

#[test]
fn without_a_lease_an_unanswered_release_is_repeated_once() {
    let mut life = after(&[Event::Send, Event::Answered(Stored::Maybe), Event::Leave]);
    assert_eq!(life.order(UNANSWERED, 1), Some(Order::Release));
    assert_eq!(life.order(UNANSWERED, 2), Some(Order::Forget));
}

#[test]
fn a_claim_that_was_given_up_cannot_be_held() {
    for mut life in [Life::default(), after(&[Event::Send]), queued()] {
        life.step(Event::Leave, at(1));
        let before = life;
        life.step(Event::Hold, at(1));
        assert_eq!(life, before);
    }
}

#[test]
fn closing_loses_a_claim_and_never_releases_it() {
    for mut life in [queued(), held()] {
        assert_eq!(life.order(Event::Close, 1), None);
        assert_eq!(life.loss(), Some(Loss::Closed));
        assert_eq!(life.order(Event::Review, 100), None);
        assert_eq!(life.order(Event::Leave, 101), None);
    }
}

#[test]
fn closing_lets_a_release_finish() {
    let mut life = held();
    life.step(Event::Leave, at(1));
    life.step(Event::Close, at(2));
    assert_eq!(life.order(UNANSWERED, 3), Some(Order::Release));
    assert_eq!(life.loss(), None);
}

#[test]
fn closing_lets_an_acquire_finish_and_be_undone() {
    let mut life = after(&[Event::Send, Event::Close, Event::Leave]);
    assert_eq!(life.order(Event::Answered(Stored::Maybe), 1), Some(Order::Release));
}
