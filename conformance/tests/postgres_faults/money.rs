//! The code of docs/money.md, under each fault that has cost a recipe money.

#[path = "../../examples/payments/transfer.rs"]
mod recipe;

use std::time::Duration;

use leasehold::Locks;
use leasehold::sql::FENCE;
use leasehold_testbed::Topology;
use recipe::{Order, Outcome, transfer};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::scene::{LONG, NAMESPACE, PATIENCE, Scene, client};

const FIRST: Order = Order { key: "first", payer: "ann", payee: "bob", amount: 30 };
const SECOND: Order = Order { key: "second", payer: "ann", payee: "bob", amount: 1 };

async fn open_bank(scene: &Scene) -> Client {
    let tables = "CREATE TABLE accounts (name text PRIMARY KEY, balance bigint NOT NULL);
                  CREATE TABLE transfers (key text PRIMARY KEY, payer text, payee text, amount bigint);
                  INSERT INTO accounts VALUES ('ann', 100), ('bob', 100);";
    scene.sql(&format!("{tables} {FENCE}")).await;
    scene.admin().await
}

async fn balances(scene: &Scene) -> Vec<i64> {
    let query = "SELECT array_agg(balance ORDER BY name) FROM accounts";
    scene.admin().await.query_one(query, &[]).await.unwrap().get(0)
}

/// A client that the locks of `scene.client` do not stop, as if they had expired.
async fn successor(scene: &Scene) -> Locks {
    client(&scene.table(LONG).replace(NAMESPACE, "later")).await
}

/// Polls a transfer until it has made its debit, and not its credit.
async fn stop_after_debit(scene: &Scene, transfer: impl Future<Output = recipe::Result<Outcome>>) {
    let gate = scene.admin().await;
    gate.batch_execute("BEGIN; SELECT FROM accounts WHERE name = 'bob' FOR UPDATE").await.unwrap();
    tokio::select! {
        outcome = transfer => panic!("the transfer has ended: {outcome:?}"),
        () = scene.until_waiting(1, "transactionid") => {}
    }
    gate.batch_execute("COMMIT").await.unwrap();
}

#[test]
fn the_page_shows_the_examples_code() {
    let (_, code) = include_str!("../../examples/payments/transfer.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../docs/money.md").contains(&format!("\n{code}```\n")));
}

#[tokio::test]
async fn a_transfer_that_is_cancelled_leaves_nothing_for_its_connections_next_user() {
    let scene = Scene::new().await;
    let (locks, mut bank) = (scene.client(LONG).await, open_bank(&scene).await);
    stop_after_debit(&scene, transfer(&locks, &mut bank, &FIRST)).await;
    assert_eq!(transfer(&locks, &mut bank, &SECOND).await.unwrap(), Outcome::Applied);
    assert_eq!(balances(&scene).await, [99, 101]);
}

#[tokio::test]
async fn a_holder_that_freezes_between_statements_is_rolled_back() {
    let scene = Scene::new().await;
    let (locks, mut bank) = (scene.client(LONG).await, open_bank(&scene).await);
    let mut frozen = Box::pin(transfer(&locks, &mut bank, &FIRST));
    stop_after_debit(&scene, &mut frozen).await;
    let next = transfer(&successor(&scene).await, &mut scene.admin().await, &SECOND).await;
    assert_eq!(next.unwrap(), Outcome::Applied);
    frozen.await.unwrap_err();
    assert_eq!(balances(&scene).await, [99, 101]);
}

#[tokio::test]
async fn a_holder_that_freezes_inside_a_statement_makes_its_successor_fail_and_not_hang() {
    let scene = Scene::new().await;
    let (locks, mut bank) = (scene.client(LONG).await, open_bank(&scene).await);
    let frozen = scene.admin().await;
    let stuck =
        frozen.batch_execute("BEGIN; SELECT leasehold_fence('payments/account/ann', 1); SELECT pg_sleep(60)");
    let next = async {
        scene.until_waiting(1, "PgSleep").await;
        timeout(PATIENCE, transfer(&locks, &mut bank, &FIRST)).await.expect("the successor hangs")
    };
    let error = tokio::select! {
        ended = stuck => panic!("{ended:?}"),
        outcome = next => outcome.unwrap_err().downcast::<tokio_postgres::Error>().unwrap(),
    };
    assert_eq!(error.code(), Some(&SqlState::LOCK_NOT_AVAILABLE));
}

#[tokio::test]
async fn a_key_applies_once_and_names_one_payment() {
    let scene = Scene::new().await;
    let (locks, mut bank) = (scene.client(LONG).await, open_bank(&scene).await);
    assert_eq!(transfer(&locks, &mut bank, &FIRST).await.unwrap(), Outcome::Applied);
    assert_eq!(transfer(&locks, &mut bank, &FIRST).await.unwrap(), Outcome::AppliedBefore);
    for order in [
        Order { amount: 31, ..FIRST },
        Order { payer: "bob", payee: "ann", ..FIRST },
        Order { payee: "nobody", ..SECOND },
        Order { payee: "ann", ..SECOND },
        Order { amount: -5, ..SECOND },
        Order { amount: 71, ..SECOND },
    ] {
        assert!(matches!(transfer(&locks, &mut bank, &order).await.unwrap(), Outcome::Declined(_)));
    }
    assert_eq!(balances(&scene).await, [70, 130]);
}

#[tokio::test]
async fn a_retry_after_a_crash_in_commit_reports_success_only_once_the_standby_has_the_payment() {
    let (money, store) = tokio::join!(Scene::on(Topology::postgres_standby()), Scene::new());
    let (locks, mut bank) = (store.client(LONG).await, open_bank(&money).await);
    let (primary, standby) = (money.servers.member(0), money.servers.member(1));
    let lazy = "SET synchronous_commit = local";
    bank.batch_execute(lazy).await.unwrap();
    standby.kill();
    let crash = async {
        money.until_waiting(1, "SyncRep").await;
        primary.kill();
    };
    tokio::join!(transfer(&locks, &mut bank, &FIRST), crash).0.unwrap_err();
    primary.restart().await.unwrap();
    assert_eq!(balances(&money).await, [70, 130], "the primary alone has the payment");

    let mut bank = money.admin().await;
    bank.batch_execute(lazy).await.unwrap();
    let mut retry = Box::pin(transfer(&locks, &mut bank, &FIRST));
    tokio::select! {
        outcome = &mut retry => panic!("{outcome:?}, although no standby has the payment"),
        () = money.until_waiting(1, "SyncRep") => standby.spawn().unwrap(),
    }
    assert_eq!(timeout(Duration::from_secs(90), retry).await.unwrap().unwrap(), Outcome::AppliedBefore);
    primary.kill();
    money.servers.promote(1).await.unwrap();
    assert_eq!(balances(&money).await, [70, 130]);
}
