//! `run --once-per`, and its marks.

use rustix::process::Signal;

use crate::scene::{LONG, REDIS, Scene, on_each_store, until};

#[test]
fn of_hosts_at_once_and_late_ones_only_the_first_runs_until_the_mark_is_cleared() {
    on_each_store(LONG, |scene| {
        let run = "leasehold run --once-per 1h --label host job -- sh -c 'echo ran >>runs'";
        let hosts: Vec<_> =
            (0..3).map(|_| scene.start(&run.replace("--label", "--busy-exit-code 0 --label"))).collect();
        hosts.into_iter().for_each(|host| assert_eq!(host.wait().expect(0).err, ""));
        scene.run(run).expect(75).saying("is due again");
        assert_eq!(scene.read("runs"), "ran\n");

        let [mark] = scene.claims().try_into().unwrap();
        assert!(mark["state"] == "mark" && mark["granted"] == false && mark["label"] == "host", "{mark}");
        assert!((3_200_000..=3_302_000).contains(&mark["due_in_ms"].as_u64().unwrap()), "{mark}");
        scene.run("leasehold list").expect(0).saying("job   mark   due-in(");
        scene.run("leasehold run -n job -- true").expect(0);

        scene.run("leasehold evict job --mark").expect(0);
        scene.run("leasehold evict job --mark").expect(1).saying("no mark");
        scene.run(run).expect(0);
        assert_eq!(scene.read("runs"), "ran\nran\n");
    });
}

#[test]
fn a_run_that_fails_is_killed_or_loses_its_lock_leaves_no_mark() {
    on_each_store(LONG, |scene| {
        scene.run("leasehold run --once-per 1h job -- false").expect(1);
        let killed = scene.start("leasehold run --once-per 1h job -- sh -c 'touch began; exec sleep 600'");
        scene.until_exists("began");
        killed.end(Signal::TERM).expect_death(Signal::TERM);
        scene.write("job", "leasehold evict --now job --token $LEASEHOLD_FENCING_TOKEN");
        scene.run("leasehold run --once-per 1h job -- sh job").expect(76);
        assert!(scene.claims().is_empty());

        scene.run("leasehold run --once-per 1s job -- true").expect(0);
        until("the mark to end", || scene.claims().is_empty());
        scene.run("leasehold run --once-per 1s job -- true").expect(0);
    });
}

#[test]
fn a_job_that_is_stopped_and_exits_0_leaves_no_mark() {
    let scene = Scene::new(&REDIS, LONG);
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        scene.write("job", "trap 'rm began; exit 0' TERM INT HUP QUIT; sleep 600 & touch began; wait");
        let run = scene.start("leasehold run --once-per 1h job -- sh job");
        scene.until_exists("began");
        run.end(signal).expect(0);
        assert!(scene.claims().is_empty(), "after {signal:?}");
    }
}

#[test]
fn a_period_is_over_a_tenth_early_and_at_most_five_minutes() {
    let scene = Scene::new(&REDIS, LONG);
    for (period, seconds) in [("24h", 24 * 3600 - 300), ("10m", 540)] {
        scene.run(&format!("leasehold run --once-per {period} job -- true")).expect(0);
        let [mark] = scene.claims().try_into().unwrap();
        let kept = mark["age_ms"].as_u64().unwrap() + mark["due_in_ms"].as_u64().unwrap();
        assert!(kept.abs_diff(seconds * 1000) < 2000, "{mark}");
        scene.run("leasehold evict job --mark").expect(0);
    }
}
