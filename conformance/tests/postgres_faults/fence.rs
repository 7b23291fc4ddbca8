//! `leasehold_fence`, and the manual's use of it.

use leasehold::Severity;
use leasehold::sql::{FENCE, NOT_HELD, POSTGRES};
use tokio_postgres::{Client, Error};

use crate::scene::{LONG, RELEASED_FENCE, Scene, finding, sqlstate};

async fn fenced() -> (Scene, Client, Client) {
    let scene = Scene::new().await;
    scene.sql(&FENCE.repeat(2)).await;
    let (first, second) = (scene.admin().await, scene.admin().await);
    (scene, first, second)
}

async fn fence(client: &Client, name: &str, token: i64) -> Result<u64, Error> {
    client.execute("SELECT public.leasehold_fence($1, $2)", &[&name, &token]).await
}

#[tokio::test]
async fn it_refuses_only_a_lower_token_of_the_same_name() {
    let (_scene, client, _) = fenced().await;
    client.batch_execute("SET search_path = ''").await.unwrap();
    for (name, token) in [("a", 5), ("a", 5), ("A", 1), ("a'); --", 1), ("b", i64::MAX)] {
        fence(&client, name, token).await.unwrap();
    }
    assert_eq!(sqlstate(fence(&client, "a", 4).await), NOT_HELD);
    fence(&client, "a", 6).await.unwrap();
    for arguments in ["NULL, 7", "'a', NULL", "'new', 0"] {
        let call = client.batch_execute(&format!("SELECT public.leasehold_fence({arguments})")).await;
        assert_eq!(sqlstate(call), "22023");
    }
}

#[tokio::test]
async fn a_later_holder_waits_for_an_open_transaction_and_then_shuts_it_out() {
    let (scene, earlier, later) = fenced().await;
    fence(&earlier, "a", 1).await.unwrap();
    earlier.batch_execute("BEGIN").await.unwrap();
    fence(&earlier, "a", 1).await.unwrap();
    let commit = async {
        scene.until_waiting(1, "Lock").await;
        earlier.batch_execute("COMMIT").await
    };
    tokio::try_join!(fence(&later, "a", 2), commit).unwrap();
    assert_eq!(sqlstate(fence(&earlier, "a", 1).await), NOT_HELD);
}

#[tokio::test]
async fn an_old_snapshot_does_not_hide_a_later_holder() {
    let (_scene, earlier, later) = fenced().await;
    earlier.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    fence(&later, "a", 2).await.unwrap();
    assert_eq!(sqlstate(fence(&earlier, "a", 1).await), "40001");
}

#[tokio::test]
async fn a_database_has_one_fence_whoever_installs_it_again() {
    let scene = Scene::new().await;
    scene.sql(&format!("SET ROLE ROLE_NAME; {RELEASED_FENCE}")).await;
    let client = scene.admin().await;
    fence(&client, "a", 100).await.unwrap();
    // The default search_path starts with the schema that has the caller's name.
    let role = &scene.role;
    client
        .batch_execute(&format!("CREATE SCHEMA AUTHORIZATION {role}; SET ROLE {role}; {FENCE}"))
        .await
        .unwrap();
    assert_eq!(sqlstate(client.batch_execute("SELECT leasehold_fence('a', 1)").await), NOT_HELD);
}

#[tokio::test]
async fn two_fences_are_refused_and_reported() {
    let (scene, client, _) = fenced().await;
    scene.sql(&format!("CREATE SCHEMA other; SET search_path = other; {RELEASED_FENCE}")).await;
    let refusal = client.batch_execute(FENCE).await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("other"), "{refusal:?}");
    assert_eq!(finding(&scene.client(LONG).await, "a fence in each").await, Some(Severity::Error));
}

#[tokio::test]
async fn psql_fails_if_a_script_does_and_a_migration_keeps_its_settings() {
    let scene = Scene::new().await;
    let settings = "SELECT current_setting('search_path'), current_setting('exit_on_error')";
    for script in [FENCE, POSTGRES] {
        let refused = scene.psql(&format!("SET ROLE pg_monitor; {script}"));
        assert!(
            !refused.status.success()
                && String::from_utf8_lossy(&refused.stderr).contains("permission denied")
        );
        let done = scene.psql(&format!("BEGIN; {script} {settings}; COMMIT;"));
        assert!(
            done.status.success()
                && String::from_utf8_lossy(&done.stdout).contains(r#""$user", public | off"#),
            "{done:?}"
        );
    }
}
