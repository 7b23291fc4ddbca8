//! The runbook of a move, from Redis to etcd.

use rustix::process::Signal;

use crate::scene::{ETCD, LONG, REDIS, Scene, until};

const RUNBOOK: &str = include_str!("../../../docs/moving-stores.md");

/// Writes `old.toml`, `moving.toml`, `new.toml` and `back.toml`, with the routes that the runbook shows.
fn fleet() -> Scene<'static> {
    let scene = Scene::new(&REDIS, LONG);
    let old = scene.read("locks.toml");
    let stores = format!("{old}[stores.money]\n{}generation = 1\n", ETCD.store_table(&scene.namespace, LONG));
    let samples = RUNBOOK.split("```toml").skip(1).map(|sample| sample.split("```").next().unwrap());
    let routes: Vec<_> = samples.map(|sample| &sample[sample.find("[[routes]]").unwrap()..]).collect();
    assert_eq!(routes.len(), 3);
    for (file, route) in ["moving.toml", "new.toml", "back.toml"].into_iter().zip(routes) {
        scene.write(file, format!("{stores}{route}"));
    }
    scene.write("old.toml", old);
    scene
}

fn pay(scene: &Scene, config: &str) -> crate::scene::Ended {
    scene.run(&format!("leasehold -c {config}.toml run payments/7 -- printenv LEASEHOLD_FENCING_TOKEN"))
}

fn token(scene: &Scene, config: &str) -> u64 {
    pay(scene, config).expect(0).out.trim().parse().unwrap()
}

#[test]
fn the_runbook_moves_a_prefix_and_moves_it_back() {
    let scene = fleet();
    let mut tokens = vec![token(&scene, "old")];
    scene.run("leasehold -c moving.toml check").expect(0).saying("not started");

    tokens.extend([token(&scene, "moving"), token(&scene, "old")]);
    scene.run("leasehold -c moving.toml check").expect(0).saying("open");
    pay(&scene, "new").expect(78).saying("keep `from");
    scene.run("leasehold -c new.toml check").expect(78);
    scene
        .run("leasehold -c moving.toml run payments/7 -- leasehold -c old.toml run -n payments/7 -- true")
        .expect(75);

    let mut leader = scene.claim("-c moving.toml payments/leader");
    let straggler = scene.claim("-c old.toml payments/slow");
    let cutover = "leasehold --config moving.toml cutover payments/";
    assert!(RUNBOOK.contains(cutover));
    let left = scene.run(&format!("{cutover} --wait 300ms")).expect(75).saying("left: \"payments/slow\"");
    assert!(!left.err.contains("leader"), "{}", left.err);
    scene.run("leasehold -c moving.toml check").expect(0).saying("cutting over");
    let killed = scene.start(cutover);
    until("progress", || killed.said().contains("waiting for 1 claim"));
    killed.end(Signal::KILL);
    tokens.push(token(&scene, "moving"));
    straggler.end(Signal::TERM).expect_death(Signal::TERM);
    scene.run(cutover).expect(0).saying("closed");
    scene.run(cutover).expect(0);

    pay(&scene, "old").expect(78).saying("have moved to store \"money\"");
    scene.run("leasehold -c old.toml run coupons/1 -- true").expect(0);
    scene.run("leasehold -c new.toml run -n payments/leader -- true").expect(75);
    assert!(leader.is_running());
    leader.end(Signal::TERM).expect_death(Signal::TERM);
    tokens.extend([token(&scene, "moving"), token(&scene, "new")]);
    scene.run("leasehold -c new.toml check").expect(0);
    scene.run(&format!("{cutover} --abandon")).expect(78).saying("is closed");

    tokens.push(token(&scene, "back"));
    scene.run("leasehold -c back.toml cutover payments/").expect(0);
    tokens.push(token(&scene, "back"));
    pay(&scene, "new").expect(78).saying("have moved to store \"default\"");
    scene.run("leasehold -c old.toml run coupons/1 -- true").expect(0);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[test]
fn an_abandoned_move_lets_the_old_config_back_in() {
    let scene = fleet();
    let _straggler = scene.claim("-c old.toml payments/slow");
    scene.run("leasehold -c moving.toml cutover --wait 0s payments/").expect(75);
    pay(&scene, "old").expect(78);
    scene.run("leasehold -c moving.toml cutover --abandon payments/").expect(0);
    assert!(token(&scene, "moving") < token(&scene, "old"));
    pay(&scene, "new").expect(78).saying("abandoned");
    scene.run("leasehold -c moving.toml cutover pay").expect(78).saying("payments/");
}

#[test]
fn a_holder_in_both_stores_is_one_row_and_is_evicted_from_both() {
    let scene = fleet();
    let _holder =
        scene.start("leasehold -c moving.toml run payments/7 -- sh -c 'touch began; exec sleep 600'");
    scene.until_exists("began");
    let rows = || {
        scene
            .run("leasehold -c moving.toml list")
            .expect(0)
            .out
            .lines()
            .skip(1)
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let [row] = rows().try_into().unwrap();
    let token = row.split_whitespace().nth(3).unwrap();
    scene.run(&format!("leasehold -c moving.toml evict payments/7 --token {token}")).expect(0);
    assert_eq!(rows(), [""; 0]);
}
