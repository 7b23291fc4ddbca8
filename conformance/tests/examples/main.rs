//! Runs the examples as a user does, on every backend, with only the config file changed.

mod payments;
mod service;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

use leasehold_testbed::{Deployment, Topology, block_on, unique_namespace};

const TTL: Duration = Duration::from_secs(3);

/// Has the same packages and features as the test command, so after that command it builds nothing.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that watch what cargo sets for a test would run again.
    for (variable, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(variable);
    }
    assert!(
        cargo
            .args(["build", "--quiet", "--workspace", "--all-features", "--examples"])
            .status()
            .unwrap()
            .success()
    );
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("../debug/examples")
});

fn printed(output: Output) -> String {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

fn run_all(store: &str, transfer_ends: &str) {
    let config = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.toml", unique_namespace()));
    std::fs::write(&config, format!("[stores.default]\n{store}")).unwrap();
    let endings = [
        ("coupon", "redeemed the coupon 1 time"),
        ("flash_sale", "bought 100 of 100"),
        ("transfer", transfer_ends),
        ("saga", "every order is whole or wholly undone"),
    ];
    std::thread::scope(|scope| {
        for (example, ending) in endings {
            let mut command = Command::new(BUILT.join(example));
            command.arg(&config);
            scope.spawn(move || {
                let text = printed(command.output().unwrap());
                assert!(text.contains(ending), "{example}: {text}");
            });
        }
    });
    std::fs::remove_file(config).unwrap();
}

fn run_all_on(topology: Topology, transfer_ends: &str) {
    let deployment = block_on(Deployment::start(topology)).unwrap();
    run_all(&deployment.store_table(&unique_namespace(), TTL), transfer_ends);
}

#[test]
fn coupon_needs_no_config() {
    assert!(printed(Command::new(BUILT.join("coupon")).output().unwrap()).contains("the coupon 1 time"));
}

#[test]
fn on_memory() {
    run_all("backend = 'memory'\nttl = '2s'", "requires a CP store");
}

#[test]
fn on_redis() {
    run_all_on(Topology::redis(), "requires a CP store");
}

#[test]
fn on_etcd() {
    run_all_on(Topology::etcd(1), "the balances are (970, 30)");
}

#[test]
fn on_postgres() {
    run_all_on(Topology::postgres(), "the balances are (970, 30)");
}

#[test]
fn on_zookeeper() {
    run_all_on(Topology::zookeeper(1), "the balances are (970, 30)");
}
