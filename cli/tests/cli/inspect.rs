//! `list` and `evict`.

use rustix::process::Signal;
use serde_json::json;

use crate::scene::{LONG, on_each_store, until};

#[test]
fn list_shows_holders_and_then_waiters_under_a_prefix() {
    on_each_store(LONG, |scene| {
        let runs = [scene.claim("jobs/a"), scene.claim("--shared jobs/a"), scene.claim("--permits 3 other")];
        let seen: Vec<_> = scene
            .claims()
            .iter()
            .map(|it| json!([it["name"], it["granted"], it["mode"], it["pid"]]))
            .collect();
        let expected = [
            json!(["jobs/a", true, "exclusive", runs[0].id()]),
            json!(["jobs/a", false, "shared", runs[1].id()]),
            json!(["other", true, "permits", runs[2].id()]),
        ];
        assert_eq!(seen, expected);

        let table = scene.run("leasehold list jobs/").expect(0).saying("run sleep").out;
        let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().take(3).collect()).collect();
        let expected =
            [["NAME", "STATE", "MODE"], ["jobs/a", "held", "exclusive"], ["jobs/a", "waiting", "shared"]];
        assert_eq!(rows, expected);
    });
}

#[test]
fn control_characters_never_reach_the_terminal() {
    on_each_store(LONG, |scene| {
        let name = "a\u{1b}[2J\u{9b}\t\r\n\u{7f}b";
        let _holder = scene.claim(&format!("'{name}'"));
        assert_eq!(scene.claims()[0]["name"], name);
        for action in ["list".into(), "list --json".into(), format!("run -n '{name}' -- true")] {
            let ended = scene.run(&format!("leasehold {action}"));
            let text = ended.out + &ended.err;
            assert!(text.contains("[2J") && text.lines().count() <= 2, "{text:?}");
            assert!(!text.replace('\n', "").contains(char::is_control), "{text:?}");
        }
    });
}

#[test]
fn evict_now_removes_the_claim_with_that_token_and_no_other() {
    on_each_store(LONG, |scene| {
        let _runs = [scene.claim("job"), scene.claim("job")];
        let tokens: Vec<_> = scene.claims().iter().map(|claim| claim["token"].clone()).collect();
        let evict = format!("leasehold evict --now job --token {}", tokens[0]);
        scene.run(&evict).expect(0);
        scene.run(&evict).expect(1).saying("no claim with token");
        let left: Vec<_> =
            scene.claims().iter().map(|it| (it["token"].clone(), it["granted"].clone())).collect();
        assert_eq!(left, [(tokens[1].clone(), json!(true))]);
    });
}

#[test]
fn the_time_held_leaves_out_the_wait() {
    on_each_store(LONG, |scene| {
        let (first, _second) = (scene.claim("job"), scene.claim("job"));
        let millis = |place: usize, key: &str| scene.claims()[place][key].as_u64();
        until("a long wait", || millis(1, "age_ms") > Some(2000));
        assert_eq!(millis(1, "held_ms"), None);
        first.end(Signal::TERM);
        until("the time held to show", || {
            let claim = &scene.claims()[0];
            claim["held_ms"].as_u64().is_some_and(|held| Some(held + 1500) < claim["age_ms"].as_u64())
        });
    });
}
