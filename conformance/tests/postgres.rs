//! The suite on every PostgreSQL topology.

mod deployed;

use deployed::{Deployed, Spare};
use leasehold_conformance::Suite;
use leasehold_testbed::Topology;

fn main() -> std::process::ExitCode {
    Suite::new()
        .topology("secured", Deployed::secured(Topology::postgres()))
        .topology("promoted", Deployed::new(Topology::postgres_standby(), Spare::Demoted))
        .topology("pgbouncer", Deployed::new(Topology::postgres_pooled(), Spare::None))
        .run()
}
