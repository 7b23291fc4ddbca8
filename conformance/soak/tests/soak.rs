//! A short soak of each store, and proof that real clients without a common lock are caught.

use std::time::Duration;

use leasehold_soak::client::{Job, Plan};
use leasehold_soak::{Fleet, Kind, check};
use tokio::process::Command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold-soak");

async fn soak(target: &str, seed: &str) -> Result<(), String> {
    let output =
        Command::new(PROGRAM).args([target, "--seed", seed, "--duration", "12s"]).output().await.unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    let sound = output.status.success() && text.contains("\nviolations    0\n");
    if sound && !text.contains("\nfaults        0\n") { Ok(()) } else { Err(target.into()) }
}

/// One test, so that they run side by side however few cores there are.
#[tokio::test]
async fn each_store_keeps_its_promises_under_random_faults() {
    let outcomes = tokio::join!(
        soak("etcd", "1"),
        soak("zookeeper", "1"),
        soak("redis", "1"),
        soak("postgres-standby", "1")
    );
    assert_eq!(outcomes, (Ok(()), Ok(()), Ok(()), Ok(())));
}

#[tokio::test]
async fn processes_that_each_lock_in_their_own_memory_are_caught() {
    let fleet = Fleet::new(PROGRAM);
    for seed in 0..2 {
        let jobs = vec![Job::Queue { name: "a".into(), longest: Duration::from_millis(50) }];
        let config = "stores.default.backend = 'memory'".into();
        fleet.start(&Plan { config, jobs, rest: Duration::ZERO, seed }).unwrap();
    }
    let caught = fleet.until("a double grant and a falling token", |entries| {
        let verdict = check(&leasehold_soak::History::new(entries.to_vec()), &[]);
        let found = |kind| verdict.violations.iter().any(|violation| violation.kind == kind);
        found(Kind::DoubleGrant) && found(Kind::FallingToken)
    });
    caught.await.unwrap();
}
