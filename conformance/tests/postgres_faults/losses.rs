//! A database that goes back in time grants no lock twice, and its tokens go on rising.

use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks};
use leasehold_testbed::{Link, Topology};
use tokio::time::timeout;

use crate::scene::{LONG, PATIENCE, Scene, client, refusal};

/// Longer than a restore takes, so that a holder's guard outlasts one.
const TTL: Duration = Duration::from_secs(8);

/// A holder that is cut off, so that it cannot tell anyone that its claim is gone.
struct CutOff {
    guard: Guard,
    _link: Link,
}

impl CutOff {
    async fn hold(scene: &Scene) -> Self {
        let (locks, link) = scene.linked(TTL, "").await;
        let guard = locks.lock("a").await.unwrap();
        link.cut();
        Self { guard, _link: link }
    }

    async fn gives_way_safely_to(self, rival: &Locks) {
        let next = rival.request("a").wait(PATIENCE * 2).acquire().await.unwrap();
        assert!(!self.guard.is_held(), "two hold the lock");
        assert!(next.token() > self.guard.token());
    }
}

/// A client that has taken a lock, and so knows the namespace.
async fn running(scene: &Scene, more: &str) -> Locks {
    let locks = client(&(scene.table(TTL) + "retry_attempts = 100\n" + more)).await;
    locks.lock("first").await.unwrap().release().await.unwrap();
    locks
}

fn run(scene: &Scene, program: &str, arguments: &[&str]) {
    let member = scene.servers.member(0);
    let mut command = member.postgres_program(program);
    let output =
        command.args(["-d", &scene.role]).args(arguments).current_dir(member.folder()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn a_server_is_made_anew() {
    let scene = Scene::on(Topology::postgres()).await;
    let rival = running(&scene, "").await;
    let holder = CutOff::hold(&scene).await;
    scene.servers.member(0).restart_empty().await.unwrap();
    holder.gives_way_safely_to(&rival).await;
}

#[tokio::test]
async fn a_dump_is_restored_under_connections_that_stay_open() {
    for is_newcomer in [false, true] {
        let scene = Scene::on(Topology::postgres()).await;
        let rival = running(&scene, "").await;
        run(&scene, "pg_dump", &["-Fc", "-f", "dump"]);
        let holder = CutOff::hold(&scene).await;
        run(&scene, "pg_restore", &["--clean", "dump"]);
        let rival = if is_newcomer {
            rival.close().await.unwrap();
            scene.client(TTL).await
        } else {
            rival
        };
        holder.gives_way_safely_to(&rival).await;
    }
}

#[tokio::test]
async fn no_tables_are_made_in_the_way_of_pg_restore() {
    let scene = Scene::new().await;
    let restore = scene.admin().await;
    restore.batch_execute("SET application_name = 'pg_restore'").await.unwrap();
    let (kind, message) = refusal(&(scene.table(LONG) + "retry_attempts = 0")).await;
    assert!(kind == ErrorKind::Unavailable && message.contains("pg_restore"), "{message}");
}

#[tokio::test]
async fn a_standby_that_lagged_is_promoted() {
    let scene = Scene::on(Topology::postgres_standby().args(["synchronous_standby_names="])).await;
    let rival = running(&scene, "").await;
    scene.until("SELECT count(*) = 1 FROM pg_stat_replication WHERE flush_lsn = pg_current_wal_lsn()").await;
    rival.close().await.unwrap();
    scene.servers.member(1).kill();
    let holder = CutOff::hold(&scene).await;
    scene.servers.member(0).kill();
    scene.servers.member(1).restart().await.unwrap();
    scene.servers.promote(1).await.unwrap();
    holder.gives_way_safely_to(&scene.client(TTL).await).await;
}

#[tokio::test]
async fn a_server_is_recovered_to_a_point_in_time() {
    let scene = Scene::on(Topology::postgres()).await;
    running(&scene, "").await.close().await.unwrap();
    scene.servers.member(0).back_up_postgres().await.unwrap();
    let holder = CutOff::hold(&scene).await;
    scene.servers.member(0).restore_postgres(true).await.unwrap();
    holder.gives_way_safely_to(&scene.client(TTL).await).await;
}

#[tokio::test]
async fn a_snapshot_is_restored_behind_a_pooler() {
    let scene = Scene::on(Topology::postgres_pooled()).await;
    let rival = running(&scene, "").await;
    scene.servers.member(0).back_up_postgres().await.unwrap();
    let holder = CutOff::hold(&scene).await;
    for _ in 0..10 {
        rival.lock("other").await.unwrap().release().await.unwrap();
    }
    scene.servers.member(0).restore_postgres(false).await.unwrap();
    holder.gives_way_safely_to(&rival).await;
}

#[tokio::test]
async fn neither_a_crash_nor_a_synchronous_failover_is_a_loss() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    let locks = client(&(scene.table(LONG) + "retry_attempts = 100")).await;
    let cycle =
        async || timeout(PATIENCE, locks.lock("a")).await.expect("a pause").unwrap().release().await.unwrap();
    cycle().await;
    scene.servers.member(0).restart().await.unwrap();
    cycle().await;
    scene.servers.member(0).kill();
    scene.servers.promote(1).await.unwrap();
    scene.servers.demote(0).await.unwrap();
    cycle().await;
}

#[tokio::test]
async fn clients_that_may_read_less_of_the_server_agree_with_the_others() {
    let scene = Scene::new().await;
    let _held = scene.client(LONG).await.lock("held").await.unwrap();
    for function in ["pg_control_system", "pg_current_wal_lsn"] {
        scene.sql(&format!("REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")).await;
        assert!(scene.client(LONG).await.try_lock(function).await.unwrap().is_some());
    }
}

#[tokio::test]
async fn endpoints_of_two_systems_are_refused() {
    let (one, two) = tokio::join!(Scene::on(Topology::postgres()), Scene::on(Topology::postgres()));
    let (first, second) = (one.servers.member(0).address(), two.servers.member(0).address());
    let (kind, message) = refusal(&one.table(LONG).replace(&first, &format!("{first},{second}"))).await;
    assert!(kind == ErrorKind::Misconfigured && message.contains("not one deployment"), "{message}");
}
