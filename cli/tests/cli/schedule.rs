//! `schedule`, and what `list` shows of one.

use rustix::process::Signal;
use serde_json::Value;

use crate::scene::{LONG, REDIS, Scene, on_each_store, until};

fn listed(scene: &Scene) -> Value {
    scene.claims().into_iter().find(|entry| entry["state"] == "schedule").unwrap_or_default()
}

#[test]
fn each_tick_runs_on_one_host_and_list_shows_the_last_and_the_next() {
    on_each_store(LONG, |scene| {
        let line =
            "leasehold schedule --zone Asia/Tokyo '* * * * * *' job -- sh -c 'echo $LEASEHOLD_TICK >>ticks'";
        let hosts = [scene.start(line), scene.start(line)];
        until("four ticks", || scene.read("ticks").lines().count() >= 4);
        // A tick that is stopped runs again, so those after these may repeat.
        let text = scene.read("ticks");
        let ticks: Vec<_> = text.lines().collect();
        assert!(ticks.is_sorted_by(|earlier, later| earlier < later), "{ticks:?}");
        scene.run(&format!("date --date {}", ticks[0])).expect(0);
        for host in hosts {
            host.end(Signal::TERM).expect(0);
        }

        let schedule = listed(scene);
        assert!(schedule["cron"] == "* * * * * *" && schedule["zone"] == "Asia/Tokyo", "{schedule}");
        let last = schedule["last_success"].as_str().unwrap();
        assert!(
            scene.read("ticks").contains(last) && schedule["next_tick"].as_str().unwrap() > last,
            "{schedule}"
        );
        scene.run("leasehold list").expect(0).saying("NEXT TICK").saying(last);
    });
}

#[test]
fn a_tick_that_fails_or_is_stopped_and_exits_0_is_no_success() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", "mkdir failed && exit 1; trap 'exit 0' TERM; sleep 60 & touch began; wait");
    let host = scene.start("leasehold schedule '* * * * * *' job -- sh job");
    scene.until_exists("began");
    host.end(Signal::TERM).expect(0).saying("exited with status 1");
    let schedule = listed(&scene);
    assert!(schedule["name"] == "job" && schedule["last_success"].is_null(), "{schedule}");
}

#[test]
fn a_bad_expression_or_zone_is_refused_by_name() {
    let scene = Scene::new(&REDIS, LONG);
    for (arguments, cause) in [
        ("'61 * * * *'", "61 * * * *"),
        ("'0 0 30 2 *'", "0 0 30 2 *"),
        ("--zone Mars/Base '* * * * *'", "Mars/Base"),
    ] {
        scene.run(&format!("leasehold schedule {arguments} job -- true")).expect(2).saying(cause);
    }
}
