//! A store that has lost data: its pause, `resume` and `upgrade`.

use std::time::Duration;

use leasehold_testbed::{Topology, block_on};

use crate::scene::{LONG, Scene, ZOOKEEPER, start, until};

/// Has Redis forget a lock that is held, and returns once the holder has noticed.
fn lose_data(scene: &Scene) {
    scene.write("job", "touch began; until [ -e lost ]; do sleep 0.02; done");
    let holder = scene.start("leasehold run job -- sh job");
    scene.until_exists("began");
    block_on(scene.store.member(0).redis_command::<()>("FLUSHALL")).unwrap();
    scene.write("lost", "");
    holder.wait().expect(76);
}

#[test]
fn a_pause_is_shown_and_holds_a_run_with_no_wait_until_resume() {
    let redis = start(Topology::redis());
    let scene = Scene::new(&redis, LONG);
    lose_data(&scene);
    let [pause] = scene.claims().try_into().unwrap();
    assert!(pause["state"] == "paused" && pause["due_in_ms"].as_u64() > Some(0), "{pause}");
    scene.run("leasehold list").expect(0).saying("paused").saying(pause["label"].as_str().unwrap());
    scene.run("leasehold check").expect(0).saying("leasehold resume");
    scene.run("leasehold run --wait 1s job -- touch ran").expect(69).saying("leasehold resume");

    let run = scene.start("leasehold run --no-wait job -- touch ran");
    until("word of the pause", || run.said().contains("paused"));
    assert!(!scene.path("ran").exists());
    scene.run("leasehold resume").expect(0).saying("grants locks again");
    run.wait().expect(0);
    assert!(scene.path("ran").exists());
    scene.run("leasehold resume").expect(0).saying("no store is paused");
}

#[test]
fn no_wait_waits_a_pause_out() {
    let redis = start(Topology::redis());
    let scene = Scene::new(&redis, Duration::from_secs(5));
    lose_data(&scene);
    scene.run("leasehold run --no-wait job -- echo ran").expect(0).saying("paused").saying("ran\n");
}

#[test]
fn upgrade_changes_an_older_namespace_once_and_check_asks_for_it() {
    let scene = Scene::new(&ZOOKEEPER, LONG);
    scene.run("leasehold run job -- true").expect(0);
    scene.run("leasehold upgrade").expect(0).saying("no store needs an upgrade");
    block_on(async {
        let client = ZOOKEEPER.member(0).zookeeper().await.unwrap();
        let root = format!("/{}", scene.namespace);
        let nodes = client.list_children(&root).await.unwrap();
        let record = nodes.iter().find(|node| node.starts_with("record")).unwrap();
        client.set_data(&format!("{root}/{record}"), br#"{"layout":1}"#, None).await.unwrap();
    });
    scene.run("leasehold check").expect(0).saying("leasehold upgrade");
    scene.run("leasehold upgrade").expect(0).saying("has the current layout now");
    assert!(!scene.run("leasehold check").expect(0).out.contains("leasehold upgrade"));
    scene.run("leasehold upgrade").expect(0).saying("no store needs an upgrade");
    scene.run("leasehold run job -- true").expect(0);
}
