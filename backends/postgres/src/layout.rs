//! What the database keeps, and how it comes to be there.

use std::time::Duration;

use leasehold_core::backend::{Settings, encode_name};

/// The SQL that makes the backend's tables and procedures, and `leasehold_assert_held`.
pub const LAYOUT: &str = include_str!("layout.sql");

/// Makes the layout, unless another client did while this one waited for its turn.
pub(crate) fn installation() -> String {
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
         DO $layout$ BEGIN
             PERFORM pg_advisory_xact_lock(1818583411, 1);
             IF NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'leasehold_step' AND pg_function_is_visible(oid))
                 OR to_regclass('leasehold_claims') IS NULL OR to_regclass('leasehold_marks') IS NULL
                 OR to_regclass('leasehold_records') IS NULL
             THEN {LAYOUT} END IF;
         END $layout$"
    )
}

/// The value of the `namespace` columns. An encoded name has no slash, so a scratch namespace is no other's.
pub(crate) fn namespace(settings: &Settings) -> String {
    let scratch = settings.scratch.iter().map(|id| format!("/{id}"));
    encode_name(&settings.namespace).into_owned() + &scratch.collect::<String>()
}

/// A time as the procedures take it, rounded up so that no lease is shorter than its TTL.
pub(crate) fn milliseconds(time: Duration) -> i32 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
}
