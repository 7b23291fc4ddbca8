//! Chroots, logins and certificates.

use std::fs;
use std::net::Ipv4Addr;

use leasehold::backend::Severity;
use leasehold::backend::kit::tls::rustls::crypto::CryptoProvider;
use leasehold::{Error, ErrorKind};
use leasehold_testbed::{Credentials, Deployment, Tls, Topology, unique_namespace};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error as ZkError, Permission};

use crate::scene::*;

const PASSWORD: &str = Credentials::CLIENT.password;

/// The error that a client with this table gets for a lock.
async fn refusal(table: &str, kind: ErrorKind, cause: &str) -> Outcome<Error> {
    let locks = client(table).await?;
    let error = locks.try_lock("stock").await.err().ok_or("the client was let in")?;
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    let shown = format!("{error} {error:?} {locks:?} {:?}", locks.check().await);
    assert!(!shown.contains(PASSWORD) && !shown.contains("PRIVATE KEY"), "{shown}");
    Ok(error)
}

#[tokio::test]
async fn everything_lives_under_the_chroot_which_must_exist() -> Outcome {
    let (servers, chroot) = (shared_server().await?, unique_namespace());
    let table = bare_table(&[format!("{}/{chroot}/apps", servers.member(0).address())], "shop");
    refusal(&table, ErrorKind::Misconfigured, &format!("/{chroot}/apps does not exist")).await?;

    let admin = servers.member(0).zookeeper().await?;
    admin.mkdir(&format!("/{chroot}/apps"), &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
    let locks = client(&(table + "ttl = \"3s\"\n")).await?;
    let held = locks.lock("stock").await?;
    assert_eq!(admin.list_children(&format!("/{chroot}/apps/shop/locks/stock")).await?.len(), 1);
    stays_held(&held, TTL / 3).await?;
    held.release().await?;
    locks.erase_namespace().await?;
    assert_eq!(servers.keys(&chroot).await?, [format!("/{chroot}"), format!("/{chroot}/apps")]);
    Ok(())
}

#[tokio::test]
async fn a_login_shuts_out_other_passwords_and_anonymous_clients() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let locks = client(&(table.clone() + &login(PASSWORD))).await?;
    let held = locks.lock("stock").await?;

    refusal(&(table.clone() + &login(&format!("{PASSWORD}-wrong"))), ErrorKind::Denied, "password").await?;
    refusal(&table, ErrorKind::Denied, "password").await?;
    let anonymous = Client::connect(&servers.member(0).address()).await?;
    let nodes = servers.keys(&namespace).await?;
    assert_eq!(nodes.len(), 5);
    for node in &nodes[1..] {
        assert_eq!(anonymous.get_data(node).await.err(), Some(ZkError::NoAuth), "{node}");
        assert_eq!(anonymous.delete(node, None).await, Err(ZkError::NoAuth), "{node}");
    }
    assert!(client(&(table + &login(PASSWORD))).await?.try_lock("stock").await?.is_none());
    Ok(held.release().await?)
}

#[tokio::test]
async fn check_warns_of_a_namespace_that_is_open_despite_the_login() -> Outcome {
    let table = shared_server().await?.store_table(&unique_namespace(), LONG_TTL);
    client(&table).await?.lock("stock").await?.release().await?;
    let report = client(&(table + &login(PASSWORD))).await?.check().await.stores.remove(0);
    let warning = report.findings.iter().find(|finding| finding.message.contains("open to anonymous"));
    assert_eq!(warning.map(|finding| finding.severity), Some(Severity::Warning), "{report:?}");
    Ok(())
}

#[tokio::test]
async fn the_least_permissions_are_enough() -> Outcome {
    let (servers, chroot) = (shared_server().await?, unique_namespace());
    let address = servers.member(0).address();
    let table = bare_table(&[format!("{address}/{chroot}")], "shop") + &login(PASSWORD);
    let admin = servers.member(0).zookeeper().await?;
    admin.mkdir(&format!("/{chroot}"), &CreateMode::Persistent.with_acls(Acls::creator_all())).await?;
    refusal(&table, ErrorKind::Denied, "may not create").await?;

    let user = Client::connector().with_auth("digest", format!("app:{PASSWORD}").as_bytes());
    let user = user.connect(&address).await?;
    let rights = Permission::CREATE | Permission::DELETE | Permission::READ | Permission::WRITE;
    let acl = [Acl::new(rights, AuthId::authed())];
    let probe = format!("/{}", unique_namespace());
    user.create(&probe, &[], &CreateMode::Persistent.with_acls(Acls::new(&acl))).await?;
    let (acl, _) = admin.get_acl(&probe).await?;
    admin.create(&format!("/{chroot}/shop"), &[], &CreateMode::Persistent.with_acls(Acls::new(&acl))).await?;

    let locks = client(&table).await?;
    let held = locks.lock("stock").await?;
    let waiter = Waiter::queue(&locks, "stock").await?;
    held.release().await?;
    assert!(locks.evict_now("stock", waiter.granted().await?.token()).await?);
    let twice = bare_table(
        &[format!("{address}/{chroot}"), format!("localhost:{}/{chroot}", servers.member(0).port())],
        "shop",
    );
    let report = client(&(twice + &login(PASSWORD))).await?.check().await;
    assert!(report.stores[0].error.is_none(), "{report:?}");

    let scratch = scratch_client(&table).await?;
    scratch.lock("stock").await?.release().await?;
    scratch.erase_namespace().await?;

    let job = locks.request("job").once_per(LONG_TTL).acquire().await?;
    job.complete().await?;
    assert!(locks.request("job").once_per(LONG_TTL).try_acquire().await?.is_none());

    let locks_node = format!("/{chroot}/shop/locks");
    admin.set_acl(&locks_node, &Acls::anyone_read(), None).await?;
    let error = locks.lock("other").await.err().ok_or("a reader took a lock")?;
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert!(error.to_string().contains(&format!("may not create {locks_node}/other")), "{error}");
    assert_eq!(locks.check().await.stores.remove(0).error.map(|error| error.kind()), Some(ErrorKind::Denied));
    assert_eq!(locks.marks("").await?.len(), 1, "a login that may only read still lists");
    Ok(())
}

#[tokio::test]
async fn tls_errors_name_the_certificate_at_fault() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).tls(Tls::Mutual)).await?;
    let files = servers.certificates().ok_or("no certificates")?;
    let locks = client(&servers.store_table("shop", LONG_TTL)).await?;
    locks.lock("stock").await?.release().await?;
    assert_eq!(locks.check().await.stores[0].version, Some(servers.version().await?));

    let (link, unnamed) = (servers.link()?, Ipv4Addr::new(127, 0, 7, 1));
    link.listen_also_on(unnamed)?;
    let elsewhere = link.store_table("shop", LONG_TTL).replace("127.0.0.1", &unnamed.to_string());
    refusal(&elsewhere, ErrorKind::Misconfigured, "tls.server_name").await?;
    refusal(
        &format!("{elsewhere}tls.server_name = \"other.test\"\n"),
        ErrorKind::Misconfigured,
        "other.test",
    )
    .await?;
    let named = client(&(elsewhere + "tls.server_name = \"localhost\"\n")).await?;
    let held = named.lock("stock").await?;
    assert_eq!(held.ttl(), LONG_TTL);
    link.disconnect();
    named.inspect("stock").await?;
    held.release().await?;

    let plain = bare_table(&servers.endpoints(), "shop") + &login(PASSWORD) + "retry_attempts = 0\n";
    let identity = format!("tls.cert_file = {:?}\ntls.key_file = {:?}\n", files.cert_file, files.key_file);
    let wrong_ca = format!("{plain}{identity}tls.ca_file = {:?}\n", files.unrelated_ca_file);
    refusal(&wrong_ca, ErrorKind::Misconfigured, "tls.ca_file").await?;
    let trusting =
        format!("{}{identity}tls.ca_file = {:?}\n", bare_table(&servers.endpoints(), "own"), files.ca_file);
    client(&(trusting.clone() + &login(PASSWORD))).await?.lock("stock").await?.release().await?;
    refusal(&(trusting + &login("another")), ErrorKind::Denied, "password").await?;
    let no_identity = format!("{plain}tls.ca_file = {:?}\n", files.ca_file);
    refusal(&no_identity, ErrorKind::Denied, "tls.cert_file").await?;
    refusal(&plain, ErrorKind::Unavailable, "tls settings").await.map(drop)
}

#[tokio::test]
async fn tls_leaves_the_choice_of_a_provider_to_the_application() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).tls(Tls::Mutual)).await?;
    client(&servers.store_table("shop", LONG_TTL)).await?.lock("stock").await?.release().await?;
    assert!(CryptoProvider::get_default().is_none());
    Ok(())
}

#[tokio::test]
async fn a_password_is_rotated_under_a_holder_and_a_waiter() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).auth()).await?;
    let (server, file) = (servers.member(0), servers.member(0).folder().join("password"));
    let table = |auth| bare_table(&servers.endpoints(), auth) + &format!("auth = {auth:?}\nttl = \"60s\"\n");
    fs::write(&file, PASSWORD)?;
    let mut scenes = Vec::new();
    for auth in ["sasl", "digest"] {
        let table = table(auth) + &format!("username = \"app\"\npassword_file = {file:?}\n");
        let (a, b) = (client(&table).await?, client(&table).await?);
        scenes.push((a.lock("stock").await?, Waiter::queue(&b, "stock").await?, a, auth));
    }
    refusal(&(table("sasl") + &login("rotated")), ErrorKind::Denied, "refused the login").await?;
    refusal(&bare_table(&servers.endpoints(), "sasl"), ErrorKind::Denied, "may not read /sasl").await?;

    fs::write(&file, "rotated")?;
    reconfigure(server, "jaas.conf", PASSWORD, "rotated").await?;
    for (held, waiter, locks, auth) in scenes {
        locks.inspect("stock").await?;
        held.release().await?;
        waiter.granted().await?.release().await?;
        let _later = locks.lock("later").await?;
        let (acl, _) = server.zookeeper().await?.get_acl(&format!("/{auth}/locks/later")).await?;
        let ids: Vec<_> = acl.iter().map(|entry| entry.scheme()).collect();
        assert_eq!(ids, if auth == "sasl" { &["sasl"][..] } else { &["digest", "digest"] });
    }
    Ok(())
}

/// Sets what anyone may do in the container of `stock`.
async fn allow(servers: &Deployment, namespace: &str, permission: Permission) -> Outcome {
    let acl = [Acl::new(permission | Permission::READ | Permission::ADMIN, AuthId::anyone())];
    servers.member(0).zookeeper().await?.set_acl(&format!("/{namespace}/locks/stock"), &acl, None).await?;
    Ok(())
}

#[tokio::test]
async fn a_node_whose_release_was_refused_is_swept_by_a_client_that_is_never_idle() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, TTL)).await?;
    let held = locks.lock("stock").await?;
    allow(servers, &namespace, Permission::READ).await?;
    assert_eq!(held.release().await.unwrap_err().kind(), ErrorKind::Denied);
    allow(servers, &namespace, Permission::ALL).await?;
    until("the sweep", async || Ok(locks.inspect("stock").await?.is_empty())).await
}

#[tokio::test]
async fn a_holder_that_may_create_nothing_more_still_releases() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let first = client(&table).await?.lock("stock").await?;
    let second = Waiter::queue(&client(&table).await?, "stock").await?;
    let third = Waiter::queue(&client(&table).await?, "stock").await?;
    allow(servers, &namespace, Permission::DELETE).await?;
    first.release().await?;
    second.granted().await?.release().await?;
    Ok(third.granted().await?.release().await?)
}

#[tokio::test]
async fn a_wrong_password_stays_denied_after_the_first_heartbeats() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, TTL);
    let _held = client(&(table.clone() + &login(PASSWORD))).await?.lock("stock").await?;
    let wrong = client(&(table + &login("wrong") + "retry_attempts = 1")).await?;
    for _ in 0..4 {
        let error = wrong.lock("stock").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
        tokio::time::sleep(TTL / 4).await;
    }
    Ok(())
}
