//! `leasehold_fence`, and the manual's use of it.

use leasehold::sql::{FENCE, NOT_HELD};
use tokio_postgres::{Client, Error};

use crate::scene::{Scene, sqlstate};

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
        scene.until("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()").await;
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
async fn the_manuals_transaction_applies_whole_or_not_at_all_and_a_frozen_one_ends() {
    let (scene, frozen, next) = fenced().await;
    let page = include_str!("../../../docs/money.md");
    let recipe = page.split_once("```sql\n").and_then(|(_, rest)| rest.split_once("```")).unwrap().0;
    let with = |key: &str, token: &str| {
        recipe.replace(":key", &format!("'{key}'")).replace(":ann_token", token).replace(":bob_token", token)
    };
    scene.sql("CREATE TABLE transfers (key text PRIMARY KEY); CREATE TABLE accounts (name text, balance bigint);
               INSERT INTO accounts VALUES ('ann', 1000), ('bob', 1000)").await;

    let whole = with("first", "1");
    let (debit, credit) = whole.split_at(whole.rfind("UPDATE").unwrap());
    frozen.batch_execute(debit).await.unwrap();
    next.batch_execute(&with("second", "2")).await.unwrap();
    frozen.batch_execute(credit).await.unwrap_err();
    for (key, token, refusal) in [("first", "1", NOT_HELD), ("second", "3", "23505")] {
        assert_eq!(sqlstate(next.batch_execute(&with(key, token)).await), refusal);
        next.batch_execute("COMMIT").await.unwrap();
    }
    let balances =
        next.query_one("SELECT array_agg(balance ORDER BY name) FROM accounts", &[]).await.unwrap();
    assert_eq!(balances.get::<_, Vec<i64>>(0), [970, 1030]);
}

#[tokio::test]
async fn it_keeps_to_its_own_table_whoever_calls_it() {
    let (scene, first, second) = fenced().await;
    fence(&first, "a", 10).await.unwrap();
    // The default search_path starts with the schema that has the caller's name.
    scene.sql(&format!("CREATE SCHEMA AUTHORIZATION ROLE_NAME; SET ROLE ROLE_NAME; {FENCE}")).await;
    second.batch_execute(&format!("SET ROLE {}", scene.role)).await.unwrap();
    scene.sql("GRANT ALL ON public.leasehold_fences TO ROLE_NAME").await;
    assert_eq!(sqlstate(fence(&second, "a", 5).await), NOT_HELD);
}
