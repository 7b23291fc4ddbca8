//! The suite on every Redis topology.

mod deployed;

use deployed::{Deployed, Spare};
use leasehold_conformance::Suite;
use leasehold_testbed::Topology;

fn main() -> std::process::ExitCode {
    Suite::new()
        .topology("standalone", Deployed::new(Topology::redis(), Spare::None))
        .topology("sentinel", Deployed::new(Topology::redis_sentinel(1), Spare::Alive))
        .topology("cluster", Deployed::new(Topology::redis_cluster(0), Spare::None))
        .topology("min_replicas", Deployed::new(Topology::redis_replicated(1), Spare::None))
        .topology("redlock", Deployed::new(Topology::redlock(3), Spare::Alive))
        .topology("secured", Deployed::secured(Topology::redis()))
        .run()
}
