//! What becomes of the processes that a command leaves behind when it ends by itself.

use crate::scene::{LONG, REDIS, Scene};

#[test]
fn output_that_is_still_on_its_way_is_written_whole() {
    let scene = Scene::new(&REDIS, LONG);
    let jobs = [
        "seq 200000 > >(gzip >$0)",
        "seq 200000 > >(gzip >$0); exit 3",
        "(sleep 0.2; seq 200000 | gzip >$0) &",
        // Longer than other leftovers are given.
        "seq 200000 > >(all=$(cat); sleep 4; echo \"$all\" | gzip >$0)",
        // Another leftover keeps the pipe open.
        "exec > >(gzip >$0); sleep 600 & seq 200000",
    ];
    let start = |(index, job)| scene.start(&format!("leasehold run {index} -- bash -c '{job}' {index}.gz"));
    let runs: Vec<_> = jobs.iter().enumerate().map(start).collect();
    for (index, run) in runs.into_iter().enumerate() {
        run.wait().expect(if index == 1 { 3 } else { 0 });
        let lines = scene.run(&format!("zgrep -c . {index}.gz")).out;
        assert_eq!(lines, "200000\n", "{}", jobs[index]);
    }
}

#[test]
fn what_does_not_finish_is_dead_before_the_release() {
    let scene = Scene::new(&REDIS, LONG);
    let jobs = [
        ("sleep 600 &", 0),
        ("timeout 1h sleep 600 &", 0),
        ("(trap \"\" TERM; sleep 600 | cat) &", 0),
        ("setsid sleep 600 & exit 3", 3),
        ("setsid sleep 600 & kill -KILL $$", 137),
    ];
    let start = |(index, (job, _)): (usize, &(&str, i32))| {
        scene.start(&format!("leasehold run {index} -- sh -c 'exec 9>{index}; flock 9; {job}'"))
    };
    let runs: Vec<_> = jobs.iter().enumerate().map(start).collect();
    for (index, run) in runs.into_iter().enumerate() {
        let ended = run.wait().expect(jobs[index].1);
        scene.run(&format!("flock --nonblock {index} true")).expect(0);
        ended.saying("left processes behind");
    }
}

#[test]
fn a_daemon_of_a_command_that_succeeded_lives_on() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("daemon", "until [ -e go ]; do sleep 0.02; done; leasehold run job -- touch lived");
    let ended = scene.run("leasehold run job -- setsid --fork timeout 40 sh daemon").expect(0);
    assert_eq!(ended.err, "");
    assert!(scene.claims().is_empty());
    scene.write("go", "");
    scene.until_exists("lived");
}
