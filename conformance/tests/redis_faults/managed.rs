//! What managed services do differently, as far as a proxy before a real server can show it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leasehold::{ErrorKind, Severity};
use leasehold_testbed::Topology;

use crate::front::Front;
use crate::scene::{IMPATIENT, Scene, Waiter, assert_fails, client, findings, regain, until_renewed};

/// A front that refuses one command once.
fn refusing_once(scene: &Scene, command: &'static str, error: &'static str) -> (Front, Arc<AtomicBool>) {
    let armed = Arc::new(AtomicBool::new(true));
    let switch = armed.clone();
    let rule = move |words: &[String]| {
        (words[0] == command && armed.swap(false, Ordering::SeqCst)).then(|| error.into())
    };
    (Front::new(scene.redis.member(0).port(), rule), switch)
}

#[tokio::test]
async fn a_login_service_that_is_down_is_unavailable_and_tried_again() {
    let scene = Scene::single().await;
    scene.command("ACL SETUSER app on >secret allkeys allchannels +@all").await;
    let (front, armed) = refusing_once(&scene, "AUTH", "ERR service is not available");
    let locks = client(&(front.table() + "username = 'app'\npassword = 'secret'")).await;
    assert!(locks.lock("job").await.unwrap().is_held() && !armed.load(Ordering::SeqCst));
}

#[tokio::test]
async fn a_login_that_has_run_out_is_made_again() {
    let scene = Scene::single().await;
    let (front, armed) = refusing_once(&scene, "EVALSHA", "NOAUTH Authentication required.");
    assert!(
        client(&front.table()).await.lock("job").await.unwrap().is_held() && !armed.load(Ordering::SeqCst)
    );
}

#[tokio::test]
async fn a_refusal_of_the_login_never_repeats_the_password() {
    let scene = Scene::single().await;
    let echo =
        |words: &[String]| (words[0] == "AUTH").then(|| format!("ERR cannot serve {}", words.join(" ")));
    let front = Front::new(scene.redis.member(0).port(), echo);
    let error =
        client(&(front.table() + "password = 'hunter2'\n" + IMPATIENT)).await.lock("job").await.unwrap_err();
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
}

#[tokio::test]
async fn check_says_what_a_service_will_not_tell_in_whatever_words() {
    let scene = Scene::single().await;
    for (command, gap) in [("CONFIG", "persistence"), ("INFO", "INFO may not be read")] {
        scene.command("CONFIG SET appendonly yes").await;
        let rule = move |words: &[String]| (words[0] == command).then(|| "ERR not on this plan".into());
        let locks = client(&Front::new(scene.redis.member(0).port(), rule).table()).await;
        assert!(findings(&locks, Severity::Unknown).await.contains(gap));
        assert_eq!(findings(&locks, Severity::Error).await, "");
    }
}

#[tokio::test]
async fn one_endpoint_that_shards_its_keys_takes_the_mode_that_its_error_names() {
    let scene = Scene::single().await;
    let front = Front::new(scene.redis.member(0).port(), |words| {
        let tags = words
            .iter()
            .filter_map(|word| Some(word.strip_prefix("shop:")?.split_once('{')?.1.split_once('}')?.0));
        match &*words[0] {
            "CLUSTER" | "ASKING" => Some("ERR command is not allowed".into()),
            _ => (tags.collect::<BTreeSet<_>>().len() > 1)
                .then(|| "CROSSSLOT Keys in request don't hash to the same slot".into()),
        }
    });
    let standalone = client(&front.table()).await;
    assert_fails(standalone.lock("job").await, ErrorKind::Misconfigured, "mode = \"cluster\"");
    assert!(format!("{:?}", standalone.check().await).contains("set mode = \\\"cluster\\\""));

    let table = front.table() + "mode = 'cluster'";
    let (locks, other) = (client(&table).await, client(&table).await);
    assert_eq!(findings(&locks, Severity::Error).await, "");
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&other, "job").await;
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_holder_follows_a_proxy_that_has_swapped_primary_and_replica() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    let (old, new) = (scene.redis.member(0), scene.redis.member(1));
    let front = Front::new(old.port(), |_| None);
    let locks = client(&(front.table() + "ttl = '4s'\nmin_replicas = 0")).await;
    let held = locks.lock("job").await.unwrap();
    until_renewed(&held).await;
    scene.redis.wait_ready().await.unwrap();

    new.redis_command::<()>("REPLICAOF NO ONE").await.unwrap();
    front.lead_to(new.port());
    old.redis_command::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port())).await.unwrap();
    until_renewed(&held).await;
    assert!(regain(&locks, "other").await.is_held());
    held.release().await.unwrap();
}
