//! What `run` passes through, and how it waits.

use std::time::{Duration, Instant};

use leasehold_testbed::{Credentials, Store, Topology};
use rustix::process::Signal;

use crate::scene::{LONG, REDIS, Scene, on_each_store, start, until};

#[test]
fn status_arguments_environment_and_streams_pass_through() {
    on_each_store(LONG, |scene| {
        scene.write("job", r#"cat; printf '[%s]' "$@" "$LEASEHOLD_NAME" "$MINE"; echo noise >&2; exit 7"#);
        let line = r#"echo input | MINE='a b' leasehold run '$(x) *' -- sh job '' --wait 'two words'"#;
        scene.write("line", line);
        let ended = scene.run("sh line").expect(7);
        assert_eq!((&*ended.out, &*ended.err), ("input\n[][--wait][two words][$(x) *][a b]", "noise\n"));
        assert!(scene.claims().is_empty());
    });
}

#[test]
fn racing_runs_take_turns_with_rising_tokens() {
    on_each_store(LONG, |scene| {
        scene.write(
            "job",
            "mkdir inside && echo $LEASEHOLD_FENCING_TOKEN >>tokens && sleep 0.05 && rmdir inside",
        );
        let runs: Vec<_> = (0..6).map(|_| scene.start("leasehold run job -- sh job")).collect();
        runs.into_iter().for_each(|run| assert_eq!(run.wait().expect(0).err, ""));
        let tokens: Vec<u64> = scene.read("tokens").lines().map(|token| token.parse().unwrap()).collect();
        assert!(tokens.len() == 6 && tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    });
}

#[test]
fn a_command_that_cannot_run_or_is_killed_has_the_shells_status() {
    on_each_store(LONG, |scene| {
        scene.run("leasehold run job -- ./missing").expect(127).saying("./missing");
        scene.run("leasehold run job -- ./locks.toml").expect(126).saying("./locks.toml");
        scene.run("leasehold run job -- sh -c 'kill -KILL $$'").expect(137);
        assert!(scene.claims().is_empty());
    });
}

#[test]
fn a_busy_lock_runs_nothing() {
    on_each_store(LONG, |scene| {
        let _holder = scene.claim("job");
        scene.run("leasehold run --no-wait job -- touch ran").expect(75).saying("busy");
        scene.run("leasehold run --wait 2s job -- touch ran").expect(75).saying("after 2s");
        scene.run("leasehold run -n --busy-exit-code 9 job -- touch ran").expect(9);
        assert_eq!(scene.run("leasehold run -n --busy-exit-code 0 job -- touch ran").expect(0).err, "");
        assert!(!scene.path("ran").exists() && scene.claims().len() == 1);
    });
}

#[test]
fn readers_and_permits_share() {
    on_each_store(LONG, |scene| {
        let _holders = [scene.claim("--shared prices"), scene.claim("--permits 2 pool")];
        scene.run("leasehold run -n --shared prices -- true").expect(0);
        scene.run("leasehold run -n prices -- true").expect(75);
        scene
            .run("leasehold run -n --permits 2 pool -- leasehold run -n --permits 2 pool -- true")
            .expect(75);
        scene.run("leasehold run -n --permits 2 pool -- true").expect(0);
    });
}

#[test]
fn a_signal_while_waiting_removes_the_claim() {
    on_each_store(LONG, |scene| {
        let _holder = scene.claim("job");
        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
            scene.claim("job").end(signal).expect_death(signal);
            assert_eq!(scene.claims().len(), 1);
        }
    });
}

#[test]
fn at_least_keeps_the_lock_after_the_command_until_the_time_or_a_signal() {
    on_each_store(LONG, |scene| {
        let began = Instant::now();
        scene.run("leasehold run --at-least 1s job -- sh -c 'exit 3'").expect(3);
        assert!(began.elapsed() >= Duration::from_secs(1));

        let mut lingering = scene.start("leasehold run --at-least 1h job -- touch ran");
        scene.until_exists("ran");
        scene.run("leasehold run --wait 500ms job -- true").expect(75);
        assert!(lingering.is_running());
        lingering.end(Signal::TERM).expect(0);
        assert!(scene.claims().is_empty());
    });
}

#[test]
fn it_works_without_an_environment_a_terminal_or_streams_as_under_cron() {
    on_each_store(LONG, |scene| {
        let program = crate::scene::PROGRAM;
        let run = format!("env -i setsid -w '{program}' --config locks.toml run job -- /bin/touch ran");
        scene.run(&format!("{run} <&- >&- 2>&-")).expect(0);
        assert!(scene.path("ran").exists());
    });
}

#[test]
fn a_reader_that_leaves_the_pipe_ends_the_command() {
    let scene = Scene::new(&REDIS, LONG);
    let ended = scene.run("bash -o pipefail -c 'leasehold run job -- yes | head -1'").expect(141);
    assert_eq!((&*ended.out, &*ended.err), ("y\n", ""));
    assert!(scene.claims().is_empty());
}

#[test]
fn a_store_that_is_down_or_silent_is_unavailable() {
    on_each_store(LONG, |scene| {
        for fault in [leasehold_testbed::Link::cut, leasehold_testbed::Link::silence] {
            fault(&scene.link);
            scene.run("leasehold -c linked.toml run job -- touch ran").expect(69).saying("unavailable");
            scene.run("leasehold -c linked.toml run --wait 200ms job -- touch ran").expect(69);
            scene.link.heal();
        }
        assert!(!scene.path("ran").exists());
    });
}

#[test]
fn a_release_that_goes_unanswered_keeps_the_commands_status() {
    on_each_store(LONG, |scene| {
        scene.write("job", "touch began; until [ -e go ]; do sleep 0.02; done; exit 5");
        let run = scene.start("leasehold -c linked.toml run job -- sh job");
        scene.until_exists("began");
        scene.link.silence();
        scene.write("go", "");
        run.wait().expect(5).saying("after the command had ended");
    });
}

#[test]
fn a_refused_login_is_denied_and_shows_no_password() {
    for topology in [Topology::redis(), Topology::etcd(1), Topology::zookeeper(1)] {
        let store = start(topology.auth());
        let scene = Scene::new(&store, LONG);
        scene.run("leasehold run job -- true").expect(0);
        scene.write(
            "locks.toml",
            scene.read("locks.toml").replace(Credentials::CLIENT.password, "marker-3c1e"),
        );
        // ZooKeeper takes any login for a namespace that is new, as the one of `verify` is.
        let verify = (store.store() != Store::ZooKeeper).then_some("verify");
        for action in ["run job -- true", "list", "check"].into_iter().chain(verify) {
            let ended = scene.run(&format!("leasehold {action}")).expect(77);
            assert!(!format!("{ended:?}").contains("marker-3c1e"), "{ended:?}");
        }
    }
}

#[test]
fn hup_stays_ignored_under_nohup() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", "touch began; until [ -e go ]; do sleep 0.02; done; kill -HUP $$; exit 4");
    let mut run = scene.start("nohup leasehold run job -- sh job");
    scene.until_exists("began");
    run.signal(Signal::HUP);
    scene.write("go", "");
    until("the end", || !run.is_running());
    run.wait().expect(4);
}

#[test]
fn user_signals_reach_the_command_alone_and_end_no_wait() {
    let scene = Scene::new(&REDIS, LONG);
    let traps = "trap 'touch 1' USR1; trap 'touch 2' USR2";
    scene.write("job", format!("{traps}; touch began; until [ -e go ]; do sleep 0.05 || exit 9; done"));
    let holder = scene.start("leasehold run job -- sh job");
    scene.until_exists("began");
    let waiter = scene.claim("--label 'nightly report' job");
    for (signal, file) in [(Signal::USR1, "1"), (Signal::USR2, "2")] {
        waiter.signal(signal);
        holder.signal(signal);
        scene.until_exists(file);
    }
    scene.write("go", "");
    holder.wait().expect(0);
    assert_eq!(scene.claims()[0]["label"], "nightly report");
    waiter.end(Signal::TERM).expect_death(Signal::TERM);
}
