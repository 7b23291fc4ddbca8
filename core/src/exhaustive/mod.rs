//! Checks the shipped [`Life`](crate::claim::life::Life) and [`Line`](crate::line::Line) in every interleaving of a few
//! calls, under lost, late and repeated messages, cancellation and expiry. The store, the network and the driver
//! around them are models.

mod promises;
mod store;
mod world;

use stateright::{Checker, Model};
use world::{Budget, Flaw, Scenario};

/// A call: its client, its limit as stores keep it, and whether it waits.
const LOCK: [(u8, u32, bool); 2] = [(0, 1, true), (1, 1, true)];
const READ: [(u8, u32, bool); 2] = [(0, 0, true), (1, 0, true)];
const PERMIT: [(u8, u32, bool); 2] = [(0, 2, true), (1, 2, true)];
const TRY: (u8, u32, bool) = (0, 1, false);

const CALM: Budget = Budget { faults: 0, cancels: 0, ticks: 0, renewals: 0 };

/// Returns the promises that were broken, and the situations that never came about.
fn check(title: &str, scenario: Scenario) -> (Vec<&'static str>, Vec<&'static str>) {
    let checker = scenario.checker().spawn_dfs().join();
    println!("{title}: {} states", checker.unique_state_count());
    let (found, properties) = (checker.discoveries(), checker.model().properties());
    let of = |expectation, is_found| {
        let chosen = properties.iter().filter(|it| it.expectation == expectation);
        chosen.map(|it| it.name).filter(|name| found.contains_key(name) == is_found).collect::<Vec<_>>()
    };
    let broken = of(stateright::Expectation::Always, true);
    broken.iter().for_each(|name| println!("{name} is broken by {:?}", found[name].clone().into_actions()));
    (broken, of(stateright::Expectation::Sometimes, false))
}

/// `reached` are situations that must come about, so that the bounds are seen to be wide enough.
fn holds(title: &str, calls: &[(u8, u32, bool)], budget: Budget, reached: &[&str]) {
    let (broken, missed) = check(title, Scenario::new(calls, budget, None));
    assert_eq!(broken, [""; 0]);
    assert!(reached.iter().all(|situation| !missed.contains(situation)), "never came about: {missed:?}");
}

#[test]
fn locks_under_lost_late_and_repeated_messages() {
    holds("faults", &[LOCK[0], LOCK[0], LOCK[1]], Budget { faults: 1, ..CALM }, &["a hand-over"]);
    holds("two faults and a cancel", &LOCK, Budget { faults: 2, cancels: 1, ..CALM }, &[]);
}

#[test]
fn locks_under_cancellation() {
    let calls = [LOCK[0], LOCK[0], LOCK[0], LOCK[1]];
    holds("cancels", &calls, Budget { cancels: 1, ..CALM }, &["a hand-over", "an heir", "a swap"]);
}

#[test]
fn locks_under_expiry() {
    holds("expiry", &LOCK, Budget { ticks: 2, faults: 1, ..CALM }, &["a lost guard"]);
    holds("renewal", &LOCK, Budget { ticks: 2, renewals: 1, ..CALM }, &["a lost guard"]);
    holds("expiry in a line", &[LOCK[0]; 2], Budget { ticks: 2, ..CALM }, &["a hand-over", "a lost guard"]);
}

#[test]
fn readers_permits_and_tries() {
    let budget = Budget { cancels: 1, ..CALM };
    holds("readers", &[READ[0], READ[0], LOCK[0], LOCK[1]], budget, &["two holders"]);
    holds("permits", &[PERMIT[0], PERMIT[0], PERMIT[1]], budget, &["two holders"]);
    holds("tries", &[TRY, TRY, LOCK[0], READ[1]], budget, &["a busy try"]);
}

#[test]
fn planted_bugs_are_caught() {
    let calls = [LOCK[0], LOCK[0], LOCK[1]];
    for (flaw, calls, budget, promise) in [
        (Flaw::AnyOwnClaimIsAdjacent, &calls[..], CALM, "exclusion"),
        (Flaw::LeaseCountsFromTheReply, &LOCK, Budget { ticks: 2, ..CALM }, "loss comes first"),
        (Flaw::CancelledClaimsClear, &calls, Budget { cancels: 1, ..CALM }, "exclusion"),
        (Flaw::ReleaseDoesNotWait, &LOCK, Budget { cancels: 1, ..CALM }, "no residue"),
    ] {
        let (broken, _) = check(&format!("{flaw:?}"), Scenario::new(calls, budget, Some(flaw)));
        assert!(broken.contains(&promise), "{flaw:?} broke only {broken:?}");
    }
}
