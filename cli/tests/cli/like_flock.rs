//! A calling shell sees of `run` what it sees of the real `flock`.

use rustix::process::Signal;

use crate::scene::{LONG, REDIS, Scene};

/// Each goes in front of a command.
pub const WRAPPERS: [&str; 2] = ["flock file", "leasehold run job --"];

#[test]
fn the_command_inherits_and_returns_the_same() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("no-shebang", "echo as a shell script");
    scene.run("chmod +x no-shebang").expect(0);
    for script in [
        "$RUN sh -c 'exit 200'",
        "$RUN sh -c 'kill -TERM $$'",
        "$RUN sh -c 'kill -INT $$'",
        "$RUN ./no-shebang",
        "$RUN printf '%q\\n' $'\\xff\\n' ''",
        "printf 'a\\nb\\n' | { $RUN sh -c 'read line; echo $line'; cat; }",
        "$RUN sh -c 'cat <&3; echo four >&4; cat <&9' 3<<<three 4>&1 9<<<nine",
        "$RUN cat <(echo substituted)",
        "$RUN find /proc/self/fd/ -lname 'socket:*' -o -lname 'pipe:*' -o -lname 'anon_inode:*' | wc -l",
        "umask 027; ulimit -n 200; $RUN sh -c 'umask; ulimit -n; ulimit -c; pwd; nice'",
        "$RUN grep -E 'Sig(Ign|Blk)' /proc/self/status",
        "trap '' HUP INT QUIT TERM USR1 PIPE TSTP TTOU; $RUN grep -E 'Sig(Ign|Blk)' /proc/self/status",
        "env --block-signal=TERM,USR2 $RUN grep -E 'Sig(Ign|Blk)' /proc/self/status",
        "env --ignore-signal=CHLD $RUN sh -c 'exit 3'",
        "$RUN grep SigIgn /proc/self/status & wait $!",
    ] {
        let [with_flock, with_run] = WRAPPERS.map(|wrapper| {
            scene.write("script", format!("RUN='{wrapper}'\n{script}"));
            let ended = scene.run("bash script");
            (ended.status, ended.out, ended.err)
        });
        assert_eq!(with_run, with_flock, "{script}");
    }
}

#[test]
fn it_dies_by_the_signal_that_it_was_sent() {
    let scene = Scene::new(&REDIS, LONG);
    for wrapper in WRAPPERS {
        for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
            let run = scene
                .start(&format!("{wrapper} sh -c 'touch began; while [ -e began ]; do sleep 0.02; done'"));
            scene.until_exists("began");
            let ended = run.end(signal);
            // That ends the command which `flock` leaves running.
            scene.run("sh -c 'rm began; flock file true'").expect(0);
            ended.expect_death(signal);
        }
    }
    assert!(scene.claims().is_empty());
}
