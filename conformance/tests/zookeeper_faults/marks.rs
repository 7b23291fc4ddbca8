//! Marks, on a server that ends no node by time.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Locks;
use leasehold::backend::decode_name;
use leasehold_testbed::unique_namespace;
use zookeeper_client::{Acls, Client, CreateMode};

use crate::scene::*;
use crate::tap::{GET_DATA, Tap};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const STAMP: &str = "5f3a09c1d2e47b865f3a09c1d2e47b86";

async fn run(locks: &Locks, name: &str, period: Duration) -> Outcome<bool> {
    let Some(guard) = locks.request(name).once_per(period).try_acquire().await? else { return Ok(false) };
    guard.complete().await?;
    Ok(true)
}

/// Sets marks as a release without the index does.
async fn set_unindexed(admin: &Client, namespace: &str, names: &[String], keep: Duration) -> Outcome {
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let mut writer = admin.new_multi_writer();
    for name in names {
        let path = format!("/{namespace}/locks/{name}%FFmark");
        writer.add_create(&format!("{path}-{STAMP}"), &[], &options)?;
        writer.add_create(&path, format!("{STAMP} {} {{}}", keep.as_millis()).as_bytes(), &options)?;
    }
    writer.commit().await?;
    Ok(())
}

#[tokio::test]
async fn a_mark_is_collected_by_its_client_or_by_the_next_that_sets_one() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let table = servers.store_table(&namespace, LONG_TTL);
    let locks = client(&table).await?;
    assert!(run(&locks, "own", TTL / 3).await?);
    until("the collection", async || Ok(servers.residue(&namespace).await?.is_empty())).await?;

    assert!(run(&locks, "left", TTL / 3).await?);
    locks.close().await?;
    assert!(servers.residue(&namespace).await?.iter().any(|path| path.ends_with("/left%FFmark")));
    until("a later job to collect it", async || {
        let later = client(&table).await?;
        later.clear_mark("later").await?;
        assert!(run(&later, "later", DAY).await?);
        later.close().await?;
        Ok(servers.residue(&namespace).await?.iter().all(|path| !path.contains("left")))
    })
    .await
}

#[tokio::test]
async fn a_mark_that_is_replaced_while_it_is_cleared_leaves_nothing() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let tap = Tap::open(servers.member(0).address(), None).await?;
    let operator = client(&(tap.table(&namespace) + "request_timeout = '30s'")).await?;
    assert!(run(&locks, "job", DAY).await?);
    tokio::time::sleep(TTL).await;

    let resumed = tap.pause_after(GET_DATA);
    let replace = async {
        until("the mark to be read", async || Ok(tap.take().contains(&GET_DATA))).await?;
        assert!(run(&locks, "job", TTL).await?);
        Outcome::Ok(resumed.set(())?)
    };
    let (cleared, replaced) = tokio::join!(operator.clear_mark("job"), replace);
    assert!(replaced.and(Ok(cleared?))?);
    until("the mark to go", async || Ok(servers.residue(&namespace).await?.is_empty())).await
}

#[tokio::test]
async fn a_run_and_the_collection_of_its_mark_read_nothing_of_other_marks() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let others = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    let names: Vec<_> = (0..1300).map(|number| format!("other-{number}")).collect();
    try_join_all(names[..300].iter().map(|name| run(&others, name, DAY))).await?;
    others.close().await?;
    let admin = servers.member(0).zookeeper().await?;
    set_unindexed(&admin, &namespace, &names[300..], DAY).await?;

    let tap = Tap::open(servers.member(0).address(), None).await?;
    let locks = client(&tap.table(&namespace)).await?;
    assert!(!run(&locks, "other-1299", DAY).await?);
    assert!(run(&locks, "job", TTL / 3).await?);
    let path = format!("/{namespace}/locks/job%FFmark");
    until("the collection", async || Ok(admin.check_stat(&path).await?.is_none())).await?;
    let replied = tap.take_replied();
    assert!(replied < 10_000, "the server sent {replied} bytes");
    Ok(())
}

#[tokio::test]
async fn the_entry_of_a_mark_that_an_earlier_release_replaced_spares_the_new_mark() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    assert!(run(&locks, "job", TTL).await?);
    let admin = servers.member(0).zookeeper().await?;
    for path in servers.residue(&namespace).await?.iter().filter(|path| path.contains("/job%FFmark")) {
        admin.delete(path, None).await?;
    }
    set_unindexed(&admin, &namespace, &["job".into()], DAY).await?;
    until("the index to go", async || Ok(servers.residue(&namespace).await?.len() == 2)).await?;
    assert!(!run(&locks, "job", DAY).await?);
    Ok(())
}

#[tokio::test]
async fn a_client_that_goes_on_running_collects_the_marks_that_have_no_entry() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    assert!(run(&locks, "job", TTL).await?);
    set_unindexed(&servers.member(0).zookeeper().await?, &namespace, &["old".into()], Duration::ZERO).await?;
    locks.runtime().simulate_suspend(DAY);
    until("the collection", async || Ok(servers.residue(&namespace).await?.is_empty())).await
}

/// Earlier releases read a mark and its seal by their paths. They list only the containers whose names they can
/// decode, and as marks only the names that end like one.
#[tokio::test]
async fn a_mark_is_where_earlier_releases_read_it_and_they_pass_over_the_index() -> Outcome {
    let (servers, namespace) = (shared_server().await?, unique_namespace());
    let locks = client(&servers.store_table(&namespace, LONG_TTL)).await?;
    assert!(run(&locks, "jobs/nightly", DAY).await?);
    assert!(!run(&locks, "jobs/nightly", DAY).await?);
    let admin = servers.member(0).zookeeper().await?;
    let (data, _) = admin.get_data(&format!("/{namespace}/locks/jobs%2Fnightly%FFmark")).await?;
    let fields: Vec<_> = str::from_utf8(&data)?.splitn(3, ' ').collect();
    assert!(fields[0].len() == 32 && fields[1].parse::<u128>()? <= DAY.as_millis(), "{fields:?}");
    let mut children = admin.list_children(&format!("/{namespace}/locks")).await?;
    children.sort();
    let seal = format!("jobs%2Fnightly%FFmark-{}", fields[0]);
    assert_eq!(children, ["%FFmark-due", "jobs%2Fnightly%FFmark", &seal]);
    assert!(children.iter().all(|child| decode_name(child).is_none()));

    assert_eq!(listed(&locks).await?, Vec::<String>::new());
    let report = locks.check().await;
    assert!(report.worst() <= Some(leasehold::backend::Severity::Note), "{report:?}");
    locks.erase_namespace().await?;
    assert_eq!(servers.keys(&namespace).await?, Vec::<String>::new());
    Ok(())
}
