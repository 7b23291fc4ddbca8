//! The suite on every etcd topology.

mod deployed;

use leasehold_testbed::Topology;

fn main() -> std::process::ExitCode {
    deployed::quorum_suite(Topology::etcd).run()
}
