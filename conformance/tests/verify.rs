//! `verify` on real servers: what it reports, and that it leaves the store as it found it.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use etcd_client::GetOptions;
use leasehold::{Config, ErrorKind, Locks};
use leasehold_conformance::{Need, Verdict, cases, verify};
use leasehold_testbed::{Deployment, Result, Store, Topology};
use tokio::sync::Notify;

const NAMESPACE: &str = "shop";

fn config(store_table: &str) -> Config {
    Config::from_toml(&format!("[stores.default]\n{store_table}")).unwrap()
}

fn table(deployment: &Deployment) -> String {
    deployment.store_table(NAMESPACE, Duration::from_secs(30))
}

/// Verifies beside a held lock, and stops after this many cases have passed.
async fn verdicts(deployment: &Deployment, config: Config, passes: usize) -> BTreeMap<String, Verdict> {
    let guard = Locks::from_config(&config).await.unwrap().lock("coupon/42").await.unwrap();
    let before = everything(deployment).await.unwrap();
    let (mut verdicts, enough) = (BTreeMap::new(), Notify::new());
    let report = |case: &'static leasehold_conformance::Case, verdict| {
        assert!(!matches!(verdict, Verdict::Failed(_)), "{case} {verdict}");
        assert_eq!(verdicts.insert(case.to_string(), verdict), None, "{case} was reported twice");
        if verdicts.values().filter(|verdict| **verdict == Verdict::Passed).count() == passes {
            enough.notify_one();
        }
    };
    verify(&config, "default", enough.notified(), report).await.unwrap();
    assert_eq!(everything(deployment).await.unwrap(), before);
    guard.release().await.unwrap();
    verdicts
}

/// All that the server keeps, in any namespace.
async fn everything(deployment: &Deployment) -> Result<BTreeSet<String>> {
    let member = deployment.member(0);
    Ok(match deployment.store() {
        Store::Redis => redis::cmd("KEYS").arg("*").query_async(&mut member.redis().await?).await?,
        Store::Etcd => {
            let found = member.etcd().await?.get("", Some(GetOptions::new().with_all_keys())).await?;
            found.kvs().iter().map(|entry| String::from_utf8_lossy(entry.key()).into_owned()).collect()
        }
        Store::ZooKeeper => member.zookeeper().await?.list_children("/").await?.into_iter().collect(),
        Store::Postgres => deployment.keys_from("").await?.into_iter().collect(),
    })
}

#[tokio::test]
async fn every_case_is_reported_for_a_user_limited_to_the_namespace() {
    let limited = ["--user", "shop", "on", ">secret", "~shop*", "&shop*", "+@all"];
    let redis = Deployment::start(Topology::redis().args(limited)).await.unwrap();
    let login = "username = \"shop\"\npassword = \"secret\"";
    let verdicts = verdicts(&redis, config(&(table(&redis) + login)), usize::MAX).await;
    for case in cases() {
        let needs_no_control = case
            .needs()
            .iter()
            .all(|need| matches!(need, Need::Fair | Need::Shared | Need::Permits | Need::Marks));
        match &verdicts[&case.to_string()] {
            Verdict::Passed if needs_no_control => {}
            Verdict::NotTestable(reason) if !needs_no_control => assert!(reason.starts_with("needs ")),
            verdict => panic!("{case} {verdict}"),
        }
    }
}

async fn stops_early_and_cleans_up(topology: Topology) {
    let deployment = Deployment::start(topology).await.unwrap();
    let verdicts = verdicts(&deployment, config(&table(&deployment)), 3).await;
    assert!(verdicts.len() < cases().count());
}

#[tokio::test]
async fn a_stopped_run_cleans_up_on_redis() {
    stops_early_and_cleans_up(Topology::redis()).await;
}

#[tokio::test]
async fn a_stopped_run_cleans_up_on_etcd() {
    stops_early_and_cleans_up(Topology::etcd(1)).await;
}

#[tokio::test]
async fn a_stopped_run_cleans_up_on_zookeeper() {
    stops_early_and_cleans_up(Topology::zookeeper(1)).await;
}

#[tokio::test]
async fn a_dead_or_unknown_store_is_an_error_before_any_case() {
    let redis = Deployment::start(Topology::redis()).await.unwrap();
    let config = config(&(table(&redis) + "retry_attempts = 0"));
    redis.member(0).kill();
    for (store, kind) in [("default", ErrorKind::Unavailable), ("other", ErrorKind::Misconfigured)] {
        let outcome = verify(&config, store, pending(), |case, _| panic!("{case} ran")).await;
        assert_eq!(outcome.unwrap_err().kind(), kind);
    }
}
