//! `leasehold verify`: the conformance cases on the user's own stores.

use std::collections::BTreeMap;

use leasehold_conformance::{Case, Verdict, cases};

use crate::failure::{Failure, Result, status};
use crate::output::{self, cell, count};
use crate::signals::Signals;
use crate::stores::Stores;

type Verdicts = Vec<(&'static Case, Verdict)>;

pub async fn verify(configured: &Stores) -> Result<u8> {
    // Each store is tested alone, which would pass over a fault in the routes.
    configured.client()?;
    let mut signals = Signals::catch()?;
    let mut stores = Vec::new();
    let mut unusable = None;
    for store in configured.config.stores().filter(|store| !configured.config.is_foreign(store)) {
        let mut verdicts = Verdicts::new();
        let mut signal = None;
        let stop = async {
            signal = Some(signals.next_ending().await);
            output::say("stopping, once the running cases have cleaned up");
        };
        let extend = configured.extend.clone();
        let extend = move |builder| extend(builder);
        let ran =
            leasehold_conformance::verify_with(&configured.config, store, extend, stop, |case, verdict| {
                if matches!(verdict, Verdict::Passed | Verdict::Failed(_)) {
                    output::say(format_args!(
                        "[{}/{}] {store}: {case}: {verdict}",
                        verdicts.len() + 1,
                        cases().count()
                    ));
                }
                verdicts.push((case, verdict));
            });
        match (ran.await, signal) {
            (_, Some(signal)) => return Ok(status::of_signal(signal.as_raw())),
            (Ok(()), None) => stores.push((store, verdicts)),
            (Err(error), None) => {
                output::say(format_args!("store {store:?} is not tested"));
                unusable = unusable.max(Some(output::report(configured.explain(error.into()))));
            }
        }
    }
    if !stores.is_empty() {
        print_promises(&stores)?;
        stores.iter().try_for_each(|(store, verdicts)| print_exceptions(store, verdicts))?;
    }
    let verdicts = stores.iter().flat_map(|(_, verdicts)| verdicts);
    match verdicts.filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_))).count() {
        0 => Ok(unusable.unwrap_or(0)),
        failed => Err(Failure::new(status::NEGATIVE, format_args!("{} failed", count(failed, "case")))),
    }
}

fn print_promises(stores: &[(&str, Verdicts)]) -> Result<bool> {
    let mut promises: Vec<_> = cases().map(Case::promise).collect();
    promises.sort_unstable();
    promises.dedup();
    let headings = ["PROMISE".into()].into_iter().chain(stores.iter().map(|(store, _)| cell(store)));
    let rows = promises.into_iter().map(|promise| {
        let cells = stores.iter().map(|(_, verdicts)| tally(promise, verdicts));
        [promise.into()].into_iter().chain(cells).collect()
    });
    output::print_table([headings.collect::<Vec<String>>()].into_iter().chain(rows))
}

/// Such as `3 passed, 2 untested`.
fn tally(promise: &str, verdicts: &Verdicts) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for (_, verdict) in verdicts.iter().filter(|(case, _)| case.promise() == promise) {
        let ranked_word = match verdict {
            Verdict::Failed(_) => (0, "FAILED"),
            Verdict::Passed => (1, "passed"),
            Verdict::NotOffered(_) => (2, "not offered"),
            _ => (3, "untested"),
        };
        *counts.entry(ranked_word).or_default() += 1;
    }
    counts.iter().map(|((_, word), count)| format!("{count} {word}")).collect::<Vec<_>>().join(", ")
}

/// Counts the cases that did not run by their reason, and names those that failed.
fn print_exceptions(store: &str, verdicts: &Verdicts) -> Result<()> {
    let mut reasons = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for (case, verdict) in verdicts {
        match verdict {
            Verdict::Passed => {}
            Verdict::Failed(_) => failures.push(format!("{case} {verdict}")),
            _ => *reasons.entry(verdict.to_string()).or_default() += 1,
        }
    }
    let reasons = reasons.iter().map(|(reason, cases)| format!("{} {reason}", count(*cases, "case")));
    let lines: String = reasons.chain(failures).map(|line| format!("  {}\n", output::line(line))).collect();
    output::print(format!("\nstore {store:?}\n{lines}")).map(drop)
}
