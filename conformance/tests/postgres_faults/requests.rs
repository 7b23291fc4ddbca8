//! Steps and renewals beside other transactions, and under settings that would break them.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold::{Guard, Locks, Loss};
use leasehold_testbed::Topology;
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, PATIENCE, SHORT, Scene, client};

#[tokio::test]
async fn clients_exclude_each_other_whatever_isolation_their_role_has() {
    let scene = Scene::new().await;
    scene.sql("ALTER ROLE ROLE_NAME SET default_transaction_isolation = 'repeatable read'").await;
    let (table, held) = (scene.table(LONG) + "retry_attempts = 0", Cell::new(false));
    let contend = async |locks: Locks| {
        for _ in 0..40 {
            let guard = locks.lock("a").await.unwrap();
            assert!(!held.replace(true), "two hold the lock");
            sleep(Duration::from_millis(1)).await;
            held.set(false);
            guard.release().await.unwrap();
        }
    };
    let clients = join_all((0..4).map(|_| client(&table))).await;
    timeout(PATIENCE, join_all(clients.into_iter().map(contend))).await.unwrap();
}

#[tokio::test]
async fn a_grant_survives_a_crash_though_the_server_commits_lazily() {
    let scene =
        Scene::on(Topology::postgres().args(["synchronous_commit=off", "wal_writer_delay=10s"])).await;
    let _guard = scene.client(LONG).await.lock("a").await.unwrap();
    scene.servers.member(0).restart().await.unwrap();
    assert!(scene.client(LONG).await.try_lock("a").await.unwrap().is_none());
}

#[tokio::test]
async fn calls_that_wait_together_share_a_commit() {
    let scene = Scene::new().await;
    let locks = scene.client(LONG).await;
    let _guards = try_join_all((0..200).map(|number| locks.lock(format!("name/{number}")))).await.unwrap();
    let commits = "SELECT count(DISTINCT xmin::text) FROM leasehold_claims";
    let commits: i64 = scene.admin().await.query_one(commits, &[]).await.unwrap().get(0);
    assert!(commits <= 50, "200 claims took {commits} commits");
}

#[tokio::test]
async fn a_row_that_another_transaction_keeps_locked_costs_only_that_lock() {
    let scene = Scene::new().await;
    let locks = scene.client(SHORT).await;
    let guards = try_join_all(["stuck", "b", "c"].map(|name| locks.lock(name))).await.unwrap();
    let operator = scene.admin().await;
    operator.batch_execute("BEGIN; DELETE FROM leasehold_claims WHERE name = 'stuck'").await.unwrap();
    assert_eq!(timeout(PATIENCE, guards[0].lost()).await, Ok(Loss::Expired));
    sleep(SHORT / 3).await;
    assert!(guards[1..].iter().all(Guard::is_held));
}

#[tokio::test]
async fn a_locked_row_fails_only_its_own_step_of_a_batch() {
    let scene = Scene::new().await;
    let locks = client(&(scene.table(LONG) + "retry_attempts = 0")).await;
    let guards = try_join_all((0..20).map(|number| locks.lock(format!("name/{number}")))).await.unwrap();
    let operator = scene.admin().await;
    operator
        .batch_execute("BEGIN; SELECT FROM leasehold_claims WHERE name = 'name/10' FOR UPDATE")
        .await
        .unwrap();
    let releases = join_all(guards.into_iter().map(Guard::release)).await;
    let failed: Vec<_> = (0..20).filter(|number| releases[*number].is_err()).collect();
    assert_eq!(failed, [10]);
}

#[tokio::test]
async fn a_warning_that_is_not_about_a_standby_fails_nothing() {
    let scene = Scene::new().await;
    let locks = client(&(scene.table(LONG) + "retry_attempts = 0")).await;
    locks.lock("a").await.unwrap().release().await.unwrap();
    scene.sql("CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql AS
                   $$ BEGIN RAISE WARNING 'database must be vacuumed within 11000000 transactions'; RETURN NULL; END $$;
               CREATE TRIGGER warn AFTER INSERT OR DELETE ON leasehold_claims EXECUTE FUNCTION warn()").await;
    locks.lock("a").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_late_acquire_does_not_hide_an_eviction() {
    let scene = Scene::new().await;
    let (locks, operator) = (scene.client(SHORT * 4).await, scene.client(LONG).await);
    let guard = locks.lock("a").await.unwrap();
    scene.sql("CREATE TABLE late AS TABLE leasehold_claims").await;
    assert!(operator.evict_now("a", guard.token()).await.unwrap());
    let _next = operator.lock("a").await.unwrap();
    // What a copy of the acquire leaves if it is applied now: the same id, at the back of the queue.
    scene.sql("UPDATE late SET sequence = leasehold_draw(), granted = false; INSERT INTO leasehold_claims TABLE late").await;
    assert_eq!(timeout(PATIENCE, guard.lost()).await, Ok(Loss::Removed));
}

#[tokio::test]
async fn a_record_is_not_written_while_a_claim_that_read_it_is_uncommitted() {
    let scene = Scene::new().await;
    let table = scene.table(LONG) + "request_timeout = '120s'\n";
    let (old, new) = (client(&table).await, client(&(table.clone() + "generation = 1")).await);
    old.lock("first").await.unwrap().release().await.unwrap();
    let (gate, waits) = (
        scene.admin().await,
        "FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()",
    );
    gate.batch_execute("SELECT pg_advisory_lock(hashtextextended('shop' || encode('a', 'hex'), 0))")
        .await
        .unwrap();
    let steer = async {
        scene.until(&format!("SELECT count(*) = 1 {waits}")).await;
        let open = async {
            scene.until(&format!("SELECT count(*) = 2 {waits}")).await;
            gate.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
        };
        tokio::join!(new.lock("b"), open).0
    };
    let (earlier, later) = tokio::try_join!(old.lock("a"), steer).unwrap();
    assert!(earlier.token() < later.token());
}
