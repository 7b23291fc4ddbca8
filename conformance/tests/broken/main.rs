//! The suite can fail: each broken backend is caught by the case meant for it, and for the right reason.
//!
//! The `outside_backend` example shows that the same backend passes without the flaw.

#[path = "../../examples/outside_backend/backend.rs"]
mod backend;
mod flawed;
#[path = "../../examples/outside_backend/table.rs"]
mod table;

use backend::TableBackend;
use flawed::{Flaw, Flawed};
use leasehold_conformance::{Plugin, Runner, Verdict, cases};
use libtest_mimic::{Arguments, Failed, Trial};
use table::Table;

/// Each flaw, the case that catches it, and a part of what that case says.
const CATCHES: [(Flaw, &str, &str); 18] = [
    (Flaw::NoRenewal, "renewal::a_lock_outlasts_its_ttl", "granted while another held it"),
    (
        Flaw::ReleaseWithoutOwnerCheck,
        "ownership::the_release_of_an_evicted_guard_spares_the_next_holder",
        "granted while another held it",
    ),
    (Flaw::RenewalRecreatesClaims, "renewal::a_renewal_never_puts_a_removed_claim_back", "came back"),
    (Flaw::TokenResets, "fencing::tokens_rise_after_the_lock_sat_idle", "was granted after token"),
    (
        Flaw::TokensIgnoreTheClock,
        "rising_tokens::a_new_clients_token_rises_after_a_loss_of_data",
        "was granted after token",
    ),
    (
        Flaw::HidesLostRecord,
        "memory::nothing_is_granted_until_the_longest_lease_has_ended",
        "still reported it held",
    ),
    (Flaw::GrantsToDeadWaiters, "recovery::a_dead_waiter_is_not_granted_the_lock", "a dead waiter's claim"),
    (Flaw::CancelLeavesClaim, "cancel_safety::a_cancelled_waiter_leaves_no_claim", "to have 1 claims"),
    (
        Flaw::KeepsLateClaims,
        "cancel_safety::an_acquire_that_arrives_after_its_clean_up_is_gone_within_the_ttl",
        "a late claim to go",
    ),
    (Flaw::NamesCollide, "names::similar_names_are_independent", "\"A/B\" is busy"),
    (Flaw::LastComeOrder, "order::clients_are_served_first_come", "waiter 3 was served when waiter 0"),
    (Flaw::OverstatedLease, "loss::a_silenced_holder_knows_first", "still reported it held"),
    (Flaw::RepeatMakesTwoClaims, "lost_replies::an_unanswered_waiter_has_one_place_in_the_queue", "claims"),
    (Flaw::IgnoresRecord, "record::a_running_client_of_a_lower_generation_is_refused", "succeeded"),
    (Flaw::OverwritesRecord, "record::an_outdated_copy_does_not_overwrite_the_record", "succeeded"),
    (Flaw::VersionsRestart, "record::a_copy_from_before_an_erasure_is_outdated", "succeeded"),
    (Flaw::IgnoresLimits, "exclusion::a_held_lock_is_busy_until_it_is_released", "granted while another"),
    (Flaw::Polls, "order::waiters_are_woken_within_a_second", "waiters were woken after"),
];

fn is_caught(flaw: Flaw, case: &str, complaint: &str) -> Result<(), Failed> {
    let case = cases().find(|known| known.to_string() == case).ok_or("there is no such case")?;
    let fixture = Plugin::with_stores_that_forget(
        Table::default,
        Table::names,
        Table::forget,
        move |table, settings, runtime| Ok(Flawed(flaw, TableBackend { table, ttl: settings.ttl, runtime })),
    );
    match Runner::new("broken", fixture).run(case) {
        Verdict::Failed(reason) if reason.contains(complaint) => Ok(()),
        verdict => Err(format!("expected a failure with {complaint:?}, but the case {verdict}").into()),
    }
}

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CATCHES.len());
    let trials = CATCHES.map(|(flaw, case, complaint)| {
        Trial::test(format!("{flaw:?}_is_caught_by::{case}"), move || is_caught(flaw, case, complaint))
    });
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}
