//! The suite on every ZooKeeper topology.

mod deployed;

use leasehold_testbed::Topology;

fn main() -> std::process::ExitCode {
    deployed::quorum_suite(Topology::zookeeper).run()
}
