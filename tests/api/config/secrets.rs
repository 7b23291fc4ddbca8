//! Nothing shows a secret, wherever in a config it was put.

use std::io::Read;
use std::net::TcpListener;

use leasehold::{Config, Locks, RouteConfig, StoreConfig};
use proptest::prelude::*;
use proptest::sample::select;

use super::sources::{Loaded, Sample, report};
use super::{SECRET, runner};

/// The keys of a store, each with a scheme whose backend has it.
const STORE_KEYS: [(&str, &str); 4] = [
    ("redis", "url ttl password tls.key_file protocol mode master_name min_replicas sentinel_password_file"),
    ("etcd", "backend namespace generation password_env tls tls.server_name key"),
    ("zk", "endpoints after_data_loss max_waiters password_file auth"),
    ("postgres", "username tls.ca_file failover listen_endpoints sslmode options connect_timeout"),
];
const ROUTE_KEYS: &str = "prefix store from also require max_hold generation";

/// Stands for a key whose name is the secret.
const AS_NAME: &str = "";

/// A password alone is a valid value for these, which are names and are shown as such.
const NAMES: [&str; 4] = ["endpoints", "namespace", "prefix", "username"];

/// The ways in which a password gets to where it should not be. The first has nothing around it.
const FORMS: [&str; 7] = [
    "PW",
    "redis://:PW@cache",
    "postgres://app:PW@db/shop",
    "postgres://db/shop?password=PW",
    "host=db password=PW",
    "3s;password=PW",
    "cache:6380,password=PW,ssl=True",
];

/// All that is shown and logged while a client is made of a config.
fn shown(config: Loaded) -> String {
    let config = match config {
        Ok(config) => config,
        Err(error) => return error,
    };
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.reopen().unwrap());
    let mut shown = tracing::subscriber::with_default(logger.finish(), || {
        let builder = Locks::builder(config);
        let before = format!("{builder:?}");
        match builder.build() {
            Ok(locks) => format!("{before} {locks:?}"),
            Err(error) => format!("{before} {error} {error:?}"),
        }
    });
    log.as_file().read_to_string(&mut shown).unwrap();
    shown
}

fn shown_by_url(url: &str) -> String {
    shown(Config::from_url(url).map_err(|error| format!("{error} {error:?}")))
}

#[test]
fn no_error_log_or_debug_shows_a_secret_in_any_key_or_value() {
    if report(|_, config| shown(config)) {
        return;
    }
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let in_stores =
        STORE_KEYS.iter().flat_map(|(scheme, keys)| keys.split(' ').map(|key| (*scheme, false, key)));
    let in_routes = ROUTE_KEYS.split(' ').map(|key| ("redis", true, key));
    let as_names = [("redis", false, AS_NAME), ("mine", false, AS_NAME), ("redis", true, AS_NAME)];

    for (seed, (scheme, in_route, key)) in (0..).zip(in_stores.chain(in_routes).chain(as_names)) {
        let check = |(secret, form_of_variable): (String, &str)| {
            for form in FORMS.into_iter().filter(|form| *form != "PW" || !NAMES.contains(&key)) {
                let misplaced = form.replace("PW", &secret);
                let (key, text) =
                    if key == AS_NAME { (misplaced, "1".into()) } else { (key.into(), misplaced) };
                let sample = Sample { url: format!("{scheme}://{address}"), in_route, key, text };
                let loaded =
                    [sample.in_files(false), sample.in_files(true), sample.as_text()].into_iter().flatten();
                let mut outputs: Vec<_> = loaded.map(|(source, config)| (source, shown(config))).collect();
                if form == form_of_variable && !sample.key.contains('=') {
                    outputs.push(("a variable", sample.in_variables("shows_a_secret_in_any_key_or_value")));
                }
                for (source, output) in outputs {
                    let is_shown = output.to_lowercase().contains(&secret.to_lowercase());
                    prop_assert!(!is_shown, "{:?} in {}: {}", sample, source, output);
                }
            }
            Ok(())
        };
        runner(seed, 1).run(&("[a-z]{3}[0-9][a-zA-Z0-9]{6}", select(&FORMS[..])), check).unwrap();
    }
}

#[test]
fn a_password_in_the_wrong_part_of_a_url_is_refused_and_not_shown() {
    for url in [
        "redis://h?ttl=3s;password=PW",
        "redis://h?namespace=shop;password=PW",
        "redis://h?password=ab&PW",
        "redis://h?PW=1&PW=2",
        "redis://h?PW=%ff",
        "postgres://h/db&password=PW",
        "postgres://h/db?user=app;password=PW",
        "postgres://h/db?host=/run/db;password=PW",
        "postgres://h/db?port=PW",
        "zk://h/app;password=PW",
        "host=h dbname=db;password=PW",
        "host=h password='PW",
        "host=h password=a PW",
        "Host=h;Password=PW",
        "redis://h?db=PW",
        "redis://h?password_file=a/PW",
        "redis://h?tls.key_file=PW&tls.cert_file=PW",
    ] {
        let shown = shown_by_url(&url.replace("PW", SECRET));
        assert!(shown.contains("Misconfigured") && !shown.contains(SECRET), "{url}: {shown}");
    }
}

#[test]
fn a_url_is_not_shown_as_a_stores_name_or_as_a_file() {
    let url = format!("redis://:{SECRET}@cache");
    let builder = Config::builder()
        .store(&url, StoreConfig::url(&url).option(&url, 1))
        .route(RouteConfig::new(&url, &url));
    let outputs = [
        format!("{builder:?} {:?}", StoreConfig::url(&url).option(&url, 1)),
        builder.build().unwrap_err().to_string(),
        Config::from_toml(&format!("'{url}' = 1")).unwrap_err().to_string(),
        Config::from_yaml(&format!("'{url}': 1\n'{url}': 2")).unwrap_err().to_string(),
        Config::from_toml(&format!("'{url}' = 1\n'{url}' = 2")).unwrap_err().to_string(),
        Config::from_file(&url).unwrap_err().to_string(),
        Config::from_file(format!("host=db password={SECRET}")).unwrap_err().to_string(),
    ];
    assert!(outputs.iter().all(|output| !output.contains(SECRET)), "{outputs:#?}");
}
