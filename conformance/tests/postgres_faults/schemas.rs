//! A database has one set of tables, whatever a client's role or `search_path`.

use futures_util::future::{join_all, try_join_all};
use leasehold::sql::POSTGRES;
use leasehold::{ErrorKind, Locks};

use crate::scene::{LONG, RELEASED_LAYOUT, Scene, client, refusal};

const SETS: &str = "pg_class WHERE relname = 'leasehold_claims'";

async fn is_free(locks: &Locks) -> bool {
    locks.try_lock("a").await.unwrap().is_some()
}

fn with_path(scene: &Scene, path: &str) -> String {
    scene.table(LONG) + &format!("options = '-c search_path={path}'\n")
}

#[tokio::test]
async fn a_role_with_a_schema_of_its_own_is_denied_and_then_shares_the_tables() {
    let scene = Scene::new().await;
    let worker = format!("{}_worker", scene.role);
    let table = scene.add_role(&worker).await;
    scene.sql(&format!("CREATE SCHEMA AUTHORIZATION ROLE_NAME; CREATE SCHEMA AUTHORIZATION {worker}")).await;
    let _guard = scene.client(LONG).await.lock("a").await.unwrap();

    let (kind, message) = refusal(&table).await;
    assert!(kind == ErrorKind::Denied && message.contains(&scene.role), "{message}");
    scene.sql(&format!("GRANT USAGE ON SCHEMA ROLE_NAME TO {worker}; GRANT ALL ON ALL TABLES IN SCHEMA ROLE_NAME TO {worker};
                        GRANT ALL ON ALL SEQUENCES IN SCHEMA ROLE_NAME TO {worker}")).await;
    assert!(!is_free(&client(&table).await).await);
    assert_eq!(scene.count(SETS).await, 1);
}

#[tokio::test]
async fn first_uses_at_once_with_different_paths_make_one_set() {
    let scene = Scene::new().await;
    let paths = ["a", "b", "c", "d", "public"];
    for path in &paths[..4] {
        scene.sql(&format!("CREATE SCHEMA {path} AUTHORIZATION ROLE_NAME")).await;
    }
    let tables = paths.map(|path| with_path(&scene, path) + "request_timeout = '30s'");
    let clients = join_all(tables.iter().map(|table| client(table))).await;
    let tries = try_join_all(clients.iter().map(|locks| locks.try_lock("a"))).await.unwrap();
    assert_eq!(tries.iter().flatten().count(), 1);
}

#[tokio::test]
async fn released_tables_are_found_off_the_path_and_the_script_makes_no_second_set() {
    let scene = Scene::new().await;
    scene
        .sql(&format!(
            r#"SET ROLE ROLE_NAME; CREATE SCHEMA "My Locks"; SET search_path = "My Locks"; {RELEASED_LAYOUT}"#
        ))
        .await;
    let _guard = client(&with_path(&scene, "nowhere")).await.lock("a").await.unwrap();
    scene.sql(&format!("CREATE SCHEMA AUTHORIZATION ROLE_NAME; SET ROLE ROLE_NAME; {POSTGRES}")).await;
    assert!(!is_free(&scene.client(LONG).await).await);
    assert_eq!(scene.count(SETS).await, 1);
}

#[tokio::test]
async fn a_running_client_follows_a_schema_that_is_renamed() {
    let scene = Scene::new().await;
    scene.sql("CREATE SCHEMA AUTHORIZATION ROLE_NAME").await;
    let locks = scene.client(LONG).await;
    let guard = locks.lock("a").await.unwrap();
    scene.sql("ALTER SCHEMA ROLE_NAME RENAME TO renamed").await;
    assert!(!is_free(&scene.client(LONG).await).await);
    guard.release().await.unwrap();
    assert_eq!(scene.count(SETS).await, 1);
}

#[tokio::test]
async fn two_sets_are_refused_until_one_is_named_or_dropped() {
    let scene = Scene::new().await;
    for schema in ["web", "worker"] {
        scene
            .sql(&format!(
                "SET ROLE ROLE_NAME; CREATE SCHEMA {schema}; SET search_path = {schema}; {RELEASED_LAYOUT}"
            ))
            .await;
    }
    let (kind, message) = refusal(&with_path(&scene, "web")).await;
    assert!(kind == ErrorKind::Misconfigured && message.contains(r#""web" and "worker""#), "{message}");
    assert!(!scene.psql(POSTGRES).status.success());

    let _guard = client(&(scene.table(LONG) + "lock_schema = 'worker'")).await.lock("a").await.unwrap();
    scene.sql("DROP SCHEMA web CASCADE").await;
    assert!(!is_free(&scene.client(LONG).await).await);
}

#[tokio::test]
async fn only_lock_schema_makes_a_further_set_and_that_disturbs_nobody() {
    let scene = Scene::new().await;
    let named = |schema: &str| scene.table(LONG) + &format!("lock_schema = '{schema}'");
    let _first = client(&named("first")).await.lock("a").await.unwrap();
    assert!(!is_free(&scene.client(LONG).await).await, "the first set is the database's");

    let _second = client(&named("second")).await.try_lock("a").await.unwrap().unwrap();
    assert!(!is_free(&client(&named(" second ")).await).await);
    assert!(!is_free(&scene.client(LONG).await).await);
    assert_eq!(refusal(&named("Second")).await.0, ErrorKind::Misconfigured);

    scene.sql(&format!("SET leasehold.lock_schema = 'third'; {POSTGRES}")).await;
    assert!(!is_free(&scene.client(LONG).await).await);
    assert_eq!(scene.count(SETS).await, 3);
}
