//! A database that history has filled, and what `check` says of a cluster.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions};
use leasehold::ErrorKind;
use leasehold::backend::Severity;
use leasehold_testbed::{Topology, eventually};

use crate::scene::{LONG, PROMPTLY, SHORT, Scene, client, severity_of, until_renewed};

#[tokio::test]
async fn a_full_quota_names_compaction_keeps_holds_and_passes_with_the_repair() {
    let scene = Scene::new(Topology::etcd(1).args(["--quota-backend-bytes=400000"])).await;
    let ttl = 2 * SHORT;
    let locks = client(&(scene.table(ttl) + "retry_attempts = 0\nbreaker_threshold = 0\n")).await;
    let (first, second) = (locks.lock("first").await.unwrap(), locks.lock("second").await.unwrap());
    let waiter = scene.enqueue(&scene.client(ttl).await, "first").await;

    let churn = "/".repeat(512);
    let error = loop {
        match locks.lock(&churn).await {
            Ok(guard) => guard.release().await.unwrap(),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("compaction"), "{error}");
    assert_eq!(severity_of(&locks, "NOSPACE").await, Some(Severity::Error));

    until_renewed(&first, ttl).await;
    tokio::try_join!(first.release(), second.release()).unwrap();
    assert!(waiter.granted().await.is_held());

    let mut admin = scene.admin().await;
    admin.compact(scene.revision().await, Some(CompactionOptions::new().with_physical())).await.unwrap();
    admin.defragment().await.unwrap();
    let mut member = AlarmOptions::new();
    member.with_member(admin.status().await.unwrap().leader());
    admin.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.unwrap();
    let taken = eventually("the lock", PROMPTLY, || async { Ok(locks.try_lock(&churn).await?) }).await;
    assert!(taken.unwrap().is_held());
    assert_eq!(severity_of(&locks, "NOSPACE").await, None);
}

#[tokio::test]
async fn check_reports_the_version_missing_compaction_and_a_dead_endpoint() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let report = locks.check().await.stores.remove(0);
    assert!(report.error.is_none(), "{report:?}");
    assert_eq!(report.version, Some(scene.etcd.version().await.unwrap()));
    assert_eq!(scene.admin().await.leases().await.unwrap().leases(), []);

    assert_eq!(severity_of(&locks, "--auto-compaction-retention").await, Some(Severity::Unknown));
    locks.lock("job").await.unwrap().release().await.unwrap();
    scene.admin().await.compact(scene.revision().await, None).await.unwrap();
    assert_eq!(severity_of(&locks, "--auto-compaction-retention").await, None);

    let dead = scene.etcd.link().unwrap();
    dead.cut();
    let both = format!("endpoints = [{:?}, ", dead.address_of(0));
    let locks = client(&scene.table(LONG).replace("endpoints = [", &both)).await;
    assert_eq!(severity_of(&locks, &dead.address_of(0)).await, Some(Severity::Warning));
}
