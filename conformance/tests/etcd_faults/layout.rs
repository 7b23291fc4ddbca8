//! The layouts, which every release must go on reading and writing.

use leasehold::backend::Severity;
use leasehold::{ErrorKind, Mode};
use tokio::time::timeout;

use crate::scene::{LONG, PROMPTLY, Scene, severity_of};

const VERSION_1: &str = include_str!("layout-1.txt");
const VERSION_2: &str = include_str!("layout-2.txt");

async fn with_fixture() -> Scene {
    let scene = Scene::single().await;
    scene.load(VERSION_1).await;
    scene
}

#[tokio::test]
async fn claims_of_version_1_are_listed() {
    let scene = with_fixture().await;
    let claims = scene.client(LONG).await.list("").next_page().await.unwrap().unwrap();
    let mut seen: Vec<_> = claims
        .iter()
        .map(|it| (it.token.get(), &*it.name, it.mode, it.granted, &*it.host, it.pid, it.label.as_deref()))
        .collect();
    seen.sort_by_key(|claim| claim.0);
    let expected = [
        (3, "coupon/42", Mode::Exclusive, true, "web-1", 41, Some("first in line")),
        (4, "coupon/42", Mode::Exclusive, false, "web-2", 42, None),
        (5, "café", Mode::Shared, true, "web-1", 41, None),
        (6, "pool", Mode::Permits(2), true, "web-1", 41, None),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn claims_of_version_1_exclude_as_their_limits_say() {
    let scene = with_fixture().await;
    let locks = scene.client(LONG).await;
    assert!(locks.try_lock("coupon/42").await.unwrap().is_none());
    assert!(locks.request("coupon/42").shared().try_acquire().await.unwrap().is_none());
    assert!(locks.try_lock("café").await.unwrap().is_none());
    assert!(locks.request("café").shared().try_acquire().await.unwrap().is_some());
    let _second = locks.request("pool").permits(10).try_acquire().await.unwrap().unwrap();
    assert!(locks.request("pool").permits(10).try_acquire().await.unwrap().is_none());

    for claim in locks.inspect("coupon/42").await.unwrap() {
        assert!(locks.evict_now("coupon/42", claim.token).await.unwrap());
    }
    assert!(locks.try_lock("coupon/42").await.unwrap().is_some());
}

#[tokio::test]
async fn a_mark_of_version_1_is_read_and_a_new_one_is_written_alike() {
    let scene = with_fixture().await;
    let locks = scene.client(LONG).await;
    assert!(locks.request("nightly").once_per(LONG).try_acquire().await.unwrap().is_none());
    assert_eq!(locks.marks("").await.unwrap()[0].host, "web-1");

    let mut leases = Vec::new();
    for name in ["first", "second"] {
        locks.request(name).once_per(LONG).acquire().await.unwrap().complete().await.unwrap();
        let mark =
            scene.admin().await.get(format!("shop/marks/{name}"), None).await.unwrap().take_kvs().remove(0);
        let fields: Vec<_> = mark.value_str().unwrap().splitn(4, ' ').collect();
        assert!(
            fields[..3].iter().all(|field| field.parse::<u64>().is_ok_and(|number| number > 0)),
            "{fields:?}"
        );
        leases.push(mark.lease());
    }
    assert_ne!(leases[0], leases[1], "older clients revoke a mark's lease to clear the mark");
}

#[tokio::test]
async fn claims_marks_and_tokens_of_version_2_go_on_without_a_pause() {
    const BASE: u64 = 1_767_225_600_000_000;
    let scene = Scene::single().await;
    let cluster_id = scene.admin().await.status().await.unwrap().header().unwrap().cluster_id();
    scene.load(&VERSION_2.replace("CLUSTER_ID", &format!("{cluster_id:x}"))).await;
    let locks = scene.client(LONG).await;

    let claims = locks.inspect("coupon/42").await.unwrap();
    let seen: Vec<_> = claims.iter().map(|claim| (claim.token.get(), claim.granted, &*claim.host)).collect();
    assert_eq!(seen, [(BASE + 3, true, "web-1"), (BASE + 4, false, "web-2")]);
    assert!(locks.try_lock("coupon/42").await.unwrap().is_none());
    assert!(locks.try_lock("other").await.unwrap().unwrap().token() > claims[1].token);

    assert!(locks.clear_mark("nightly").await.unwrap());
    assert!(locks.request("weekly").once_per(LONG).try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn a_new_claim_is_written_as_in_version_1() {
    let scene = Scene::single().await;
    let _held = scene.client(LONG).await.request("pool").permits(2).acquire().await.unwrap();
    let claim = scene.queue("pool").await.remove(0);
    assert_eq!(claim.key_str().unwrap(), format!("shop/claims/pool/00002-{:x}-0-0", claim.lease()));
    let (id, details) = claim.value_str().unwrap().split_once(' ').unwrap();
    assert!(id.len() == 32 && u128::from_str_radix(id, 16).is_ok(), "{id}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(details).unwrap()["pid"], std::process::id());
}

#[tokio::test]
async fn a_foreign_key_excludes_is_named_and_hides_nothing_else() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let _held = locks.lock("other").await.unwrap();
    let keys = [
        ("shop/claims/job/other", Severity::Error),
        ("shop/claims/loose", Severity::Error),
        ("shop/settings", Severity::Warning),
    ];
    for (key, _) in keys {
        scene.admin().await.put(key, "text", None).await.unwrap();
    }

    let mut listing = locks.list("");
    assert_eq!(listing.next_page().await.unwrap().unwrap().len(), 1);
    assert_eq!(listing.strays(), ["shop/claims/job/other", "shop/claims/loose"]);
    assert!(locks.request("job").shared().try_acquire().await.unwrap().is_none());
    let error = timeout(PROMPTLY, locks.lock("job")).await.expect("it does not wait for ever").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misconfigured);
    assert!(error.to_string().contains("shop/claims/job/other"), "{error}");
    for (key, severity) in keys {
        assert_eq!(severity_of(&locks, key).await, Some(severity), "{key}");
    }
}
