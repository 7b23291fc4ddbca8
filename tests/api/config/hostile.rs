//! Any input gets a config or a short refusal, with no panic and no secret.

use leasehold::{Config, ErrorKind, Locks, Result};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{SECRET, addresses, store};

/// The refusal, if it was one.
fn outcome(config: Result<Config>) -> Option<String> {
    let made = config.and_then(|config| {
        assert!(!format!("{config:?}").contains(SECRET), "{config:?}");
        Locks::builder(config).build()
    });
    let error = made.err()?;
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{message}");
    assert!(message.chars().count() < 700 && !message.contains(char::is_control), "{message}");
    assert!(!message.contains(SECRET), "{message}");
    Some(message)
}

#[test]
fn what_would_exhaust_the_memory_or_the_stack_is_refused() {
    let memory = "[stores.default]\nbackend = 'memory'\n";
    let dotted = format!("{{{}a = ", "a.".repeat(60));
    for (toml, cause) in [
        ("stores.a.url = 'memory://?a[2000000000]=1'".into(), "gap"),
        (format!("stores.a.url = 'memory://?{}a=1'", "a.".repeat(5_000)), "unknown key"),
        ((0..5_000).map(|key| format!("stores.s{key}.backend = 'memory'\n")).collect(), "at most 4096"),
        (format!("stores.a.url = 'zk://{}/{}'", "h,".repeat(100_000), "p".repeat(200_000)), "16 KiB"),
        (format!("{}a = 1", "a.".repeat(10_000)), "too deeply"),
        (format!("a = {}", "[".repeat(10_000)), "too deeply"),
        (format!("a = {}1{}", dotted.repeat(60), "}".repeat(60)), "too deeply"),
        ((0..20_000).map(|key| format!("k{key}{} = 1\n", ".a".repeat(20))).collect(), "too many tables"),
        (format!("{memory}ttl = '18446744073709551615s 1000000000ns'"), "too large"),
        (format!("{memory}ttl = '1{}'", "x".repeat(900_000)), "stores.default.ttl"),
        (format!("{memory}\"a\\nb\" = 1"), "unknown key"),
        (format!("{memory}password = 12345678901234567890123"), "password: expected text in quotes"),
    ] {
        let message = outcome(Config::from_toml(&toml)).unwrap();
        assert!(message.contains(cause), "{cause}: {message}");
    }
    let aliases =
        (1..10).map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{}, ", level - 1).repeat(9)));
    for yaml in [
        format!("k0: &k0 [a]\n{}", String::from_iter(aliases)),
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(10_000)),
        format!("a: {}", "[".repeat(10_000)),
        "- ".repeat(10_000),
    ] {
        let message = outcome(Config::from_yaml(&yaml)).unwrap();
        assert!(message.contains("too deeply") || message.contains("limit"), "{message}");
    }
}

#[test]
fn a_connection_string_is_not_taken_for_hosts() {
    for form in [
        "h:6380,password=PW,ssl=True",
        "h:6380, ssl=True, Password = a@PW",
        "a,b,user=PW",
        "a,b,$PW",
        "rediss://a,b,password=PW",
    ] {
        let keys = format!("mode = 'redlock'\nendpoints = '{}'", form.replace("PW", SECRET));
        let message = store("redis", &keys).unwrap_err().to_string();
        assert!(message.contains("`password`") && !message.contains(SECRET), "{message}");
    }
}

/// Text made of the pieces that mean something to a parser, and of a few that do not.
fn soup(pieces: &'static str, most: usize) -> impl Strategy<Value = String> {
    let known = select(pieces.split('·').collect::<Vec<_>>()).prop_map(String::from);
    prop::collection::vec(prop_oneof![12 => known, 1 => any::<char>().prop_map(String::from)], 0..most)
        .prop_map(|all| all.concat())
}

const SYNTAX: &str = "stores·routes·default·backend·memory·url·memory://·ttl·tls·prefix·store·generation·.·.·[·]·[0]·[-1]·\
                      {·}·,·=· = ·: ·- ·\n·\n  ·'·\"·&a ·*a·<<·!!int ·!x ·? ·|·---·#·1·1s·1e999·0x·~·NULL·true·\\·é";
const ADDRESS: &str =
    "h·a-b.c·127.0.0.1·[::1]·[·]·:·:1·:99999·,·/·2·@·?·#·%·%2F·%ff·=·&·ttl=·1s· ·redis://·é";
const SCHEMES: &str = "redis·rediss+cluster·redis+sentinel·etcd·zk·postgres·memory·mine·";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_a_config_or_is_refused(before in soup(SYNTAX, 12), after in soup(SYNTAX, 12)) {
        for head in ["", "[stores.default]\nbackend = 'memory'\n"] {
            outcome(Config::from_toml(&format!("{head}{before}{after}")));
            outcome(Config::from_toml(&format!("{before:?} = {after:?}\n{head}")));
        }
        for head in ["", "stores:\n default:\n  backend: memory\n  "] {
            outcome(Config::from_yaml(&format!("{head}{before}{after}")));
        }
    }

    #[test]
    fn a_password_that_breaks_the_syntax_is_not_shown(
        before in soup("'·\"·[·{·&·*·!·!!int ·%·@·|·>·\\·1·-·: ", 3),
        after in soup("'·\"·]·}·: ·#·\\·1", 3),
    ) {
        prop_assume!(!before.contains(['\n', '\r']));
        outcome(Config::from_toml(&format!("[stores.default]\nbackend = 'memory'\npassword = {before}{SECRET}{after}")));
        outcome(Config::from_yaml(&format!("stores:\n default:\n  backend: memory\n  password: {before}{SECRET}{after}")));
    }

    #[test]
    fn no_url_shows_its_password(
        scheme in select(SCHEMES.split('·').collect::<Vec<_>>()),
        (before, after, rest) in (soup(ADDRESS, 3), soup(ADDRESS, 3), soup(ADDRESS, 6)),
    ) {
        outcome(Config::from_url(&format!("{scheme}://user:{before}{SECRET}{after}@h{rest}")));
    }

    #[test]
    fn endpoints_are_refused_or_are_hosts_that_read_back_alike(text in soup(ADDRESS, 8)) {
        if let Ok(first) = store("redis", &format!("endpoints = {text:?}")) {
            let written = addresses(&first).replace(' ', ",");
            prop_assert!(written.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[],".contains(c)), "{}", written);
            prop_assert_eq!(store("redis", &format!("endpoints = '{written}'")).unwrap().endpoints, first.endpoints);
        }
    }

    #[test]
    fn any_text_is_a_duration_or_is_refused(text in soup("0·1·25·1.5·.· ·s·m·M·ms·ns·µs·h·years·x·999999999·18446744073709551614", 7)) {
        if let Ok(duration) = leasehold::parse_duration(&text) {
            prop_assert!(!text.contains("years") && (duration.is_zero() || text.contains(char::is_alphabetic)));
        }
    }
}
