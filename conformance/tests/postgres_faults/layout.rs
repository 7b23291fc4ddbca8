//! The tables: who makes them, who may use them, and what they keep.

use futures_util::future::{join_all, try_join_all};
use leasehold::sql::POSTGRES;
use leasehold::{ErrorKind, Locks, Severity};

use crate::scene::{LONG, NAMESPACE, SHORT, Scene, client, config, finding};

#[tokio::test]
async fn many_first_uses_at_once_need_no_retry() {
    let scene = Scene::new().await;
    scene.sql("ALTER ROLE ROLE_NAME SET default_transaction_isolation = 'serializable'").await;
    let table = scene.table(LONG) + "retry_attempts = 0\nrequest_timeout = '30s'";
    let clients = join_all((0..16).map(|_| client(&table))).await;
    let tries = try_join_all(clients.iter().map(|locks| locks.try_lock("a"))).await.unwrap();
    assert_eq!(tries.iter().flatten().count(), 1);
}

#[tokio::test]
async fn the_documented_rights_are_needed_and_suffice() {
    let scene = Scene::new().await;
    scene.sql("ALTER DATABASE ROLE_NAME OWNER TO root; REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    let locks = scene.client(LONG).await;
    let refusal = locks.lock("a").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Denied);
    assert!(refusal.to_string().contains("`leasehold sql postgres`"), "{refusal}");
    assert_eq!(finding(&locks, "`leasehold sql postgres`").await, Some(Severity::Error));
    assert!(locks.inspect("a").await.unwrap().is_empty());

    let grants = POSTGRES.lines().filter_map(|line| line.strip_prefix("--     GRANT"));
    let grants: String = grants.map(|rest| format!("GRANT{rest}\n")).collect();
    assert!(include_str!("../../../docs/stores/postgres.md").contains(&grants));
    let grants = grants.replace("TO app", "TO ROLE_NAME");
    scene.sql(&(POSTGRES.repeat(2) + &grants)).await;
    let guard = locks.lock("a").await.unwrap();
    let waiter = scene.enqueue(&scene.client(LONG).await, "a").await;
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    assert_eq!(locks.check().await.stores[0].error.as_ref().map(ToString::to_string), None);
    assert_eq!(finding(&locks, "lacks").await, None);

    for right in ["INSERT ON leasehold_claims", "UPDATE ON leasehold_claims", "UPDATE ON leasehold_sequence"]
    {
        scene.sql(&format!("{grants} REVOKE {right} FROM ROLE_NAME")).await;
        assert_eq!(finding(&locks, right).await, Some(Severity::Error));
    }
    scene.sql("REVOKE INSERT ON leasehold_claims FROM ROLE_NAME").await;
    let refusal = locks.lock("a").await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Denied && refusal.to_string().contains("leasehold_claims"),
        "{refusal}"
    );
}

#[tokio::test]
async fn layout_1_is_what_the_table_holds() {
    let scene = Scene::new().await;
    let locks = client(&scene.table(LONG).replace(NAMESPACE, "shop.prod")).await;
    let guard = locks.request("coupon/42").permits(3).label("till").acquire().await.unwrap();
    let row = "SELECT concat_ws(' ', namespace, encode(name, 'escape'), tolerates, granted, sequence,
                                convert_from(details, 'UTF8')::json ->> 'label',
                                round(date_part('epoch', expires - now()) / 60))
               FROM leasehold_claims JOIN leasehold_records USING (namespace)";
    let row: String = scene.admin().await.query_one(row, &[]).await.unwrap().get(0);
    assert_eq!(row, format!("shop%2Eprod coupon/42 3 t {} till 10", guard.token()));
}

#[tokio::test]
async fn any_name_and_label_work_in_a_database_that_is_not_utf8() {
    let scene = Scene::with_database("ENCODING LATIN1 TEMPLATE template0").await;
    let locks = client(&scene.table(LONG).replace(NAMESPACE, "'; DROP TABLE leasehold_claims; --")).await;
    let name = "'); DROP TABLE leasehold_claims; $$ \\ \0 🔒";
    let _guard = locks.request(name).label("🔒").acquire().await.unwrap();
    let listed = locks.list("');").next_page().await.unwrap().unwrap();
    assert_eq!((&*listed[0].name, listed[0].label.as_deref()), (name, Some("🔒")));
}

#[tokio::test]
async fn tokens_rise_after_the_layout_is_made_anew() {
    let scene = Scene::new().await;
    let locks = scene.client(LONG).await;
    locks.lock("a").await.unwrap().release().await.unwrap();
    let guard = locks.lock("a").await.unwrap();
    let before = guard.token();
    guard.release().await.unwrap();
    scene.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION ROLE_NAME").await;
    assert!(locks.lock("a").await.unwrap().token() > before);
}

#[tokio::test]
async fn a_scratch_namespace_is_apart_and_erased_wholly() {
    let scene = Scene::new().await;
    let locks = scene.client(LONG).await;
    let _held = locks.lock("a").await.unwrap();
    let scratch = config(&scene.table(LONG)).unwrap().scratch("default", "id-1", None).unwrap();
    let scratch = Locks::from_config(&scratch).await.unwrap();
    let guard = scratch.try_lock("a").await.unwrap().unwrap();
    assert_eq!(locks.list("").next_page().await.unwrap().unwrap().len(), 1);
    guard.release().await.unwrap();
    scratch.erase_namespace().await.unwrap();
    scene.until("SELECT array_agg(namespace) = '{shop}' FROM leasehold_records").await;
}

#[tokio::test]
async fn a_brief_client_sweeps_what_a_dead_one_left() {
    let scene = Scene::new().await;
    let (dead, link) = scene.linked(SHORT, "").await;
    let _left = dead.lock("never again").await.unwrap();
    link.cut();
    scene.until("SELECT bool_and(expires < now()) FROM leasehold_claims").await;
    let brief = scene.client(LONG).await;
    brief.lock("other").await.unwrap().release().await.unwrap();
    brief.close().await.unwrap();
    scene.until_claims_are(0).await;
}

#[tokio::test]
async fn a_long_migration_that_makes_the_layout_again_stops_no_lock() {
    let scene = Scene::new().await;
    let (locks, migration) = (scene.client(LONG).await, scene.admin().await);
    let guard = locks.lock("a").await.unwrap();
    migration.batch_execute(&format!("BEGIN; {}", leasehold::sql::POSTGRES)).await.unwrap();
    guard.release().await.unwrap();
}
