//! Bad usage and bad configs, help, and the samples in the manual.

use crate::scene::{LONG, REDIS, Scene};

const MANUAL: &str = include_str!("../../../docs/command-line.md");

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    let scene = Scene::new(&REDIS, LONG);
    let long_name = format!("run {} -- true", "x".repeat(513));
    for (arguments, cause) in [
        ("run '' -- true", "1 to 512 bytes"),
        (&long_name, "not 513"),
        ("run job", "COMMAND"),
        ("run --wait soon job -- true", "--wait"),
        ("run --wait 99999999d job -- true", "100 years"),
        ("run --wait '18446744073709551615s 1000000000ns' job -- true", "too large"),
        ("run --wait 1s --no-wait job -- true", "--no-wait"),
        ("run --permits 0 job -- true", "--permits"),
        ("run --max-hold 1s --at-least 2s job -- true", "--at-least"),
        ("run --once-per 1h --shared job -- true", "--shared"),
        ("run --once-per 730d job -- true", "366 days"),
        ("evict job", "--token"),
        ("evict job --token many", "--token"),
        ("evict job --mark --now", "--now"),
        ("cutover --wait 1s --abandon x", "--abandon"),
    ] {
        scene.run(&format!("leasehold {arguments}")).expect(2).saying(cause);
    }
    scene.run("env -u LEASEHOLD_CONFIG leasehold list").expect(2).saying("--config");
}

#[test]
fn every_flag_refuses_an_ambiguous_duration() {
    let scene = Scene::new(&REDIS, LONG);
    for duration in ["5M", "5M30s", "'1 5s'", "5"] {
        for flag in ["--wait", "--max-hold", "--at-least", "--once-per", "--kill-after"] {
            scene.run(&format!("leasehold run {flag} {duration} job -- true")).expect(2).saying(flag);
        }
        scene.run(&format!("leasehold cutover --wait {duration} prefix")).expect(2).saying("--wait");
    }
}

#[test]
fn a_bad_config_exits_78_with_one_line() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("typo.toml", scene.read("locks.toml") + "tll = '5s'");
    scene.write(
        "money.toml",
        scene.read("locks.toml") + "[[routes]]\nprefix = 'p'\nstore = 'default'\nrequire = 'cp'",
    );
    for (file, cause) in [("typo.toml", "tll"), ("money.toml", "CP"), ("missing.toml", "missing.toml")] {
        for action in ["run job -- true", "list", "check", "verify"] {
            let ended =
                scene.run(&format!("leasehold -c {file} {action}")).expect(78).saying(cause).saying(file);
            assert_eq!(ended.err.lines().count(), 1, "{}", ended.err);
        }
    }
    scene.write("memory.yml", "stores: {default: {backend: Memory}}");
    scene.run("leasehold -c memory.yml run job -- touch ran").expect(78).saying("memory backend");
    assert!(!scene.path("ran").exists());
}

#[test]
fn help_has_examples_and_needs_no_config() {
    let scene = Scene::new(&REDIS, LONG);
    let bare =
        |arguments: &str| scene.run(&format!("env -u LEASEHOLD_CONFIG leasehold {arguments}")).expect(0);
    for action in [
        "",
        "run",
        "keep",
        "schedule",
        "list",
        "evict",
        "resume",
        "upgrade",
        "cutover",
        "check",
        "verify",
        "sql",
        "completions",
    ] {
        bare(&format!("{action} --help")).saying("Examples:");
    }
    assert_eq!(bare("sql fence").out.trim(), leasehold::sql::FENCE.trim());
    assert_eq!(bare("sql postgres").out.trim(), leasehold::sql::POSTGRES.trim());
    bare("--version").saying(env!("CARGO_PKG_VERSION"));
    scene.write("completions", bare("completions bash").saying("--kill-after").out);
    scene.run("bash -n completions").expect(0);
}

#[test]
fn the_manuals_cron_line_and_systemd_unit_run_their_commands() {
    for start in ["30 2 * * * ", "ExecStart="] {
        let scene = Scene::new(&REDIS, LONG);
        let line = MANUAL.lines().find_map(|line| line.trim().strip_prefix(start)).unwrap();
        let (run, _) = line.split_once(" -- ").unwrap();
        let run = run.replace("/usr/local/bin/", "").replace("/etc/leasehold/", "");
        let _process = scene.start(&format!("{run} -- touch ran"));
        scene.until_exists("ran");
    }
}
