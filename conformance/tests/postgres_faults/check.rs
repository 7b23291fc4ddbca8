//! What `check` says of one server, and of a pooler.

use leasehold::Severity;
use leasehold_testbed::Topology;

use crate::scene::{LONG, Scene, client, finding};

#[tokio::test]
async fn a_sound_server_passes_and_what_endangers_it_is_named() {
    let (scene, other) = tokio::join!(Scene::on(Topology::postgres().durable()), Scene::new());
    let locks = scene.client(LONG).await;
    locks.lock("a").await.unwrap().release().await.unwrap();
    let report = locks.check().await;
    assert_eq!(report.worst(), Some(Severity::Note), "{report:#?}");
    assert_eq!(finding(&other.client(LONG).await, "fsync").await, Some(Severity::Warning));

    let (one, two) = (scene.servers.member(0).address(), other.servers.member(0).address());
    let mixed = client(&scene.table(LONG).replace(&one, &format!("{one},{two}"))).await;
    let report = mixed.check().await;
    assert!(
        report.worst() == Some(Severity::Error) && format!("{report:?}").contains("not one deployment"),
        "{report:?}"
    );

    scene.sql("ALTER TABLE leasehold_claims SET UNLOGGED").await;
    assert_eq!(finding(&locks, "a crash empties leasehold_claims").await, Some(Severity::Warning));

    let reader = scene.admin().await;
    reader.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    scene.sql("DO $$ BEGIN FOR i IN 1..10000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$").await;
    assert_eq!(finding(&locks, "keeps a snapshot").await, Some(Severity::Warning));
}

#[tokio::test]
async fn a_pooler_is_known_to_swallow_notifications_and_can_be_passed_by() {
    let scene = Scene::on(Topology::postgres_pooled().auth()).await;
    assert_eq!(finding(&scene.client(LONG).await, "listen_endpoints").await, Some(Severity::Warning));
    let direct = format!("listen_endpoints = [{:?}]", scene.servers.member(0).address());
    assert_eq!(finding(&client(&(scene.table(LONG) + &direct)).await, "poll").await, None);

    let wrong = client(&scene.table(LONG).replace("store-secret", "wrong")).await;
    assert_eq!(wrong.lock("a").await.unwrap_err().kind(), leasehold::ErrorKind::Denied);
}

#[tokio::test]
async fn it_makes_no_tables_and_misses_no_index() {
    let scene = Scene::new().await;
    let locks = scene.client(LONG).await;
    assert_eq!(finding(&locks, "will be made").await, Some(Severity::Note));
    assert_eq!(scene.count("pg_class WHERE relname LIKE 'leasehold%'").await, 0);

    locks.lock("a").await.unwrap().release().await.unwrap();
    scene.sql("DROP INDEX leasehold_queues").await;
    assert_eq!(finding(&locks, "leasehold_queues").await, Some(Severity::Error));
    scene.sql(leasehold::sql::POSTGRES).await;
    assert_eq!(finding(&locks, "leasehold_queues").await, None);
}
