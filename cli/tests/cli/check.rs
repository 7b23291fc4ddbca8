//! `check`.

use std::time::Duration;

use leasehold_testbed::{Topology, block_on};

use crate::scene::{LONG, Scene, ZOOKEEPER, on_each_store, start};

#[test]
fn it_reports_each_store_and_fails_while_one_is_down() {
    on_each_store(LONG, |scene| {
        let version = block_on(scene.store.version()).unwrap();
        let report = scene.run("leasehold check").expect(0).saying(&version).saying("latency");
        report.saying("granted ttl  1m").saying("fair; exclusive, shared, permits").saying("ok, with");
        assert_eq!(block_on(scene.store.keys(&scene.namespace)).unwrap(), [""; 0], "it writes nothing");
        scene.link.cut();
        scene.run("leasehold -c linked.toml check").expect(69).saying("unavailable");
    });
}

#[test]
fn it_warns_of_dangerous_settings_and_says_what_it_may_not_read() {
    let redis = start(Topology::redis().args(["--maxmemory-policy", "allkeys-lru"]));
    let scene = Scene::new(&redis, LONG);
    scene.run("leasehold check").expect(0).saying("set maxmemory-policy noeviction").saying("appendonly yes");
    block_on(redis.member(0).redis_command::<()>("ACL SETUSER default -info")).unwrap();
    scene.run("leasehold check").expect(0).saying("version      unknown");

    let clamped = Scene::new(&ZOOKEEPER, Duration::from_secs(600));
    clamped.run("leasehold check").expect(0).saying("granted ttl  1m").saying("maxSessionTimeout");
}
