use std::time::Duration;

use super::Effect::{Busy, Fail, Grant, Place, Wait, Withdraw};
use super::Event::{Close, Failed, GaveUp, Granted, Join, Queued, Refused, ReleaseBegan, ReleaseTried, Void};
use super::{Adjacent, Call, Effect, Event, Line, READERS, WINDOW};
use crate::claim::Limit;
use crate::runtime::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
struct TestCall {
    number: u64,
    limit: Limit,
    waits: bool,
}

impl Call for TestCall {
    fn number(&self) -> u64 {
        self.number
    }

    fn limit(&self) -> Limit {
        self.limit
    }

    fn waits(&self) -> bool {
        self.waits
    }

    fn is_like(&self, other: &Self) -> bool {
        self.limit == other.limit && self.waits == other.waits
    }
}

fn lock(number: u64) -> TestCall {
    TestCall { number, limit: Limit::EXCLUSIVE, waits: true }
}

fn read(number: u64) -> TestCall {
    TestCall { limit: Limit::SHARED, ..lock(number) }
}

fn permit(number: u64) -> TestCall {
    TestCall { limit: Limit::from_stored(2), ..lock(number) }
}

fn try_to(call: TestCall) -> TestCall {
    TestCall { waits: false, ..call }
}

fn behind(ahead: u64, own: u64) -> Option<Adjacent> {
    Some(Adjacent { ahead, own })
}

fn at(second: u64) -> Moment {
    Moment::START + Duration::from_secs(second)
}

/// A line whose claims are `'a'`, `'b'` and so on, in the order in which they are made.
struct TestLine {
    line: Line<TestCall, char>,
    claims: std::ops::RangeFrom<char>,
    now: Moment,
}

impl TestLine {
    /// A line of this window, after these events.
    fn after(window: usize, events: impl IntoIterator<Item = Event<TestCall, char>>) -> Self {
        let mut line = Self { line: Line::new(window), claims: 'a'.., now: at(0) };
        for event in events {
            line.step(event);
        }
        line
    }

    fn step(&mut self, event: Event<TestCall, char>) -> Vec<Effect<TestCall, char>> {
        self.line.step(event, self.now, |_| self.claims.next().unwrap()).into_vec()
    }
}

#[test]
fn a_lone_call_is_sent_at_once_and_leaves_an_idle_line() {
    let mut test = TestLine::after(2, []);
    assert_eq!(test.step(Join(lock(1))), [Place(lock(1), 'a')]);
    assert!(!test.line.is_idle());
    assert_eq!(test.step(Granted('a')), [Grant(lock(1), 'a')]);
    assert!(test.line.is_idle());
    assert_eq!(test.step(ReleaseBegan(Some(1))), []);
    assert!(!test.line.is_idle());
    assert_eq!(test.step(ReleaseTried), []);
    assert!(test.line.is_idle());
}

#[test]
fn calls_beyond_the_window_wait_at_the_back_and_move_up_in_order() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2))]);
    assert_eq!(test.step(Join(lock(3))), [Wait(lock(3))]);
    assert_eq!(test.step(Join(lock(4))), [Wait(lock(4))]);
    assert_eq!(test.step(Granted('a')), [Grant(lock(1), 'a'), Place(lock(3), 'c')]);
}

#[test]
fn a_grant_goes_to_the_first_of_the_calls_that_are_alike() {
    let mut test = TestLine::after(3, [Join(lock(1)), Join(lock(2)), Join(lock(3))]);
    assert_eq!(test.step(Queued('b', None)), [Wait(lock(2))]);
    assert_eq!(test.step(Granted('c')), [Wait(lock(3)), Grant(lock(1), 'c')]);
    assert_eq!(test.step(Granted('b')), [Grant(lock(2), 'b')]);
    assert_eq!(test.step(Granted('a')), [Grant(lock(3), 'a')]);
}

#[test]
fn a_grant_does_not_pass_to_a_call_of_another_kind_or_beyond_it() {
    let queued = [Join(lock(1)), Queued('a', None), Join(read(2)), Queued('b', None), Join(lock(3))];
    assert_eq!(TestLine::after(3, queued).step(Granted('c')), [Grant(lock(3), 'c')]);
}

#[test]
fn a_call_is_not_sent_while_a_claim_of_another_kind_is_on_its_way() {
    for (first, second) in [(lock(1), read(2)), (read(1), lock(2)), (try_to(lock(1)), lock(2))] {
        let mut test = TestLine::after(3, [Join(first)]);
        assert_eq!(test.step(Join(second)), [Wait(second)]);
        assert_eq!(test.step(Granted('a')), [Grant(first, 'a'), Place(second, 'b')]);
    }
}

#[test]
fn a_later_claim_that_is_queued_does_not_hide_one_that_is_on_its_way() {
    let mut test = TestLine::after(3, [Join(lock(1)), Join(lock(2)), Queued('b', None)]);
    assert_eq!(test.step(Join(read(3))), [Wait(read(3))]);
}

#[test]
fn readers_go_together_whether_they_wait_or_try() {
    let mut test = TestLine::after(3, [Join(read(1))]);
    assert_eq!(test.step(Join(try_to(read(2)))), [Place(try_to(read(2)), 'b')]);
}

#[test]
fn no_call_overtakes_an_older_one_at_the_back() {
    let mut test = TestLine::after(3, [Join(read(1)), Join(lock(2))]);
    assert_eq!(test.step(Join(try_to(read(3)))), []);
    assert_eq!(test.step(Granted('a')), [Grant(read(1), 'a'), Place(lock(2), 'b')]);

    let mut test = TestLine::after(3, [Join(permit(1)), Join(try_to(permit(2)))]);
    assert_eq!(test.step(Join(permit(3))), [Wait(permit(3))]);
}

#[test]
fn readers_exceed_the_window_only_while_readers_are_granted() {
    let placed = |mut test: TestLine, call: fn(u64) -> TestCall| {
        let effects = (10..1000).flat_map(|number| test.step(Join(call(number))));
        effects.filter(|effect| matches!(effect, Place(..))).count()
    };
    let after_a_grant = |call| TestLine::after(2, [Join(call), Granted('a')]);
    assert_eq!(placed(after_a_grant(read(1)), read), READERS);
    assert_eq!(placed(after_a_grant(read(1)), lock), 2);
    assert_eq!(placed(after_a_grant(read(1)), permit), 2);
    let then_a_writer = TestLine::after(2, [Join(read(1)), Granted('a'), Join(lock(2)), Granted('b')]);
    assert_eq!(placed(then_a_writer, read), 2);
    assert_eq!(placed(after_a_grant(permit(1)), read), 2);
    let one_is_queued = TestLine::after(2, [Join(read(1)), Granted('a'), Join(read(2)), Queued('b', None)]);
    assert_eq!(placed(one_is_queued, read), 1);
}

#[test]
fn a_call_that_gives_up_leaves_its_queued_claim_to_the_next() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2)), Join(lock(3)), Queued('a', None)]);
    assert_eq!(test.step(GaveUp(1)), []);
    assert_eq!(test.step(Granted('a')), [Grant(lock(2), 'a')]);
    assert_eq!(test.step(Granted('b')), [Grant(lock(3), 'b')]);
}

#[test]
fn when_a_call_in_the_middle_gives_up_the_others_keep_their_order() {
    let joins = (1..=4).map(|number| Join(lock(number)));
    let mut test = TestLine::after(2, joins.chain([Queued('b', None), GaveUp(2)]));
    assert_eq!(test.step(Granted('a')), [Grant(lock(1), 'a'), Place(lock(4), 'c')]);
    assert_eq!(test.step(Granted('b')), [Grant(lock(3), 'b')]);
}

#[test]
fn a_claim_that_no_call_can_take_over_is_withdrawn() {
    let on_its_way = vec![Join(lock(1)), Join(lock(2)), Join(lock(3))];
    let next_differs = vec![Join(lock(1)), Join(lock(2)), Join(read(3)), Queued('a', None)];
    let one_between_differs = vec![Join(lock(1)), Queued('a', None), Join(read(2)), Join(lock(3))];
    for events in [on_its_way, next_differs, one_between_differs] {
        let effects = TestLine::after(2, events.clone()).step(GaveUp(1));
        assert_eq!(effects.first(), Some(&Withdraw('a')), "{events:?}");
    }
}

#[test]
fn a_call_that_gives_up_at_the_back_is_never_sent() {
    let joins = [Join(read(1)), Join(read(2)), Join(try_to(read(3)))];
    let mut test = TestLine::after(1, joins.into_iter().chain([GaveUp(2), GaveUp(3)]));
    assert_eq!(test.step(Granted('a')), [Grant(read(1), 'a')]);
    assert!(test.line.is_idle());
}

#[test]
fn after_a_void_claim_the_last_call_of_its_run_gets_a_new_one() {
    let mut test = TestLine::after(3, [Join(lock(1)), Join(lock(2)), Join(lock(3))]);
    assert_eq!(test.step(Void('a')), [Withdraw('a'), Place(lock(3), 'd')]);
    assert_eq!(test.step(Granted('b')), [Grant(lock(1), 'b')]);
    assert_eq!(test.step(Granted('c')), [Grant(lock(2), 'c')]);
}

#[test]
fn a_failed_claim_fails_its_own_call_and_is_withdrawn() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2))]);
    assert_eq!(test.step(Failed('b')), [Withdraw('b'), Fail(lock(2))]);
    assert_eq!(test.step(Granted('a')), [Grant(lock(1), 'a')]);
    assert!(!test.line.is_idle(), "the release is still under way");
}

#[test]
fn news_of_a_claim_that_has_left_changes_nothing() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2)), GaveUp(1), ReleaseTried]);
    let before = test.line.clone();
    for event in
        [Granted('a'), Queued('a', None), Refused('a'), Void('a'), Failed('a'), GaveUp(1), ReleaseTried]
    {
        assert_eq!(test.step(event), []);
        assert_eq!(test.line, before);
    }
}

#[test]
fn the_lock_is_handed_over_only_to_the_claim_directly_behind() {
    for (adjacent, vacated, is_granted) in [
        (behind(5, 7), Some(5), true),
        (behind(5, 7), Some(6), true),
        (behind(5, 7), Some(4), false),
        (behind(5, 7), Some(7), false),
        (behind(5, 7), None, false),
        (None, Some(5), false),
    ] {
        let mut test = TestLine::after(2, [Join(lock(1)), Queued('a', adjacent)]);
        let granted = test.step(ReleaseBegan(vacated)) == [Grant(lock(1), 'a')];
        assert_eq!(granted, is_granted, "{adjacent:?} after {vacated:?}");
    }
}

#[test]
fn a_claim_that_is_queued_after_the_release_began_is_handed_the_lock() {
    let mut test = TestLine::after(2, [Join(lock(1)), ReleaseBegan(Some(5))]);
    assert_eq!(test.step(Queued('a', behind(5, 6))), [Wait(lock(1)), Grant(lock(1), 'a')]);
}

/// The store may name the same claim as directly ahead of two, if the first of those had expired in between.
#[test]
fn one_release_hands_the_lock_over_once() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2)), Queued('a', behind(5, 6))]);
    assert_eq!(test.step(ReleaseBegan(Some(5))), [Grant(lock(1), 'a')]);
    assert_eq!(test.step(Queued('b', behind(5, 7))), [Wait(lock(2))]);
}

/// In between, the store may have been made anew, and have given the same sequence to a claim that is alive.
#[test]
fn a_claim_that_is_sent_after_a_release_is_not_handed_the_lock_by_it() {
    let mut test = TestLine::after(2, [Join(lock(1)), ReleaseBegan(Some(5)), Join(lock(2))]);
    assert_eq!(test.step(Queued('b', behind(5, 6))), [Wait(lock(2))]);
}

#[test]
fn a_hand_over_is_called_off_by_later_news() {
    let no_longer_adjacent = [Join(lock(1)), Queued('a', behind(5, 6)), Queued('a', None)];
    assert_eq!(TestLine::after(2, no_longer_adjacent).step(ReleaseBegan(Some(5))), []);
    let work_may_still_run = [Join(lock(1)), ReleaseBegan(Some(5)), ReleaseBegan(None)];
    assert_eq!(TestLine::after(2, work_may_still_run).step(Queued('a', behind(5, 6))), [Wait(lock(1))]);
}

#[test]
fn a_try_or_a_lone_exclusive_call_is_sent_after_the_clients_own_releases() {
    for call in [try_to(read(1)), lock(1)] {
        let mut test = TestLine::after(2, [ReleaseBegan(None), ReleaseBegan(None), Join(call)]);
        assert_eq!(test.step(ReleaseTried), []);
        assert_eq!(test.step(ReleaseTried), [Place(call, 'a')]);
    }
    for call in [read(1), permit(1)] {
        assert_eq!(TestLine::after(2, [ReleaseBegan(None)]).step(Join(call)), [Place(call, 'a')]);
    }
    assert_eq!(
        TestLine::after(2, [Join(lock(1)), ReleaseBegan(None)]).step(Join(lock(2))),
        [Place(lock(2), 'b')]
    );
}

#[test]
fn a_try_behind_a_queued_claim_is_busy_without_a_request() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(try_to(read(2)))]);
    assert_eq!(test.step(Queued('a', None)), [Wait(lock(1)), Busy(try_to(read(2)))]);
    assert_eq!(test.step(Join(try_to(lock(3)))), [Busy(try_to(lock(3)))]);
}

#[test]
fn any_queued_claim_shows_that_the_lock_is_held() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2)), Queued('b', None)]);
    assert_eq!(test.step(Join(try_to(lock(3)))), [Busy(try_to(lock(3)))]);
}

#[test]
fn a_grant_refuses_the_tries_that_it_excludes() {
    for (granted, tried, is_busy) in [
        (lock(1), read(2), true),
        (read(1), lock(2), true),
        (permit(1), permit(2), false),
        (permit(1), read(2), false),
    ] {
        let effects = TestLine::after(2, [Join(granted), Join(try_to(tried))]).step(Granted('a'));
        let expected = if is_busy { Busy(try_to(tried)) } else { Place(try_to(tried), 'b') };
        assert_eq!(effects, [Grant(granted, 'a'), expected]);
    }
}

#[test]
fn a_refusal_answers_the_tries_that_had_joined_before_its_claim_was_sent() {
    let [first, second, third, late] = [1, 2, 3, 4].map(|number| try_to(lock(number)));
    let mut test =
        TestLine::after(2, [ReleaseBegan(None), Join(first), Join(second), Join(third), ReleaseTried]);
    assert_eq!(test.step(Join(late)), []);
    assert_eq!(test.step(Refused('a')), [Withdraw('a'), Busy(second), Busy(third), Busy(first)]);
    assert_eq!(test.step(ReleaseTried), [Place(late, 'b')]);
}

#[test]
fn a_refusal_answers_only_the_tries_that_tolerate_no_more_holders() {
    let [refused, stricter, laxer] = [permit(1), lock(2), read(3)].map(try_to);
    let mut test =
        TestLine::after(2, [ReleaseBegan(None), Join(refused), Join(stricter), Join(laxer), ReleaseTried]);
    assert_eq!(test.step(Refused('a')), [Withdraw('a'), Busy(stricter), Busy(refused)]);
}

#[test]
fn closing_fails_every_call_and_withdraws_every_claim() {
    let mut test = TestLine::after(2, [Join(lock(1)), Join(lock(2)), Join(try_to(lock(3))), Join(lock(4))]);
    assert_eq!(
        test.step(Close),
        [Withdraw('a'), Fail(lock(1)), Withdraw('b'), Fail(lock(2)), Fail(try_to(lock(3))), Fail(lock(4))]
    );
}

#[test]
fn the_lock_counts_as_held_for_as_long_as_a_claim_is_queued() {
    let mut test = TestLine::after(2, [Join(lock(1))]);
    assert!(!test.line.was_held_since(at(0)));
    test.step(Queued('a', None));
    assert!(test.line.was_held_since(at(9)));
    test.now = at(5);
    test.step(GaveUp(1));
    assert!(test.line.was_held_since(at(5)));
    assert!(!test.line.was_held_since(at(6)));
}

#[test]
fn an_exclusive_grant_counts_as_a_held_lock_and_a_shared_one_does_not() {
    assert!(TestLine::after(2, [Join(lock(1)), Granted('a')]).line.was_held_since(at(0)));
    assert!(!TestLine::after(2, [Join(read(1)), Granted('a')]).line.was_held_since(at(0)));
}

#[test]
fn a_line_is_backed_up_with_more_calls_than_a_full_window() {
    let mut test = TestLine::after(1, (1..=WINDOW as u64).map(|number| Join(lock(number))));
    assert!(!test.line.was_backed_up_since(at(0)));
    test.now = at(5);
    test.step(Join(try_to(lock(100))));
    assert!(test.line.was_backed_up_since(at(5)));
    assert!(!test.line.was_backed_up_since(at(6)));
}
