//! TLS as libpq has it: tried first, and with the certificates that databases really have.

use std::path::Path;
use std::process::Command;

use leasehold::ErrorKind;
use leasehold_testbed::{Tls, Topology};

use crate::scene::{LONG, Scene, client, refusal};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

fn openssl(folder: &Path, arguments: &str) {
    let output =
        Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Has the server read its files again, and waits until it has.
async fn reload(scene: &Scene) {
    let admin = scene.admin().await;
    let before: String = admin.query_one("SELECT pg_conf_load_time()::text", &[]).await.unwrap().get(0);
    admin.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    scene.until(&format!("SELECT pg_conf_load_time() > '{before}'")).await;
}

async fn is_encrypted(scene: &Scene, table: &str) -> bool {
    let name = leasehold_testbed::unique_namespace();
    let locks = client(&format!("{table}\napplication_name = '{name}'")).await;
    let _guard = locks.lock(&name).await.unwrap();
    scene
        .count(&format!(
            "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE ssl AND application_name = '{name}'"
        ))
        .await
        > 0
}

#[tokio::test]
async fn tls_is_tried_first_and_left_out_only_if_the_server_refuses_it() {
    let scene = Scene::on(Topology::postgres().auth().tls(Tls::Server)).await;
    let bare = scene.table(LONG).replace("tls.", "# ");
    let rules = scene.servers.member(0).folder().join("hba.conf");
    let admit = |kind| {
        std::fs::write(
            &rules,
            format!("host all root 127.0.0.1/32 trust\n{kind} all all 127.0.0.1/32 scram-sha-256\n"),
        )
    };

    admit("host").unwrap();
    reload(&scene).await;
    for mode in ["", "sslmode = 'prefer'", "sslmode = 'no-verify'", "channel_binding = 'require'"] {
        assert!(is_encrypted(&scene, &(bare.clone() + mode)).await, "{mode}");
    }
    assert!(!is_encrypted(&scene, &(bare.clone() + "sslmode = 'disable'")).await);

    admit("hostnossl").unwrap();
    reload(&scene).await;
    assert!(!is_encrypted(&scene, &bare).await);
    assert_eq!(refusal(&(bare + "sslmode = 'no-verify'")).await.0, ErrorKind::Denied);
}

#[tokio::test]
async fn a_certificate_that_libpq_takes_is_taken_and_no_other() {
    let scene = Scene::on(Topology::postgres().tls(Tls::Server)).await;
    let folder = scene.servers.certificates().unwrap().ca_file.parent().unwrap();
    let by_ca = "-days 2 -CA ca.pem -CAkey ca.key";
    for (name, subject) in [("own", "/CN=127.0.0.1"), ("elsewhere", "/CN=elsewhere")] {
        openssl(folder, &format!("req -x509 {NEW_KEY} -subj {subject} -keyout {name}.key -out {name}.pem"));
    }
    openssl(folder, &format!("req -new {NEW_KEY} -subj /CN=127.0.0.1 -keyout bare.key -out bare.csr"));
    openssl(folder, &format!("x509 -req -in bare.csr {by_ca} -out bare.pem"));
    openssl(
        folder,
        &format!(
            "req -x509 {NEW_KEY} {by_ca} -subj /CN=project:instance -addext basicConstraints=CA:FALSE
                              -keyout nameless.key -out nameless.pem"
        ),
    );

    // The server's certificate, the client's `tls.ca_file`, and the modes that accept it.
    let modes = ["require", "verify-ca", "verify-full"];
    for (served, trusted, accepted) in [
        ("own", "own", [true, true, true]),
        ("own", "ca", [false; 3]),
        ("elsewhere", "elsewhere", [true, true, false]),
        ("elsewhere", "own", [false; 3]),
        ("bare", "ca", [true; 3]),
        ("bare", "bare", [true; 3]),
        ("bare", "unrelated-ca", [false; 3]),
        ("nameless", "ca", [false, true, false]),
        ("nameless", "unrelated-ca", [false; 3]),
    ] {
        let read = |extension| std::fs::read(folder.join(format!("{served}.{extension}"))).unwrap();
        std::fs::write(folder.join("server.pem"), read("pem")).unwrap();
        std::fs::write(scene.servers.member(0).folder().join("server.key"), read("key")).unwrap();
        let version = if trusted == served { "TLSv1.2" } else { "" };
        scene.sql(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'")).await;
        reload(&scene).await;
        for (mode, accepted) in modes.into_iter().zip(accepted) {
            println!("{served} under {trusted} with {mode}");
            let table = scene.table(LONG).replace("/ca.pem", &format!("/{trusted}.pem"))
                + &format!("sslmode = '{mode}'");
            if accepted {
                assert!(is_encrypted(&scene, &table).await);
            } else {
                assert_eq!(refusal(&table).await.0, ErrorKind::Misconfigured);
            }
        }
    }
}

#[tokio::test]
async fn a_bad_block_among_good_ones_is_refused() {
    let scene = Scene::on(Topology::postgres().tls(Tls::Server)).await;
    let file = &scene.servers.certificates().unwrap().ca_file;
    let bad = "-----BEGIN CERTIFICATE-----\n!!!\n-----END CERTIFICATE-----\n";
    std::fs::write(file.with_file_name("bad.pem"), std::fs::read_to_string(file).unwrap() + bad).unwrap();
    let (kind, message) = refusal(&scene.table(LONG).replace("/ca.pem", "/bad.pem")).await;
    assert!(kind == ErrorKind::Misconfigured && message.contains("tls.ca_file"), "{message}");
}
