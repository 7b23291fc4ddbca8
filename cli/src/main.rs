//! The leasehold command: flock for a cluster.

fn main() -> std::process::ExitCode {
    leasehold_cli::main(|builder| builder)
}
