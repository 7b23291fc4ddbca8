//! `verify`.

use leasehold_testbed::block_on;
use rustix::process::Signal;

use crate::scene::{LONG, Scene, on_each_store, until};

fn assert_nothing_left(scene: &Scene, progress: &str) {
    assert!(progress.contains(": passed"), "{progress}");
    let mut left = block_on(scene.store.keys_from(&scene.namespace)).unwrap();
    left.extend(block_on(scene.store.keys(&scene.namespace)).unwrap());
    left.retain(|key| key.contains("verify"));
    assert_eq!(left, [""; 0]);
}

#[test]
fn it_tests_the_promises_beside_live_locks_and_leaves_nothing() {
    on_each_store(LONG, |scene| {
        let mut holder = scene.claim("coupon/42");
        let report = scene.command("leasehold").arg("verify").output().unwrap();
        let (table, progress) =
            (String::from_utf8_lossy(&report.stdout), String::from_utf8_lossy(&report.stderr));
        assert!(report.status.success(), "{table}{progress}");
        assert!(table.lines().any(|row| row.starts_with("exclusion") && row.contains("passed")), "{table}");
        assert!(table.contains("not testable: needs a link that can be broken"), "{table}");
        assert_nothing_left(scene, &progress);
        assert!(holder.is_running() && scene.claims().len() == 1);
    });
}

#[test]
fn it_cleans_up_when_it_is_interrupted() {
    on_each_store(LONG, |scene| {
        let verify = scene.start("leasehold verify");
        until("a first verdict", || verify.said().contains(": passed"));
        assert_nothing_left(scene, &verify.end(Signal::INT).expect(130).err);
    });
}
