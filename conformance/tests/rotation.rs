//! Certificates on disk and passwords from a callback, on every store.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use leasehold::{Config, Locks};
use leasehold_testbed::{Credentials, Deployment, Result, Tls, Topology, eventually};

const TTL: Duration = Duration::from_secs(20);

async fn each_login_uses_the_newest_certificate_and_asks_the_callback(topology: Topology) -> Result<()> {
    let servers = Deployment::start(topology.auth().tls(Tls::Mutual)).await?;
    let (link, files, folder) = (servers.link()?, servers.certificates().unwrap(), tempfile::tempdir()?);
    let mut table = link.store_table("shop", TTL).replace(Credentials::CLIENT.password, "outdated");
    let refused = [files.unrelated_ca_file.clone(), files.unrelated_ca_file.with_extension("key")];
    let mut rotations = Vec::new();
    for ((accepted, refused), name) in
        [&files.cert_file, &files.key_file].iter().zip(refused).zip(["cert", "key"])
    {
        let own = folder.path().join(name);
        fs::copy(refused, &own)?;
        table = table.replace(&format!("{accepted:?}"), &format!("{own:?}"));
        rotations.push((accepted.to_path_buf(), own));
    }
    let logins = Arc::new(AtomicUsize::new(0));
    let counted = logins.clone();
    let config = Config::from_toml(&format!("[stores.default]\n{table}breaker_threshold = 0"))?;
    let builder = Locks::builder(config).credentials("default", move |mut login| {
        counted.fetch_add(1, SeqCst);
        login.password = Some(Credentials::CLIENT.password.into());
        async { Ok(login) }
    });
    let locks = builder.build()?;
    locks.try_lock("job").await.expect_err("the first certificate is refused");

    rotations.iter().try_for_each(|(accepted, own)| fs::copy(accepted, own).map(drop))?;
    let held = eventually("a grant", TTL, || async { Ok(locks.try_lock("job").await?) }).await?;
    let waiter = tokio::spawn(locks.request("job").acquire());
    eventually("a waiter", TTL, || async { Ok((locks.inspect("job").await?.len() == 2).then_some(())) })
        .await?;
    let before = logins.load(SeqCst);
    link.cut();
    locks.inspect("job").await.expect_err("the link is cut");
    link.heal();
    eventually("a new login", TTL, || async { Ok(locks.inspect("job").await.ok()) }).await?;
    assert!(logins.load(SeqCst) > before);
    held.release().await?;
    Ok(waiter.await??.release().await?)
}

macro_rules! on {
    ($($name:ident: $topology:expr),+) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            each_login_uses_the_newest_certificate_and_asks_the_callback($topology).await
        }
    )+};
}

on!(
    redis: Topology::redis(),
    etcd: Topology::etcd(1),
    zookeeper: Topology::zookeeper(1),
    postgres: Topology::postgres()
);
