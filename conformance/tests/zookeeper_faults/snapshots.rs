//! A server forgets an ACL with its last node. A snapshot that is under way then names an ACL that it does not hold.

use std::fs;
use std::path::PathBuf;

use leasehold_testbed::{Deployment, Member, Topology, unique_namespace};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Permission};

use crate::scene::*;

/// How many snapshots the server must start from.
const RESTARTS: usize = 4;

/// The member's snapshots, oldest first.
fn snapshots(member: &Member) -> Outcome<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(member.folder().join("version-2"))? {
        let entry = entry?;
        if let Some(zxid) = entry.file_name().to_string_lossy().strip_prefix("snapshot.") {
            found.push((u64::from_str_radix(zxid, 16)?, entry.path()));
        }
    }
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

/// Adds so many nodes that locks come and go while a snapshot is written.
async fn add_other_peoples_nodes(admin: &Client) -> Outcome {
    for batch in 0..20 {
        let mut writer = admin.new_multi_writer();
        for node in 0..1000 {
            let options = CreateMode::Persistent.with_acls(Acls::creator_all());
            writer.add_create(&format!("/other-{batch}-{node}"), &[], &options)?;
        }
        writer.commit().await?;
    }
    Ok(())
}

/// The ACL of the one node below `container`.
async fn acl_of_claim(admin: &Client, container: &str) -> Outcome<Vec<Acl>> {
    let claim = admin.list_children(container).await?.pop().ok_or("there is no claim")?;
    Ok(admin.get_acl(&format!("{container}/{claim}")).await?.0)
}

/// Fails unless a node of the namespace has the ACL once all claims and containers have gone.
async fn outlasts_the_claims(servers: &Deployment, namespace: &str, acl: &[Acl]) -> Outcome {
    until("the containers to go", async || Ok(servers.residue(namespace).await?.is_empty())).await?;
    let admin = servers.member(0).zookeeper().await?;
    for path in servers.keys(namespace).await? {
        if admin.get_acl(&path).await?.0 == acl {
            return Ok(());
        }
    }
    Err(format!("no lasting node has {acl:?}").into())
}

#[tokio::test]
async fn a_server_restarts_from_snapshots_taken_after_a_login_was_added() -> Outcome {
    let servers = Deployment::start(Topology::zookeeper(1).args(["snapCount=300"])).await?;
    let server = servers.member(0);
    let table = servers.store_table("shop", LONG_TTL);
    client(&table).await?.lock("stock").await?.release().await?;
    let locks = client(&(table + &login("added"))).await?;
    locks.lock("stock").await?.release().await?;
    add_other_peoples_nodes(&server.zookeeper().await?).await?;

    // The newest may be unfinished.
    let enough = snapshots(server)?.len() + RESTARTS + 1;
    while snapshots(server)?.len() < enough {
        locks.lock("stock").await?.release().await?;
    }
    locks.close().await?;
    for _ in 0..RESTARTS {
        server.kill();
        let mut known = snapshots(server)?;
        let newest = known.pop().ok_or("there is no snapshot")?;
        fs::remove_file(newest)?;
        server.restart().await?;
        server.kill();
        // A server that starts writes a snapshot of its own.
        for added in snapshots(server)?.iter().filter(|path| !known.contains(path)) {
            fs::remove_file(added)?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_acl_of_a_mark_or_of_a_throwaway_namespace_outlasts_it() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let admin = servers.member(0).zookeeper().await?;
    let table = servers.store_table(&namespace, LONG_TTL);
    client(&table).await?.lock("stock").await?.release().await?;

    let locks = client(&(table.clone() + &login("marks"))).await?;
    locks.request("job").once_per(LONG_TTL).acquire().await?.complete().await?;
    let (acl, _) = admin.get_acl(&format!("/{namespace}/locks/job%FFmark")).await?;
    locks.clear_mark("job").await?;
    outlasts_the_claims(servers, &namespace, &acl).await?;

    let scratch = scratch_client(&(table + &login("scratch"))).await?;
    let held = scratch.lock("stock").await?;
    let acl = acl_of_claim(&admin, &format!("/{namespace}/scratch-id-1/locks/stock")).await?;
    held.release().await?;
    scratch.erase_namespace().await?;
    outlasts_the_claims(servers, &namespace, &acl).await
}

#[tokio::test]
async fn the_acl_of_a_running_client_outlasts_its_claims_when_an_operator_changes_every_node() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let admin = servers.member(0).zookeeper().await?;
    let locks = client(&(servers.store_table(&namespace, LONG_TTL) + &login("first"))).await?;
    let held = locks.lock("stock").await?;
    let own = acl_of_claim(&admin, &format!("/{namespace}/locks/stock")).await?;
    held.release().await?;

    for user in ["second", "third"] {
        let added = Acl::new(Permission::ALL, AuthId::new("digest", &format!("{user}:hash")));
        for path in servers.keys(&namespace).await? {
            admin.set_acl(&path, &[own.clone(), vec![added.clone()]].concat(), None).await?;
        }
        for _ in 0..2 {
            locks.lock("stock").await?.release().await?;
        }
        outlasts_the_claims(servers, &namespace, &own).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_acl_of_a_lock_beside_curator_outlasts_it() -> Outcome {
    let (servers, folder) = (shared_server().await?, unique_namespace());
    let admin = servers.member(0).zookeeper().await?;
    let table = bare_table(&servers.endpoints(), "shop") + &login("first");
    let locks = beside_curator(&table, &format!("/{folder}/locks")).await?;
    locks.lock("job").await?.release().await?;
    let path = format!("/{folder}/locks/job");
    until("the container to go", async || Ok(admin.check_stat(&path).await?.is_none())).await?;
    let lasting = admin.list_children(&format!("/{folder}/locks")).await?.pop().ok_or("nothing lasts")?;
    assert_eq!(admin.get_acl(&format!("/{folder}/locks/{lasting}")).await?.0, *Acls::anyone_all());

    // A login with rights on the lock's path alone can make no lasting node.
    let closed = format!("/{}", unique_namespace());
    let acl = [Acl::new(Permission::CREATE | Permission::DELETE | Permission::READ, AuthId::anyone())];
    admin.create(&closed, &[], &CreateMode::Persistent.with_acls(Acls::creator_all())).await?;
    admin.create(&format!("{closed}/job"), &[], &CreateMode::Persistent.with_acls(Acls::new(&acl))).await?;
    let _held = beside_curator(&table, &closed).await?.lock("job").await?;
    assert_eq!(acl_of_claim(&admin, &format!("{closed}/job")).await?, acl);
    Ok(())
}
