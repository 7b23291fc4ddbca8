//! The one list of cases: a file for each promise and each tool.

use crate::Case;

/// Lists a file's cases, each with its needs in brackets.
macro_rules! list {
    ($promise:literal: $($name:ident $([$($need:ident),+])?),+ $(,)?) => {
        pub(super) const CASES: &[$crate::Case] = &[$($crate::Case {
            promise: $promise,
            name: stringify!($name),
            needs: &[$($($crate::Need::$need),+)?],
            body: |stage| Box::pin($name(stage)),
        }),+];
    };
}

mod cancel_safety;
mod close;
mod degrade;
mod election;
mod eviction;
mod exclusion;
mod fencing;
mod forgotten_connections;
mod hand_over;
mod honest_check;
mod honest_errors;
mod independence;
mod inspect;
mod limits;
mod loss;
mod lost_replies;
mod max_hold;
mod memory;
mod min_hold;
mod names;
mod once_per_period;
mod order;
mod overload;
mod ownership;
mod partitions;
mod read_write;
mod record;
mod recovery;
mod reentry;
mod renewal;
mod replicas;
mod residue;
mod rising_tokens;
mod routes;
mod schedule;
mod scoped_run;
mod semaphore;
mod several_locks;
mod singleton;
mod tool;

/// Every case. The slow ones come early, and the one that restarts the store last.
pub fn cases() -> impl Iterator<Item = &'static Case> + Send {
    let files = [
        renewal::CASES,
        recovery::CASES,
        forgotten_connections::CASES,
        loss::CASES,
        memory::CASES,
        eviction::CASES,
        limits::CASES,
        lost_replies::CASES,
        residue::CASES,
        once_per_period::CASES,
        schedule::CASES,
        partitions::CASES,
        singleton::CASES,
        cancel_safety::CASES,
        ownership::CASES,
        honest_errors::CASES,
        honest_check::CASES,
        close::CASES,
        degrade::CASES,
        order::CASES,
        overload::CASES,
        independence::CASES,
        hand_over::CASES,
        exclusion::CASES,
        read_write::CASES,
        semaphore::CASES,
        several_locks::CASES,
        election::CASES,
        reentry::CASES,
        scoped_run::CASES,
        max_hold::CASES,
        min_hold::CASES,
        inspect::CASES,
        names::CASES,
        record::CASES,
        routes::CASES,
        rising_tokens::CASES,
        fencing::CASES,
    ];
    files.into_iter().flatten()
}
