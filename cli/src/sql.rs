//! `leasehold sql`: the SQL that an operator runs in PostgreSQL.

use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub enum Script {
    /// leasehold_fence, which refuses the stale tokens of any store
    Fence,
    /// The tables of the postgres backend, and leasehold_assert_held
    #[cfg(feature = "full")]
    Postgres,
}

impl Script {
    pub fn text(self) -> &'static str {
        match self {
            Self::Fence => leasehold::sql::FENCE,
            #[cfg(feature = "full")]
            Self::Postgres => leasehold::sql::POSTGRES,
        }
    }
}
