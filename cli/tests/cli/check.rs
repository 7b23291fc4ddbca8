//! `check`.

use std::time::Duration;

use leasehold_testbed::{Topology, block_on};
use serde_json::{Value, json};

use crate::scene::{LONG, REDIS, Scene, ZOOKEEPER, on_each_store, start};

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
    scene
        .run("leasehold check")
        .expect(0)
        .saying("set maxmemory-policy to noeviction")
        .saying("appendonly yes");
    block_on(redis.member(0).redis_command::<()>("ACL SETUSER default -info")).unwrap();
    scene.run("leasehold check").expect(0).saying("version      unknown");

    let clamped = Scene::new(&ZOOKEEPER, Duration::from_secs(600));
    clamped.run("leasehold check").expect(0).saying("granted ttl  1m").saying("maxSessionTimeout");
}

#[test]
fn its_json_has_the_verdict_whatever_that_is() {
    let scene = Scene::new(&REDIS, LONG);
    let check = |config: &str, status| -> Value {
        let report: Value = serde_json::from_str(
            &scene.run(&format!("leasehold -c {config} check --json")).expect(status).out,
        )
        .unwrap();
        assert_eq!((&report["ok"], &report["status"]), (&json!(status == 0), &json!(status)));
        report
    };
    let good = check("locks.toml", 0);
    let store = &good["stores"][0];
    assert_eq!((&store["namespace"], &store["granted_ttl_ms"]), (&json!(scene.namespace), &json!(60_000)));
    assert!(
        store["findings"].as_array().unwrap().iter().any(|finding| finding["severity"] == "warning"),
        "{good}"
    );
    assert_eq!(good["routes"][0]["store"], "default");
    scene.link.cut();
    assert_eq!(check("linked.toml", 69)["stores"][0]["error"]["kind"], "unavailable");
    assert!(check("missing.toml", 78)["error"].as_str().unwrap().contains("missing.toml"));
}

#[test]
fn a_denial_shows_how_the_keys_spell_the_namespace() {
    let redis =
        start(Topology::redis().args(["--user", "shop", "on", ">secret", "~shop.prod:*", "&*", "+@all"]));
    let scene = Scene::new(&redis, LONG);
    scene.write(
        "locks.toml",
        format!(
            "[stores.default]\n{}username = 'shop'\npassword = 'secret'",
            redis.store_table("shop.prod", LONG)
        ),
    );
    for action in ["check", "run job -- true"] {
        let ended = scene.run(&format!("leasehold {action}")).expect(77);
        assert!(ended.err.contains("shop.prod") && ended.err.contains("shop%2Eprod"), "{}", ended.err);
    }
    scene.run("leasehold check").saying("namespace    \"shop.prod\", which its keys spell shop%2Eprod");
}
