//! Durations, as the config, the command and the `locked` macro all read them.

use std::time::Duration;

use leasehold::{Config, parse_duration};

#[test]
fn a_duration_is_the_sum_of_its_terms() {
    for (text, milliseconds) in [
        ("0", 0),
        ("500ms", 500),
        (" 30 s\r", 30_000),
        ("30S", 30_000),
        ("1m30s", 90_000),
        ("5 MIN 1 sec", 301_000),
        ("1.5h", 5_400_000),
        ("1w 1day", 691_200_000),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
    }
}

#[test]
fn a_duration_that_could_be_misread_is_refused() {
    for (text, cause) in [
        ("5M", "m for minutes"),
        ("5M30s", "m for minutes"),
        ("1h 5 M", "m for minutes"),
        ("1 5s", "with a unit"),
        ("1. 5s", "with a unit"),
        ("1,5s", "with a unit"),
        ("1m30", "with a unit"),
        ("30", "with a unit"),
        ("-1s", "with a unit"),
        ("s", "with a unit"),
        ("", "with a unit"),
        ("1s 500m", "largest first"),
        ("5m 5min", "largest first"),
        ("1month", "write days"),
        ("1y", "write days"),
        ("18446744073709551615s 1000000000ns", "too large"),
    ] {
        let route = format!("routes = [{{prefix = 'a', store = 'b', max_hold = '{text}'}}]");
        let refusal = Config::from_toml(&route).expect_err(text).to_string();
        assert!(refusal.starts_with("routes[0].max_hold") && refusal.contains(cause), "{text}: {refusal}");
    }
}
