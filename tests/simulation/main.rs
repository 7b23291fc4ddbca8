//! Real clients on a paused clock, over a network that delays, loses and repeats requests.
//!
//! A seed decides everything, so a failure replays exactly. `scripts/simulate` runs more seeds, or shows one.

mod backend;
mod backlog;
mod calendar;
mod client;
mod judge;
mod limits;
mod neglect;
mod network;
mod other_library;
mod overload;
mod plan;
mod run;
#[cfg(feature = "schedule")]
mod service;
mod store;
mod task;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use backend::Flaw;
use judge::Promise;
use run::simulate;

const SEEDS: Range<u64> = 0..2000;

/// From `SIMULATION_SEEDS`, such as `0..1000000`.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return SEEDS };
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.filter(|seeds| !seeds.is_empty()).expect("SIMULATION_SEEDS is a range such as 0..1000")
}

#[test]
fn every_promise_holds() {
    let seeds = seeds();
    let count = seeds.end - seeds.start;
    let (left, totals, failures) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < 10);
    let work = || {
        while let Some(seed) = next() {
            let report = simulate(seed, None, count == 1);
            print!("{}", report.trace.unwrap_or_default());
            for (what, count) in report.counts {
                *totals.lock().unwrap().entry(what).or_insert(0) += count;
            }
            let failure = |(promise, how)| format!("scripts/simulate --seed {seed}: {promise:?}: {how}");
            failures.lock().unwrap().extend(report.broken.map(failure));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (totals, failures) = (totals.into_inner().unwrap(), failures.into_inner().unwrap());
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    println!("{count} seeds: {totals:?}");
    let outcomes = ["grants", "busy", "unavailable", "misconfigured", "cancellations", "paused calls"];
    let losses = ["expired", "removed", "max_hold", "closed"];
    let events =
        ["hand-overs", "cutovers", "abandoned moves", "neglected calls", "evictions", "losses of data"];
    for what in outcomes.into_iter().chain(losses).chain(events) {
        assert!(totals.get(what).copied().unwrap_or(0) >= count / 200, "too few are {what}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for (seed, flaw) in (0..60).zip([None, None, Some(Flaw::WakesEarly)].into_iter().cycle()) {
        // Another thread has other keys for its hash tables, and another state of tokio's own generator.
        let again = thread::spawn(move || simulate(seed, flaw, true)).join().unwrap();
        assert!(simulate(seed, flaw, true) == again, "seed {seed} took another course the second time");
    }
    assert_ne!(simulate(0, None, true), simulate(1, None, true));
}

#[test]
fn each_flaw_is_caught_and_its_failure_replays() {
    for (flaw, promise) in [
        (Flaw::LeaseFromReply, Promise::LossComesFirst),
        (Flaw::BlindRenewal, Promise::LossComesFirst),
        (Flaw::WakesEarly, Promise::Exclusion),
        (Flaw::SequenceRestarts, Promise::Fencing),
        (Flaw::LastComeOrder, Promise::Order),
        (Flaw::KeepsWaiters, Promise::NoResidue),
        (Flaw::FollowsFromAfar, Promise::Order),
        (Flaw::IgnoresRecord, Promise::Exclusion),
        (Flaw::OverlooksRestart, Promise::Fencing),
    ] {
        let caught = SEEDS.into_iter().find_map(|seed| {
            simulate(seed, Some(flaw), false).broken.filter(|broken| broken.0 == promise).zip(Some(seed))
        });
        let (broken, seed) = caught.unwrap_or_else(|| panic!("{flaw:?} never broke {promise:?}"));
        println!("{flaw:?} is caught by seed {seed}: {broken:?}");
        assert_eq!(simulate(seed, Some(flaw), true).broken, Some(broken));
    }
}
