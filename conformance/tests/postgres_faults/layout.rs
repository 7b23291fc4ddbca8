//! The tables: who makes them, who may use them, and what they keep.

use futures_util::future::{join_all, try_join_all};
use leasehold::sql::{NOT_HELD, POSTGRES};
use leasehold::{ErrorKind, Locks, Severity};

use crate::scene::{LONG, NAMESPACE, RELEASED_LAYOUT, SHORT, Scene, client, config, finding, sqlstate};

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
    scene
        .sql(
            "ALTER DATABASE ROLE_NAME OWNER TO root; REVOKE ALL ON SCHEMA public FROM PUBLIC;
               ALTER DEFAULT PRIVILEGES REVOKE ALL ON ROUTINES FROM PUBLIC",
        )
        .await;
    let locks = scene.client(LONG).await;
    let refusal = locks.lock("a").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Denied);
    assert!(refusal.to_string().contains("`leasehold sql postgres`"), "{refusal}");
    assert_eq!(finding(&locks, "`leasehold sql postgres`").await, Some(Severity::Error));
    assert!(locks.inspect("a").await.unwrap().is_empty());

    let grants: String = POSTGRES
        .lines()
        .filter_map(|line| line.strip_prefix("--     "))
        .take(8)
        .map(|line| format!("{line}\n"))
        .collect();
    assert!(include_str!("../../../docs/stores/postgres.md").contains(&grants));
    let grants = grants.replace("TO app", "TO ROLE_NAME").replace("shop", "ROLE_NAME");
    scene.sql(&format!("REVOKE ALL ON DATABASE ROLE_NAME FROM PUBLIC; {POSTGRES} {POSTGRES} {grants}")).await;
    let guard = locks.lock("a").await.unwrap();
    let waiter = scene.enqueue(&scene.client(LONG).await, "a").await;
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    assert_eq!(locks.check().await.stores[0].error.as_ref().map(ToString::to_string), None);
    assert_eq!(finding(&locks, "lacks").await, None);

    let pin = format!("SET ROLE {}; SELECT leasehold_assert_held('a', 1)", scene.role);
    assert_eq!(sqlstate(scene.admin().await.batch_execute(&pin).await), NOT_HELD);

    scene.sql("REVOKE EXECUTE ON ROUTINE leasehold_sweep FROM ROLE_NAME").await;
    assert_eq!(finding(&locks, "EXECUTE ON leasehold_sweep").await, Some(Severity::Error));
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
    let locks = scene.client(SHORT).await;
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

#[tokio::test]
async fn the_script_can_run_several_times_at_once() {
    let scene = Scene::new().await;
    let sessions = join_all((0..6).map(|_| scene.admin())).await;
    for script in [POSTGRES, leasehold::sql::FENCE] {
        try_join_all(sessions.iter().map(|session| session.batch_execute(script))).await.unwrap();
    }
}

const UP_TO_DATE: &str = "pg_proc WHERE proname = 'leasehold_step' AND prosrc LIKE '%procedures, version%'";

#[tokio::test]
async fn a_client_updates_released_procedures_under_a_released_clients_claim() {
    let scene = Scene::new().await;
    scene.sql(&format!("SET ROLE ROLE_NAME; {RELEASED_LAYOUT}")).await;
    let released = scene.admin().await;
    released.batch_execute("LISTEN leasehold_released").await.unwrap();
    released.batch_execute(r#"INSERT INTO leasehold_records VALUES ('released', 1, '')"#).await.unwrap();
    // The call of that release, for a claim whose id ends in this digit.
    let step = async |verb: &str, id: u8| {
        let call = format!(
            "CALL leasehold_step(1000, 'released', 'leasehold_released', true, 600000, '{{{verb}}}', '{{a}}',
                                '{{{id:032}}}', '{{1}}', '{{x}}', '{{1}}', NULL, NULL, NULL)"
        );
        let row = released.query_typed_one(&call, &[]).await.unwrap();
        (row.get::<_, Vec<i64>>("sequences")[0], row.get::<_, Vec<Option<i32>>>("delays")[0].is_none())
    };
    let (holder, _) = step("acquire", 1).await;
    let (waiter, _) = step("acquire", 2).await;

    let locks = scene.client(LONG).await;
    locks.list("").next_page().await.unwrap();
    assert_eq!(scene.count(UP_TO_DATE).await, 0, "a listing changes nothing");
    locks.lock("a").await.unwrap().release().await.unwrap();
    assert_eq!(scene.count(UP_TO_DATE).await, 1);

    assert_eq!(step("check", 2).await, (waiter, false));
    assert_eq!(step("release", 1).await.0, holder);
    assert_eq!(step("check", 2).await, (waiter, true));
}

#[tokio::test]
async fn a_client_that_may_not_update_the_procedures_uses_them_as_they_are() {
    let scene = Scene::new().await;
    let grants =
        "GRANT ALL ON leasehold_claims, leasehold_marks, leasehold_records, leasehold_sequence TO ROLE_NAME";
    scene.sql(&format!("{RELEASED_LAYOUT}; {grants}")).await;
    let locks = scene.client(LONG).await;
    let guard = locks.lock("a").await.unwrap();
    let waiter = scene.enqueue(&scene.client(LONG).await, "a").await;
    guard.release().await.unwrap();
    let guard = waiter.granted().await;
    assert_eq!(finding(&locks, "earlier release").await, Some(Severity::Warning));

    scene.sql(POSTGRES).await;
    assert_eq!(finding(&locks, "earlier release").await, None);
    guard.release().await.unwrap();
}
