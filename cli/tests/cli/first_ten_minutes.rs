//! The commands of the manual's first page print what it shows.

use leasehold_testbed::Topology;

use crate::scene::{LONG, Scene, start};

const PAGE: &str = include_str!("../../../docs/first-ten-minutes.md");

/// What stays of a line from one run to the next: no numbers, and no width of a column.
fn shape(line: &str) -> String {
    let words = line.split(|letter: char| letter.is_ascii_digit() || letter.is_whitespace());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// A line `…` stands for lines that are left out.
fn shows(shown: &str, printed: &str) -> bool {
    let mut printed = printed.lines().map(shape);
    if shown.contains('…') {
        shown.lines().filter(|line| line.trim() != "…").all(|line| printed.any(|it| it == shape(line)))
    } else {
        printed.eq(shown.lines().map(shape))
    }
}

#[test]
fn its_commands_print_what_it_shows_and_tokens_rise() {
    let (redis, etcd) = (start(Topology::redis()), start(Topology::etcd(1)));
    let scene = Scene::new(&redis, LONG);
    let page = PAGE
        .replace("127.0.0.1:6379", &redis.member(0).address())
        .replace("127.0.0.1:2379", &etcd.member(0).address());
    let blocks = |fence| page.split(fence).skip(1).map(|rest| rest.split_once("```").unwrap().0);
    scene.write("moving.toml", blocks("```toml\n").next().unwrap());
    let host = scene.run("uname -n").expect(0).out;

    let (mut exports, mut tokens, mut wrong) = (String::new(), Vec::new(), String::new());
    for step in blocks("```console\n").flat_map(|block| block.split("$ ").skip(1)) {
        let (command, shown) = step.split_once('\n').unwrap();
        if command.starts_with("export ") {
            exports = command.into();
            continue;
        }
        scene.write("step", format!("unset LEASEHOLD_CONFIG\n{exports}\n{command} 2>&1"));
        let printed = scene.run("sh step").out.replace(host.trim(), "web-1");
        tokens.extend(printed.trim().parse::<u64>());
        if !shows(shown, &printed) {
            wrong += &format!("$ {command}\n{printed}");
        }
    }
    assert!(wrong.is_empty(), "the page differs from:\n{wrong}");
    assert!(matches!(tokens[..], [on_redis, on_etcd] if on_redis < on_etcd), "{tokens:?}");
}
