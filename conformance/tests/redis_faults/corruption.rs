//! Keys in the namespace that no client wrote.

use std::collections::BTreeSet;

use leasehold::{ErrorKind, Severity};
use leasehold_testbed::{Topology, eventually};

use crate::scene::{LONG, PATIENCE, Scene, Waiter, assert_fails, findings, listed};

const RECORD: &str = "shop:{0}:record";
const JOB: &str = "shop:{26}:lock:job";

async fn set(scene: &Scene, key: &str, field: &str, value: &[u8]) {
    for member in scene.redis.members() {
        let mut connection = member.redis().await.unwrap();
        redis::cmd("HSET").arg(key).arg(field).arg(value).exec_async(&mut connection).await.unwrap();
    }
}

#[tokio::test]
async fn a_record_that_cannot_count_on_is_refused_by_its_key() {
    for topology in [Topology::redis(), Topology::redlock(3)] {
        let scene = Scene::new(topology).await;
        let locks = scene.client(LONG).await;
        let held = locks.lock("held").await.unwrap();
        for sequence in ["9007199254740992", "1e300", "nan", "many"] {
            set(&scene, RECORD, "sequence", sequence.as_bytes()).await;
            assert_fails(locks.lock("job").await, ErrorKind::Misconfigured, &format!("{RECORD} is corrupt"));
        }
        held.release().await.unwrap();
        set(&scene, RECORD, "version", b"junk").await;
        assert_fails(scene.client(LONG).await.lock("job").await, ErrorKind::Misconfigured, RECORD);
    }
}

#[tokio::test]
async fn a_record_of_another_type_is_refused_by_its_key() {
    let scene = Scene::single().await;
    scene.command(&format!("SET {RECORD} text")).await;
    assert_fails(scene.client(LONG).await.lock("job").await, ErrorKind::Misconfigured, RECORD);
}

#[tokio::test]
async fn a_lock_with_a_foreign_state_is_named_and_hides_no_other() {
    for topology in [Topology::redis(), Topology::redlock(3)] {
        let scene = Scene::new(topology).await;
        let locks = scene.client(LONG).await;
        let _held = locks.lock("held").await.unwrap();
        let summaries = [
            r#"{"held":1,"limits":7,"due":1,"ends":1}"#,
            r#"{"held":1,"limits":{"1":1},"due":1e999,"ends":1}"#,
        ];
        for state in ["junk", "{", "{}", ""].into_iter().chain(summaries) {
            set(&scene, JOB, "state", state.as_bytes()).await;
            assert_fails(locks.try_lock("job").await, ErrorKind::Misconfigured, &format!("{JOB} is corrupt"));
            assert_eq!(listed(&locks).await, ["held", JOB]);
        }
        assert!(findings(&locks, Severity::Error).await.contains(JOB));
    }
}

#[tokio::test]
async fn check_tells_a_foreign_key_that_blocks_a_name_from_one_that_does_not() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let _held = locks.lock("held").await.unwrap();
    scene.command("SET shop:cart:7 text").await;
    assert_eq!(findings(&locks, Severity::Error).await, "");
    assert!(findings(&locks, Severity::Note).await.contains("shop:cart:7"));

    scene.command(&format!("RPUSH {JOB} item")).await;
    assert!(findings(&locks, Severity::Error).await.contains(JOB));
    assert_eq!(listed(&locks).await, ["held", JOB]);
}

/// `REDIS_MUTATIONS` sets how many are tried.
#[tokio::test]
async fn any_mutation_of_a_stored_queue_gets_an_answer_or_is_named() {
    let scene = Scene::single().await;
    let (locks, author) = (scene.unpausing(LONG).await, scene.client(LONG).await);
    let _held = (author.lock("held").await.unwrap(), author.lock("queue").await.unwrap());
    let _waiters = (Waiter::enqueue(&author, "queue").await, Waiter::enqueue(&author, "queue").await);
    let (mut random, mut originals) = (fastrand::Rng::with_seed(12), Vec::<Vec<(String, Vec<u8>)>>::new());
    for name in ["held", "queue"] {
        let read = format!("HGETALL {}", scene.key_of(name).await);
        originals.push(scene.redis.member(0).redis_command(&read).await.unwrap());
    }
    let mut connection = scene.redis.member(0).redis().await.unwrap();
    for _ in 0..std::env::var("REDIS_MUTATIONS").map_or(300, |count| count.parse().unwrap()) {
        let mut fields = random.choice(&originals).unwrap().clone();
        fields.sort();
        let index = random.usize(..fields.len());
        let value = &mut fields[index].1;
        let start = random.usize(..=value.len());
        let pieces: [&[u8]; 9] =
            [b"", b" ", b"\xff", b"-", b"\"", b"0", b"99999999999999999999", b"e99", b"null"];
        value.splice(
            start..value.len().min(start + random.usize(..8)),
            random.choice(pieces).unwrap().to_vec(),
        );
        redis::pipe().del(JOB).cmd("HSET").arg(JOB).arg(&fields).exec_async(&mut connection).await.unwrap();

        assert!(listed(&locks).await.contains(&"held".to_owned()));
        match locks.try_lock("job").await {
            Ok(Some(guard)) => drop(guard.release().await),
            Ok(None) => {}
            Err(error) => assert!(
                error.kind() == ErrorKind::Misconfigured && error.to_string().contains(JOB),
                "{error}: {fields:?}"
            ),
        }
    }
}

#[tokio::test]
async fn a_sweep_deletes_what_has_ended_and_leaves_what_no_client_wrote() {
    let scene = Scene::single().await;
    let mut redis = scene.redis.member(0).redis().await.unwrap();
    let ended = format!("{} 1 1 1 nobody {{}}", "a".repeat(32));
    for number in 0..1200 {
        let key = format!("shop:{{0}}:lock:dead-{number}");
        let mut dead_holder = redis::pipe();
        dead_holder.hset(&key, "state", &ended).hset(RECORD, &key, 1);
        dead_holder.exec_async(&mut redis).await.unwrap();
    }
    set(&scene, JOB, "state", b"junk").await;
    set(&scene, RECORD, JOB, b"1").await;

    let _held = scene.client(LONG).await.lock("held").await.unwrap();
    let swept = || async {
        let fields: Vec<String> = scene.redis.member(0).redis_command(&format!("HKEYS {RECORD}")).await?;
        Ok((fields.iter().filter(|field| field.contains(':')).count() == 1).then_some(()))
    };
    eventually("an index of one key", PATIENCE, swept).await.unwrap();
    let left: BTreeSet<_> = scene.redis.residue("shop").await.unwrap().into_iter().collect();
    assert_eq!(left, [JOB.to_owned(), scene.key_of("held").await].into());
}
