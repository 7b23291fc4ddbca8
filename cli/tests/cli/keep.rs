//! `keep`: a singleton, and partitions.

use std::collections::BTreeMap;

use rustix::process::Signal;

use crate::scene::{LONG, Process, REDIS, SHORT, Scene, on_each_store, until};

/// It notes an overlap with any process of an earlier owner. One of its own is outside its session, and ignores TERM.
const WORKER: &str = r#"
    part=${LEASEHOLD_PARTITION:-whole}
    exec 9>alive-$part; flock --nonblock 9 || touch overlap
    trap 'touch warned-$1; exit 0' TERM
    setsid sh -c 'trap "" TERM; echo "$0" >>starts; exec sleep 60' "$part $1 $LEASEHOLD_FENCING_TOKEN" &
    wait
"#;

fn replica(scene: &Scene, options: &str, host: &str) -> Process {
    scene.start(&format!("leasehold keep --kill-after 200ms {options} -- sh worker {host}"))
}

/// The host that last started each partition. It checks that no two overlapped, and that tokens rose.
fn owners(scene: &Scene) -> Vec<String> {
    let mut last = BTreeMap::new();
    for line in scene.read("starts").lines() {
        let [part, host, token] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let token: u64 = token.parse().unwrap();
        let earlier = last.insert(part.to_owned(), (host.to_owned(), token));
        assert!(earlier.is_none_or(|(_, earlier)| earlier < token), "{line}");
    }
    assert!(!scene.path("overlap").exists());
    last.into_values().map(|(host, _)| host).collect()
}

#[test]
fn term_stops_the_command_and_hands_over_at_once() {
    on_each_store(LONG, |scene| {
        scene.write("worker", WORKER);
        let first = replica(scene, "job", "a");
        until("a leader", || owners(scene) == ["a"]);
        let second = replica(scene, "job", "b");
        until("a follower", || scene.claims().len() == 2);
        assert_eq!(scene.claims()[0]["label"], "keep sh");
        first.end(Signal::TERM).expect(0);
        assert!(scene.path("warned-a").exists());
        until("a new leader", || owners(scene) == ["b"]);
        second.end(Signal::INT).expect_death(Signal::INT);
        scene.run("flock --nonblock alive-whole true").expect(0);
        assert!(scene.claims().is_empty());
    });
}

#[test]
fn it_stops_the_command_in_an_outage_and_starts_it_again_afterwards() {
    let scene = Scene::new(&REDIS, SHORT);
    scene.write("worker", WORKER);
    let cut_off = replica(&scene, "-c linked.toml job", "a");
    until("a leader", || owners(&scene) == ["a"]);
    let other = replica(&scene, "job", "b");
    scene.link.silence();
    until("a new leader", || owners(&scene) == ["b"]);
    assert!(scene.path("warned-a").exists());
    scene.link.heal();
    other.signal(Signal::KILL);
    until("the first again", || owners(&scene) == ["a"]);
    cut_off.end(Signal::TERM).expect(0).saying("was lost");
}

#[test]
fn an_evicted_command_is_dead_before_its_successor_starts() {
    let scene = Scene::new(&REDIS, SHORT);
    scene.write("worker", WORKER);
    let _first = replica(&scene, "job", "a");
    until("a leader", || owners(&scene) == ["a"]);
    let _second = replica(&scene, "job", "b");
    until("a follower", || scene.claims().len() == 2);
    let token = scene.claims()[0]["token"].as_str().unwrap().to_owned();
    scene.run(&format!("leasehold evict job --token {token}")).expect(0);
    until("a new leader", || owners(&scene) == ["b"]);
    assert!(scene.path("warned-a").exists());
}

#[test]
fn a_command_that_ends_is_logged_and_started_again() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", "echo >>runs; [ $(wc -l <runs) = 2 ] || exit 7");
    let keep = scene.start("leasehold keep job -- sh job");
    until("three runs", || scene.read("runs").len() >= 3);
    keep.end(Signal::TERM).expect(0).saying("exited with status 7");
}

#[test]
fn partitions_are_shared_evenly_and_move_only_when_their_commands_are_dead() {
    on_each_store(LONG, |scene| {
        scene.write("worker", WORKER);
        let share = |host: &str| owners(scene).iter().filter(|owner| *owner == host).count();
        let first = replica(scene, "--partitions 4 orders", "a");
        until("one owner", || share("a") == 4);
        let second = replica(scene, "--partitions 4 orders", "b");
        until("even shares", || share("a") == 2 && share("b") == 2);
        first.end(Signal::TERM).expect(0);
        until("the other owner", || share("b") == 4);
        assert_eq!(scene.read("starts").lines().count(), 8);
        second.end(Signal::TERM).expect(0);
        for index in 0..4 {
            assert!(scene.path(&format!("alive-{index}")).exists());
            scene.run(&format!("flock --nonblock alive-{index} true")).expect(0);
        }
    });
}

#[test]
fn user_signals_reach_every_command_and_one_guardians_death_spares_the_others() {
    let scene = Scene::new(&REDIS, LONG);
    let job = "part=$LEASEHOLD_PARTITION; trap 'touch got-$part' USR1; echo $PPID >>guardians-$part
        while :; do sleep 0.05; done";
    scene.write("job", job);
    let keep = scene.start("leasehold keep --partitions 2 orders -- sh job");
    let starts = || [0, 1].map(|index| scene.read(&format!("guardians-{index}")).lines().count());
    until("both commands", || starts() == [1, 1]);
    scene.run("sh -c 'kill -KILL $(cat guardians-0)'").expect(0);
    until("a restart", || starts()[0] == 2);
    keep.signal(Signal::USR1);
    scene.until_exists("got-0");
    scene.until_exists("got-1");
    assert_eq!(starts(), [2, 1]);
    keep.end(Signal::TERM).expect(0).saying("guardian");
}

#[test]
fn what_can_never_work_ends_it_at_the_start() {
    let scene = Scene::new(&REDIS, SHORT);
    for action in ["keep", "keep --partitions 2", "schedule '0 0 1 1 *'"] {
        scene
            .run(&format!("leasehold {action} --kill-after 5s job -- touch ran"))
            .expect(2)
            .saying("--kill-after");
        scene
            .run(&format!("leasehold --url memory:// {action} job -- touch ran"))
            .expect(78)
            .saying("memory");
    }
    scene.run("leasehold run job -- leasehold keep job -- touch ran").expect(2).saying("wait for itself");
    scene.run("leasehold keep --partitions 0 job -- touch ran").expect(2).saying("--partitions");
    assert!(!scene.path("ran").exists());
}
