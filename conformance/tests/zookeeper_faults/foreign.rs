//! Nodes in the namespace that are not its own, and throwaway namespaces.

use leasehold::backend::Severity;
use leasehold_testbed::unique_namespace;
use zookeeper_client::{Acls, CreateMode};

use crate::scene::*;

#[tokio::test]
async fn foreign_nodes_are_named_and_neither_hide_nor_block_a_lock() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let _held = locks.lock_all(["a.b", "z"]).await?;
    let admin = servers.member(0).zookeeper().await?;
    let foreign =
        ["notes", "locks/a.b", "locks/stock/notes", "locks/private"].map(|it| format!("/{namespace}/{it}"));
    for path in &foreign {
        let acl = if path.ends_with("private") { Acls::creator_all() } else { Acls::anyone_all() };
        admin.mkdir(path, &CreateMode::Persistent.with_acls(acl)).await?;
    }

    assert_eq!(listed(&locks).await?, ["a.b", "z"]);
    let report = locks.check().await.stores.remove(0);
    for path in &foreign {
        let finding = report.findings.iter().find(|finding| finding.message.contains(path));
        assert_eq!(finding.map(|finding| finding.severity), Some(Severity::Error), "{path} in {report:?}");
    }
    assert!(locks.try_lock("stock").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_throwaway_namespace_is_unseen_and_leaves_nothing() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let scratch = scratch_client(&table).await?;
    let locks = client(&table).await?;
    scratch.lock("stock").await?.release().await?;
    scratch.erase_namespace().await?;
    assert_eq!(servers.keys_from(&namespace).await?, Vec::<String>::new());

    let trial = scratch.lock("stock").await?;
    assert_eq!(listed(&locks).await?, Vec::<String>::new());
    locks.try_lock("stock").await?.ok_or("the throwaway lock was in the way")?.release().await?;
    trial.release().await?;
    scratch.erase_namespace().await?;
    assert_eq!(servers.keys(&namespace).await?.len(), 3, "the root, the record and the containers' parent");
    Ok(())
}
