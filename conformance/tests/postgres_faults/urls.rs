//! The URL that an application already has.

use std::os::unix::fs::PermissionsExt;

use leasehold::{ErrorKind, Locks};
use leasehold_testbed::{Credentials, Tls, Topology};

use crate::scene::Scene;

async fn cycle(url: &str) -> leasehold::Result<()> {
    Locks::connect(url).await?.lock("a").await?.release().await
}

#[tokio::test]
async fn harmless_parameters_are_taken_and_move_no_lock_and_others_are_refused() {
    let scene = Scene::new().await;
    scene.sql("CREATE SCHEMA prisma AUTHORIZATION ROLE_NAME").await;
    let url = format!("postgres://{0}@{1}/{0}", scene.role, scene.servers.member(0).address());
    for parameters in [
        "schema=prisma&pgbouncer=true&connection_limit=1&pool_timeout=20",
        "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=5000",
        "client_encoding=LATIN1&gssencmode=disable&ssl=false&fallback_application_name=shop",
        "currentSchema=prisma&ApplicationName=shop&prepareThreshold=0&targetServerType=primary",
    ] {
        cycle(&format!("{url}?{parameters}")).await.unwrap();
    }
    assert_eq!(
        scene.count("pg_tables WHERE tablename = 'leasehold_claims' AND schemaname = 'public'").await,
        1
    );

    for (parameter, words) in [
        ("gssencmode=require", "gssencmode"),
        ("sslcrl=revoked.pem", "sslcrl"),
        ("ssl=true", "TLS"),
        ("ssl=true&sslmode=disable", "ssl"),
        ("hostaddr=localhost", "hostaddr"),
    ] {
        let error = cycle(&format!("{url}?{parameter}")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Misconfigured && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn hostaddr_is_dialled_and_the_host_is_what_the_certificate_must_name() {
    let scene = Scene::on(Topology::postgres().auth().tls(Tls::Server)).await;
    let Credentials { username, password } = Credentials::CLIENT;
    let (port, ca) =
        (scene.servers.member(0).port(), scene.servers.certificates().unwrap().ca_file.display());
    let url = |host| {
        format!(
            "postgres://{username}:{password}@{host}:{port}/app?hostaddr=127.0.0.1&ssl=true&sslrootcert={ca}"
        )
    };
    cycle(&url("localhost")).await.unwrap();
    let error = cycle(&url("other.invalid")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Misconfigured && error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn a_socket_is_a_host() {
    let sockets = tempfile::tempdir().unwrap();
    std::fs::set_permissions(sockets.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let folder = sockets.path().display();
    let scene = Scene::on(Topology::postgres().args([format!("unix_socket_directories={folder}")])).await;
    let port = scene.servers.member(0).port();
    let locks = Locks::connect(&format!("postgres://app@/app?host={folder}&port={port}")).await.unwrap();
    let guard = locks.lock("a").await.unwrap();
    assert_eq!(scene.count("pg_stat_activity WHERE usename = 'app' AND client_addr IS NULL").await, 1);

    let other = Locks::connect(&format!("host={folder} port={port} user=app sslmode=require")).await.unwrap();
    let waiter = scene.enqueue(&other, "a").await;
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    assert_eq!(locks.check().await.stores[0].error.as_ref().map(ToString::to_string), None);
}
