//! No process of a command outlives its lock.
//!
//! Each process of a command has a file lock open, which is free only once they are all dead. The next holder's
//! command fails unless it is.

use std::time::Duration;

use leasehold_testbed::{Credentials, Topology, block_on};
use rustix::process::{Pid, Signal, kill_process};

use crate::scene::{LONG, Process, REDIS, SHORT, Scene, on_each_store, start, until};

/// Descendants that ignore every signal that they can: one in the command's group, one in the group that `timeout`
/// makes, and an orphan in a session of its own.
const STUBBORN: &str = r#"
    exec 9>alive; flock 9
    echo $PPID >guardian
    rm -f ready-*
    stubborn='trap "" TERM INT HUP QUIT; touch ready-$0; sleep 60'
    sh -c "$stubborn" child &
    timeout 1h sh -c "$stubborn" group &
    (setsid sh -c "$stubborn" session &)
    until [ -e ready-child -a -e ready-group -a -e ready-session ]; do sleep 0.02; done
    touch began
"#;

fn hold_stubbornly(scene: &Scene, run: &str, then: &str) -> Process {
    let _ = std::fs::remove_file(scene.path("began"));
    scene.write("job", format!("{then}\n{STUBBORN}\nwait"));
    let holder = scene.start(&format!("{run} -- sh job"));
    scene.until_exists("began");
    holder
}

fn successor(scene: &Scene, name: &str) -> Process {
    let before = scene.claims().len();
    let waiter = scene.start(&format!("leasehold run {name} -- flock --nonblock alive true"));
    until("the successor's claim", || scene.claims().len() > before);
    waiter
}

#[test]
fn every_descendant_is_dead_before_the_next_grant_when_the_link_goes_silent() {
    on_each_store(SHORT, |scene| {
        let holder = hold_stubbornly(scene, "leasehold -c linked.toml run job", "trap 'touch warned' TERM");
        let next = successor(scene, "job");
        scene.link.silence();
        next.wait().expect(0);
        holder.wait().expect(76).saying("was lost");
        assert!(scene.path("warned").exists(), "TERM comes before KILL");
    });
}

#[test]
fn an_outage_of_a_quarter_of_the_ttl_stops_nothing() {
    on_each_store(Duration::from_secs(8), |scene| {
        scene.write("job", "touch began; sleep 8");
        let holder = scene.start("leasehold -c linked.toml run job -- sh job");
        scene.until_exists("began");
        std::thread::sleep(Duration::from_millis(1500));
        scene.link.cut();
        std::thread::sleep(Duration::from_secs(2));
        scene.link.heal();
        holder.wait().expect(0);
    });
}

#[test]
fn each_signal_is_forwarded_and_every_descendant_is_dead_before_the_release() {
    on_each_store(LONG, |scene| {
        for (signal, name) in
            [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::QUIT, "QUIT")]
        {
            let holder = hold_stubbornly(
                scene,
                "leasehold run --kill-after 200ms job",
                &format!("trap 'exit 0' {name}"),
            );
            let next = successor(scene, "job");
            holder.end(signal).expect(0);
            next.wait().expect(0);
        }
    });
}

#[test]
fn the_guardian_ends_every_descendant_when_run_is_killed_or_frozen() {
    on_each_store(SHORT, |scene| {
        for signal in [Signal::KILL, Signal::STOP] {
            let holder = hold_stubbornly(scene, "leasehold run job", "");
            let next = successor(scene, "job");
            holder.signal(signal);
            next.wait().expect(0);
            if signal == Signal::STOP {
                holder.end(Signal::CONT).expect(76);
            }
        }
    });
}

#[test]
fn the_command_is_dead_before_the_release_when_its_guardian_is_killed_or_frozen() {
    let scene = Scene::new(&REDIS, LONG);
    for (signal, status) in [(Signal::KILL, 71), (Signal::STOP, 76)] {
        let holder = hold_stubbornly(&scene, "leasehold run --max-hold 4s job", "");
        let next = successor(&scene, "job");
        let guardian = Pid::from_raw(scene.read("guardian").trim().parse().unwrap()).unwrap();
        kill_process(guardian, signal).unwrap();
        next.wait().expect(0);
        holder.wait().expect(status);
    }
}

#[test]
fn term_reaches_each_process_once_in_whatever_group() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("worker", "trap 'echo $1 >>got' TERM; sleep 60 & touch $1; wait; sleep 0.3");
    scene.write(
        "job",
        "trap : TERM; setsid sh worker far & leasehold run inner -- sh worker nested & wait; wait",
    );
    let holder = scene.start("leasehold run job -- sh job");
    scene.until_exists("far");
    scene.until_exists("nested");
    holder.end(Signal::TERM);
    let got = scene.read("got");
    assert!(got == "far\nnested\n" || got == "nested\nfar\n", "{got}");
}

#[test]
fn a_nested_command_is_dead_before_the_outer_lock_passes_on() {
    on_each_store(SHORT, |scene| {
        let inner = "outer -- leasehold -c locks.toml run inner";
        let holder = hold_stubbornly(scene, &format!("leasehold run {inner}"), "");
        let next = successor(scene, "outer");
        holder.signal(Signal::KILL);
        next.wait().expect(0);
        until("both claims to expire", || scene.claims().is_empty());

        let holder = hold_stubbornly(scene, &format!("leasehold -c linked.toml run {inner}"), "trap '' TERM");
        let next = successor(scene, "outer");
        scene.link.silence();
        next.wait().expect(0);
        holder.wait().expect(76);
    });
}

#[test]
fn max_hold_ends_every_descendant_before_it_frees_the_lock() {
    on_each_store(LONG, |scene| {
        let holder = hold_stubbornly(scene, "leasehold run --max-hold 3s job", "trap '' TERM");
        scene.run("leasehold run job -- flock --nonblock alive true").expect(0);
        holder.wait().expect(76).saying("hold");
    });
}

#[test]
fn an_evicted_holders_command_is_dead_before_the_next_grant() {
    on_each_store(SHORT, |scene| {
        let holder = hold_stubbornly(scene, "leasehold run --kill-after 1s job", "trap '' TERM");
        let next = successor(scene, "job");
        let token = scene.claims()[0]["token"].as_str().unwrap().to_owned();
        let evict = format!("leasehold evict job --token {token}");
        scene.run(&evict).expect(0);
        scene.run(&evict).expect(1).saying("no claim with token");
        next.wait().expect(0);
        holder.wait().expect(76).saying("removed");
    });
}

#[test]
fn a_kill_after_that_the_ttl_has_no_room_for_is_refused() {
    let scene = Scene::new(&REDIS, SHORT);
    scene.run("leasehold run --kill-after 5s job -- touch ran").expect(2).saying("a ttl of at least 15s");
    assert!(!scene.path("ran").exists() && scene.claims().is_empty());
    scene.run("env LEASEHOLD__STORES__DEFAULT__TTL=15s leasehold run --kill-after 5s job -- true").expect(0);
}

#[test]
fn a_stopped_command_is_told_why() {
    let redis = start(Topology::redis().auth());
    let scene = Scene::new(&redis, SHORT);
    scene.write(
        "locks.toml",
        scene.read("locks.toml") + "[[routes]]\nprefix = 'brief'\nstore = 'default'\nmax_hold = '2s'",
    );
    let ended = scene.run("leasehold run brief -- sleep 600").expect(76).saying("its route's max_hold");
    assert!(!ended.err.contains("renewed"), "{}", ended.err);

    let holder = hold_stubbornly(&scene, "leasehold run job", "");
    let user = Credentials::CLIENT.username;
    for command in [format!("ACL SETUSER {user} resetpass >other"), format!("CLIENT KILL USER {user}")] {
        block_on(redis.member(0).redis_command::<()>(&command)).unwrap();
    }
    let ended = holder.wait().expect(76).saying("could not be renewed in time").saying("denied access");
    assert!(!ended.err.contains("max_hold"), "{}", ended.err);
}
