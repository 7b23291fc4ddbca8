use super::*;
use crate::history::Lock;

const SHARED: u32 = u32::MAX;

/// A history in the making. Each client has one guard, and times are in milliseconds.
#[derive(Default)]
struct Story(Vec<Entry>);

fn time(millis: u64) -> Time {
    Time::default() + Duration::from_millis(millis)
}

fn lock(name: &str, token: u64) -> Lock {
    Lock { name: name.into(), token }
}

impl Story {
    fn at(mut self, millis: u64, client: ClientId, event: Event) -> Self {
        self.0.push(Entry { at: time(millis), client, event });
        self
    }

    fn grant(self, millis: u64, client: ClientId, limit: u32, locks: Vec<Lock>) -> Self {
        self.at(millis, client, Event::Granted { guard: 0, job: 0, asked: time(0), limit, locks })
    }

    fn seen(self, millis: u64, client: ClientId) -> Self {
        self.at(millis, client, Event::Held { guard: 0, valid_for: Duration::from_millis(100) })
    }

    /// A hold of `a`, which is released.
    fn hold(self, client: ClientId, (from, until): (u64, u64), limit: u32, token: u64) -> Self {
        let held = self.grant(from, client, limit, vec![lock("a", token)]).seen(until, client);
        held.at(until, client, Event::Ended { guard: 0, loss: None })
    }

    fn write(self, millis: u64, value: u64, accepted: bool) -> Self {
        self.at(millis, 1, Event::Wrote { guard: millis, lock: lock("a", 1), value, accepted })
    }

    fn kinds(self) -> Vec<Kind> {
        let verdict = check(&History::new(self.0), &[ErrorKind::Unavailable]);
        verdict.violations.iter().map(|violation| violation.kind).collect()
    }
}

fn story() -> Story {
    Story::default()
}

#[test]
fn writers_in_turn_and_readers_together_pass() {
    let readers = story().hold(1, (0, 10), 1, 1).hold(2, (11, 20), SHARED, 3).hold(3, (12, 19), SHARED, 2);
    assert_eq!(readers.hold(4, (21, 30), 1, 4).kinds(), []);
}

#[test]
fn a_writer_overlaps_with_nobody() {
    for (first, second) in [(1, 1), (1, SHARED), (SHARED, 1), (1, 2), (2, 1)] {
        let overlap = story().hold(1, (0, 10), first, 1).hold(2, (9, 20), second, 2);
        assert_eq!(overlap.kinds(), [Kind::DoubleGrant], "limits {first} and {second}");
    }
}

#[test]
fn a_long_hold_is_remembered_past_shorter_ones() {
    let readers = story().hold(1, (0, 100), SHARED, 1).hold(2, (10, 20), SHARED, 2);
    assert_eq!(readers.hold(3, (50, 60), 1, 3).kinds(), [Kind::DoubleGrant]);
}

#[test]
fn permits_are_counted_at_one_instant() {
    let two = || story().hold(1, (0, 30), 2, 1).hold(2, (5, 10), 2, 2);
    assert_eq!(two().hold(3, (11, 20), 2, 3).kinds(), []);
    assert_eq!(two().hold(3, (9, 20), 2, 3).kinds(), [Kind::DoubleGrant]);
    assert_eq!(two().hold(3, (9, 20), 5, 3).kinds(), [Kind::DoubleGrant]);
}

#[test]
fn each_lock_of_a_multi_lock_counts_and_other_names_do_not() {
    let beside = |locks| story().grant(0, 1, 1, locks).seen(10, 1).hold(2, (5, 6), 1, 2).kinds();
    assert_eq!(beside(vec![lock("b", 9), lock("a", 1)]), [Kind::DoubleGrant]);
    assert_eq!(beside(vec![lock("b", 9), lock("c", 9)]), []);
}

#[test]
fn a_frozen_holder_overlaps_only_if_it_wakes_up_valid() {
    let frozen = || story().grant(0, 1, 1, vec![lock("a", 1)]).seen(1, 1).hold(2, (200, 210), 1, 2);
    assert_eq!(frozen().at(300, 1, Event::Ended { guard: 0, loss: Some("expired".into()) }).kinds(), []);
    assert_eq!(frozen().seen(300, 1).kinds(), [Kind::DoubleGrant]);
}

#[test]
fn a_guard_that_was_never_valid_has_no_place_in_the_order() {
    assert_eq!(story().hold(2, (0, 10), 1, 2).grant(5, 1, 1, vec![lock("a", 1)]).kinds(), []);
}

#[test]
fn a_killed_holder_keeps_its_lock_until_its_deadline() {
    let killed = || story().grant(0, 1, 1, vec![lock("a", 1)]).seen(10, 1).at(11, 1, Event::Killed);
    assert_eq!(killed().hold(2, (5, 6), 1, 2).kinds(), [Kind::DoubleGrant]);
    assert_eq!(killed().hold(2, (109, 120), 1, 2).kinds(), [Kind::EarlyTakeover]);
    assert_eq!(killed().hold(2, (110, 120), 1, 2).kinds(), []);
    assert_eq!(story().hold(1, (0, 10), 1, 1).at(11, 1, Event::Killed).hold(2, (12, 20), 1, 2).kinds(), []);
}

#[test]
fn a_token_may_neither_fall_nor_repeat_around_a_writer() {
    for (first, second) in [(1, 1), (1, SHARED), (SHARED, 1), (2, 1)] {
        for token in [4, 5] {
            let fall = story().hold(1, (0, 10), first, 5).hold(2, (11, 20), second, token);
            assert_eq!(fall.kinds(), [Kind::FallingToken], "limits {first} and {second}, token {token}");
        }
    }
}

#[test]
fn a_writer_must_outrank_the_highest_reader_and_not_only_the_last() {
    let readers = story().hold(1, (0, 10), SHARED, 9).hold(2, (1, 10), SHARED, 2);
    assert_eq!(readers.hold(3, (11, 20), 1, 5).kinds(), [Kind::FallingToken]);
}

#[test]
fn only_a_newcomer_to_a_store_that_was_just_emptied_is_counted_apart() {
    let emptied =
        || story().hold(1, (10, 500), 1, 5).at(20, 0, Event::Emptied { ttl: Duration::from_millis(100) });
    let verdict = check(&History::new(emptied().hold(2, (30, 40), 1, 6).0), &[]);
    assert_eq!((verdict.violations.len(), verdict.first_uses.len()), (0, 1));

    let knew_the_store =
        emptied().at(5, 2, Event::Granted { guard: 1, job: 0, asked: time(0), limit: 1, locks: vec![] });
    assert_eq!(knew_the_store.hold(2, (30, 40), 1, 6).kinds(), [Kind::DoubleGrant]);
    assert_eq!(emptied().hold(2, (15, 40), 1, 6).kinds(), [Kind::DoubleGrant]);
    assert_eq!(emptied().hold(2, (120, 130), 1, 6).kinds(), [Kind::DoubleGrant]);
    assert_eq!(emptied().hold(2, (30, 40), 1, 4).kinds(), [Kind::FallingToken]);
}

#[test]
fn an_accepted_write_builds_on_the_one_before() {
    let twice = || story().write(1, 1, true).write(2, 2, true);
    assert_eq!(twice().write(3, 2, false).write(4, 3, true).kinds(), []);
    assert_eq!(twice().write(3, 2, true).kinds(), [Kind::LostUpdate]);
}

#[test]
fn every_job_and_name_is_granted_soon_after_a_heal() {
    let healed =
        |name: &str| story().at(50, 0, Event::Healed { jobs: vec![(1, 0)], names: vec![name.into()] });
    let late = 50 + PROGRESS_LIMIT.as_millis() as u64;
    assert_eq!(healed("a").hold(1, (60, 70), 1, 1).kinds(), []);
    assert_eq!(healed("b").hold(1, (60, 70), 1, 1).kinds(), [Kind::Stall]);
    assert_eq!(healed("a").hold(2, (60, 70), 1, 1).kinds(), [Kind::Stall]);
    assert_eq!(healed("a").hold(1, (40, 70), 1, 1).kinds(), [Kind::Stall]);
    assert_eq!(healed("a").hold(1, (late, late), 1, 1).kinds(), [Kind::Stall]);
}

#[test]
fn residue_crashes_and_unexcused_errors_are_violations() {
    let failed = |kind: &str| Event::Failed {
        name: "a".into(),
        asked: time(0),
        kind: kind.into(),
        message: "no".into(),
    };
    assert_eq!(story().at(0, 1, failed("unavailable")).kinds(), []);
    assert_eq!(story().at(0, 1, failed("misconfigured")).kinds(), [Kind::ClientFailure]);
    assert_eq!(story().at(0, 1, Event::Crashed { how: "panicked".into() }).kinds(), [Kind::ClientFailure]);
    assert_eq!(story().at(0, 0, Event::Left { keys: vec!["a".into()] }).kinds(), [Kind::Residue]);
}

#[test]
fn the_evidence_shows_the_fault_and_the_guards_concerned() {
    let fault = Event::Struck { fault: "kill server".into(), victim: "member 0".into() };
    let story = story().hold(3, (0, 1), 1, 1).hold(1, (2, 10), 1, 2).seen(8, 1).seen(9, 1).at(3, 0, fault);
    let history = History::new(story.hold(2, (5, 6), 1, 3).0);
    let evidence = check(&history, &[]).violations[0].evidence(&history);
    let expected = "double grant: client 2 guard 0 on a (token 3) was valid together with client 1 guard 0 on a (token 2)
   0.002000  client 1 guard 0 granted to job 0, exclusive: a (token 2)
   0.003000  FAULT kill server: member 0
   0.005000  client 2 guard 0 granted to job 0, exclusive: a (token 3)
   0.006000  client 2 guard 0 is held, for 100.000ms more
   0.006000  client 2 guard 0 releases
   0.010000  client 1 guard 0 is held, for 100.000ms more
   0.010000  client 1 guard 0 releases";
    assert_eq!(evidence, expected);
}
