//! SQL for PostgreSQL, as `leasehold sql` prints it. Run it once, as a migration, with any client.

/// Makes `leasehold_fence(name text, token bigint)` and its table, for the exclusive tokens of any store.
///
/// Called first in a transaction, the function raises [`NOT_HELD`] unless the token is at least the highest that it
/// has seen for the name. A later holder's call then waits until that transaction ends.
pub const FENCE: &str = include_str!("fence.sql");

/// Makes the tables and procedures of the `postgres` backend, and `leasehold_assert_held(name text, token bigint)`.
///
/// A client whose role may create tables runs this by itself at its first lock.
#[cfg(feature = "postgres")]
pub const POSTGRES: &str = leasehold_postgres::LAYOUT;

/// The SQLSTATE with which `leasehold_fence` and `leasehold_assert_held` refuse a holder that has lost its lock.
pub const NOT_HELD: &str = "LH001";
