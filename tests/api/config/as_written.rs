//! A value is read as it was written, or refused, wherever the config comes from.

use leasehold::{Config, Locks};
use proptest::prelude::*;
use proptest::sample::select;
use serde::Deserialize;

use super::sources::{Loaded, Sample, report};
use super::{runner, settings, store};

const REFUSED: &str = "refused";

#[derive(Deserialize)]
struct RedisKeys {
    master_name: Option<String>,
    min_replicas: Option<u32>,
}

/// What a backend is given for a key.
fn observe(key: &str, config: Loaded) -> String {
    let Some(seen) = config.ok().and_then(|config| settings(config, "redis").ok()) else {
        return REFUSED.into();
    };
    let own: RedisKeys = seen.options().unwrap();
    let value = match key {
        "namespace" => Some(seen.namespace),
        "password" => seen.password.map(|password| password.expose().into()),
        "master_name" => own.master_name,
        _ => own.min_replicas.map(|count| count.to_string()),
    };
    value.unwrap_or("the default".into())
}

/// The number that TOML, YAML or a person takes a text for.
fn whole_number(text: &str) -> Option<u32> {
    let digits = text.trim_start_matches('+').replace('_', "").to_lowercase();
    let radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)];
    let (digits, radix) =
        radixes.iter().find_map(|(mark, radix)| Some((digits.strip_prefix(mark)?, *radix)))?;
    u32::from_str_radix(digits, radix).ok()
}

/// Text that one format or another gives a type.
fn look_alike() -> impl Strategy<Value = String> {
    let words =
        "true True TRUE off no yes null Null NULL ~ inf .inf nan .NaN 2024-01-02 1979-05-27t07:32:00z 1:30";
    prop_oneof![
        select(words.split(' ').collect::<Vec<_>>()).prop_map(String::from),
        "[+]?0{0,2}[0-9]{1,2}(_[0-9])?",
        "-?[01]\\.[0-9]0?",
        "0[xXob][01]{1,2}F?",
        "[1-9][eE][0-9]",
        "[1-9][0-9]{18,24}",
    ]
}

#[test]
fn any_value_is_read_as_written_or_refused() {
    if report(observe) {
        return;
    }
    let keys = select(&["namespace", "password", "master_name", "min_replicas"][..]);
    let check = |(key, text): (&str, String)| {
        let sample =
            Sample { url: "redis://cache".into(), in_route: false, key: key.into(), text: text.clone() };
        let observe_all = |loaded: Vec<(&'static str, Loaded)>| -> Vec<_> {
            loaded.into_iter().map(|(source, config)| (source, observe(key, config))).collect()
        };
        let mut as_text = observe_all(sample.in_files(false));
        as_text.extend(observe_all(sample.as_text()));
        as_text.push(("a variable", sample.in_variables("any_value_is_read_as_written_or_refused")));
        let expected = if key == "min_replicas" {
            text.parse::<u32>().ok().map(|count| count.to_string())
        } else {
            Some(text.clone())
        };
        for (source, seen) in as_text {
            prop_assert_eq!(seen, expected.as_deref().unwrap_or(REFUSED), "as text in {}", source);
        }

        let written = if key == "min_replicas" {
            whole_number(&text).map(|count| count.to_string())
        } else {
            Some(text.clone())
        };
        for (source, seen) in observe_all(sample.in_files(true)) {
            let is_no_password =
                key == "password" && seen == "the default" && ["null", "~"].contains(&&*text.to_lowercase());
            prop_assert!(
                seen == REFUSED || Some(&seen) == written.as_ref() || is_no_password,
                "{} read {}",
                source,
                seen
            );
        }
        Ok(())
    };
    runner(7, 100).run(&(keys, look_alike()), check).unwrap();
}

#[test]
fn a_bare_word_in_a_file_is_taken_if_it_prints_back_as_written() {
    let namespace = |yaml: &str| {
        let config = Config::from_yaml(&format!("stores: {{é: {{backend: memory, namespace: {yaml}}}}}"));
        config.map(|config| config.namespace("é").unwrap().to_owned()).map_err(|error| error.to_string())
    };
    for text in ["42", "-1", "1.5", "true", "no", "1_000", "2024-01-02", "v1.10"] {
        assert_eq!(namespace(text).as_deref(), Ok(text));
    }
    for text in ["007", "1.10", "0x1F", "1e3", "+1", "True"] {
        assert!(
            namespace(text).unwrap_err().starts_with("stores.é.namespace: is text, so put it in quotes"),
            "{text}"
        );
    }
    assert_eq!(namespace("!ENV NAME").unwrap_err(), "stores.é.namespace: expected text in quotes");
    for (prefix, is_taken) in [("42", true), ("0042", false)] {
        let yaml = format!("stores: {{a: {{backend: memory}}}}\nroutes: [{{prefix: {prefix}, store: a}}]");
        let locks = Config::from_yaml(&yaml).and_then(|config| Locks::builder(config).build());
        assert_eq!(locks.is_ok_and(|locks| locks.guarantees("42/a").is_ok()), is_taken);
    }
    assert_eq!(store("memory", "namespace = 2024-01-02").unwrap().namespace, "2024-01-02");
}

#[test]
fn the_rest_of_an_applications_file_may_have_any_tags_and_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.yaml");
    let rest = "key: !vault a\nlist: !sorted [007, !!int 5, !x {b: ~}]\nblank: !x\nport: 0x50\n";
    std::fs::write(
        &file,
        format!("{rest}app: {{locks: {{stores: {{a: {{url: 'memory://', namespace: 42}}}}}}}}"),
    )
    .unwrap();
    assert_eq!(Config::from_section(&file, "app.locks").unwrap().namespace("a"), Some("42"));
}

#[test]
fn anchors_and_merges_keep_how_a_value_was_written() {
    let namespace = |text: &str| {
        let yaml = format!(
            "stores:\n  a: &shared {{backend: memory, namespace: &name {text}}}\n  b: {{<<: *shared, ttl: 5s}}\n  \
             c: {{backend: memory, namespace: *name}}"
        );
        Config::from_yaml(&yaml)
            .ok()
            .map(|config| ["b", "c"].map(|store| config.namespace(store).unwrap().to_owned()))
    };
    assert_eq!(namespace("42"), Some(["42".into(), "42".into()]));
    assert_eq!(namespace("042"), None);
}

#[test]
fn a_key_without_a_value_is_not_taken_for_its_default() {
    let yaml = |store: &str, route: &str| {
        Config::from_yaml(&format!(
            "stores:\n  default:\n    url: redis://cache\n    {store}\nroutes:\n  - prefix: a\n    store: default\n    {route}"
        ))
    };
    for key in ["namespace", "ttl", "generation", "tls", "min_replicas", "after_data_loss"] {
        let error = yaml(&format!("{key}:"), "").unwrap_err().to_string();
        assert!(error.starts_with(&format!("stores.default.{key}: has no value")), "{error}");
    }
    for key in ["require", "from", "also", "max_hold"] {
        let error = yaml("", &format!("{key}:")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("routes[0].{key}: has no value")), "{error}");
    }
    assert!(yaml("max_waiters: null", "").is_ok());
}

#[test]
fn a_count_is_a_whole_number() {
    for keys in ["min_replicas = 0.4", "min_replicas = -1.0", "max_waiters = 'off'", "generation = true"] {
        let error = store("redis", &format!("endpoints = 'a'\n{keys}")).unwrap_err();
        assert!(error.to_string().contains("expected a whole number"), "{keys}: {error}");
    }
}

#[test]
fn a_key_that_is_given_twice_is_refused_inside_other_settings_too() {
    let json = r#"{"stores": {"default": {"backend": "memory", "namespace": "a", "namespace": "b"}}}"#;
    let error = serde_json::from_str::<Config>(json).unwrap_err();
    assert!(error.to_string().contains("`namespace` is given twice"), "{error}");
}
