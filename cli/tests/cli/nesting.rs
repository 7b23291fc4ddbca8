//! A `run` inside a `run`.

use crate::scene::{LONG, REDIS, Scene, on_each_store, until};

#[test]
fn the_same_lock_fails_at_once_however_its_store_is_reached() {
    on_each_store(LONG, |scene| {
        for (inner, status) in [
            ("run job", 2),
            ("-c linked.toml run --busy-exit-code 0 job", 2),
            ("run other -- leasehold run --shared job", 2),
            ("run --wait 1h job", 75),
        ] {
            let ended = scene.run(&format!("leasehold run job -- leasehold {inner} -- touch ran"));
            ended.expect(status).saying("would wait for itself");
        }
        assert!(!scene.path("ran").exists() && scene.claims().is_empty());
    });
}

#[test]
fn the_same_name_in_another_namespace_is_waited_for() {
    let scene = Scene::new(&REDIS, LONG);
    let other = Scene::new(&REDIS, LONG);
    scene.write("other.toml", other.read("locks.toml"));
    let holder = other.claim("job");
    let nested = scene.start("leasehold run job -- leasehold -c other.toml run job -- true");
    until("the inner claim", || other.claims().len() == 2);
    holder.end(rustix::process::Signal::TERM);
    nested.wait().expect(0);
}

#[test]
fn readers_and_permits_nest_unless_they_would_wait_for_themselves() {
    let scene = Scene::new(&REDIS, LONG);
    scene.run("leasehold run --shared job -- leasehold run --shared job -- true").expect(0);
    let permit = "leasehold run --permits 2 pool --";
    scene.run(&format!("{permit} {permit} true")).expect(0);
    scene.run(&format!("{permit} {permit} {permit} true")).expect(2).saying("would wait for itself");

    scene.write(
        "job",
        "touch began; until [ -e go ]; do sleep 0.02; done; leasehold run --shared job -- true",
    );
    let reader = scene.start("leasehold run --shared job -- sh job");
    scene.until_exists("began");
    let _writer = scene.claim("job");
    scene.write("go", "");
    reader.wait().expect(2).saying("would wait for itself");
}
