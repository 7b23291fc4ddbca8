//! Chroots, logins and certificates.

use leasehold::backend::Severity;
use leasehold::{Error, ErrorKind};
use leasehold_testbed::{Credentials, Deployment, Tls, Topology, unique_namespace};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error as ZkError, Permission};

use crate::scene::*;

const PASSWORD: &str = Credentials::CLIENT.password;

fn login(password: &str) -> String {
    format!("username = \"app\"\npassword = {password:?}\n")
}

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
    assert!(locks.evict("stock", waiter.granted().await?.token()).await?);
    assert!(locks.check().await.stores[0].error.is_none());
    Ok(())
}

#[tokio::test]
async fn tls_errors_name_the_certificate_at_fault() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).tls(Tls::Mutual)).await?;
    let files = servers.certificates().ok_or("no certificates")?;
    let locks = client(&servers.store_table("shop", LONG_TTL)).await?;
    locks.lock("stock").await?.release().await?;
    assert_eq!(locks.check().await.stores[0].version, Some(servers.version().await?));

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
