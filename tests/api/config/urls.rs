//! Stores from URLs, and configs in code.

use std::time::Duration;

use leasehold::backend::Settings;
use leasehold::{Config, ErrorKind, Locks, RouteConfig, StoreConfig};
use serde_json::{Value, json};

use super::{SECRET, addresses, settings};

fn of_url(url: &str) -> Settings {
    let config = Config::from_url(url).unwrap();
    let backend = config.backend("default").unwrap().to_owned();
    settings(config, &backend).unwrap()
}

#[test]
fn each_form_of_url_names_its_backend_and_servers() {
    for (url, backend, servers, path, tls, options) in [
        ("redis://h", "redis", "h:6379", None, false, json!({})),
        (" VALKEYS://h:1/2\n", "redis", "h:1", Some("2"), true, json!({})),
        (
            "redis+sentinel://a,b:1/my%20m/3",
            "redis",
            "a:26379 b:1",
            Some("3"),
            false,
            json!({"mode": "sentinel", "master_name": "my m"}),
        ),
        ("rediss+cluster://a,[::1]:7", "redis", "a:6379 [::1]:7", None, true, json!({"mode": "cluster"})),
        ("etcd://a,b:80", "etcd", "a:2379 b:80", None, false, json!({})),
        ("etcds://a/", "etcd", "a:2379", None, true, json!({})),
        ("zk://a,b/app/locks", "zookeeper", "a:2181 b:2181", Some("app/locks"), false, json!({})),
        ("memory://", "memory", "", None, false, json!({})),
    ] {
        let (config, seen) = (Config::from_url(url).unwrap(), of_url(url));
        assert_eq!((config.backend("default"), &*addresses(&seen)), (Some(backend), servers), "{url}");
        assert_eq!((seen.path.as_deref(), seen.tls.is_some()), (path, tls), "{url}");
        assert_eq!(seen.options::<Value>().unwrap(), options, "{url}");
    }
}

#[test]
fn a_url_carries_the_login_and_any_plain_key() {
    let seen =
        of_url("etcd://a%3Ab:p@s,s+%2F:@h1,h2?namespace=my+shop%26co&ttl=1m%205s&tls.server_name=Etcd.Local");
    assert_eq!(
        (seen.username.as_deref(), seen.password.as_ref().unwrap().expose()),
        (Some("a:b"), "p@s,s+/:")
    );
    assert_eq!(
        (&*addresses(&seen), &*seen.namespace, seen.ttl.as_secs()),
        ("h1:2379 h2:2379", "my+shop&co", 65)
    );
    assert_eq!(seen.tls.unwrap().server_name.as_deref(), Some("etcd.local"));
}

#[test]
fn a_wrong_url_is_refused_by_the_part_at_fault_and_without_its_password() {
    for (url, part) in [
        ("localhost:6379", "scheme"),
        ("u:PW@h", "scheme"),
        ("reddis://u:PW@h:1", "scheme \"reddis\""),
        ("redis+shards://u:PW@h", "+cluster"),
        ("redis://u:PW@", "no host"),
        ("redis://u:PW", "port"),
        ("redis://u:PW@h:70000", "port"),
        ("redis://u:PW@h h", "url: invalid"),
        ("redis://u:1/PW@h", "%2F"),
        ("redis://u:1?PW=x@h", "%3F"),
        ("redis://u:x@y?PW=x@h", "%3F"),
        ("redis://u:1#PW@h", "%23"),
        ("redis://u:PW%ff@h", "its password"),
        ("redis://h:6380,password=PW,ssl=True", "url: "),
        ("redis+sentinel://u:PW@h", "primary's name"),
        ("redis://h?pasword=PW", "pasword: is an unknown key"),
        ("redis://h?generation=PW", "generation: expected a whole number"),
        ("redis://u:PW@h?password=PW", "`password` twice"),
        ("etcd://u:PW@h?mode=cluster", "mode: is an unknown key"),
        ("memory://shop", "namespace=NAME"),
    ] {
        let made =
            Config::from_url(&url.replace("PW", SECRET)).and_then(|config| Locks::builder(config).build());
        let error = made.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misconfigured);
        assert!(error.to_string().contains(part) && !format!("{error:?}").contains(SECRET), "{url}: {error}");
    }
}

#[test]
fn a_url_in_a_table_goes_with_other_keys_but_not_with_those_it_stands_for() {
    let table =
        |keys: &str| Config::from_toml(&format!("[stores.default]\nurl = 'rediss://app@h?ttl=5s'\n{keys}"));
    let seen = settings(table("password = 'p'\nbackend = 'Redis'\ntls.server_name = 'n'").unwrap(), "redis")
        .unwrap();
    assert_eq!((seen.username.as_deref(), seen.ttl.as_secs()), (Some("app"), 5));
    for (key, value) in [("endpoints", "b"), ("backend", "etcd"), ("ttl", "6s"), ("username", "other")] {
        let error = table(&format!("{key} = '{value}'")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("stores.default.url: stands for `{key}`")), "{error}");
    }
    let nested: Config =
        serde_json::from_value(json!({"stores": {"a": {"url": "zk://h?namespace=n"}}})).unwrap();
    assert_eq!((nested.backend("a"), nested.namespace("a")), (Some("zookeeper"), Some("n")));
}

#[test]
fn an_outside_backend_that_reads_no_keys_has_none() {
    assert_eq!(addresses(&of_url("mine://a:1,b:2")), "a:1 b:2");
    let error = settings(Config::from_url("mine://a:1?tll=1s").unwrap(), "mine").unwrap_err();
    assert_eq!(error.to_string(), "stores.default.tll: is an unknown key");
}

#[test]
fn an_outside_backend_is_never_given_the_applications_namespace_to_throw_away() {
    let config = Config::from_url(&format!("redis://h?namespace={}", "é".repeat(32))).unwrap();
    let seen = settings(config.scratch("default", "id-1", None).unwrap(), "redis").unwrap();
    assert_eq!((seen.namespace, seen.scratch), ("é".repeat(29) + "-id-1", None));
}

#[tokio::test]
async fn a_config_in_code_is_one_like_any_other() {
    let cache = StoreConfig::new("redis").endpoints(["a", "b:1"]).option("mode", "cluster").password("007");
    let cache = cache.tls_server_name("cache").tls().ttl(Duration::from_millis(1500));
    let seen = settings(Config::builder().store("default", cache).build().unwrap(), "redis").unwrap();
    assert_eq!((&*addresses(&seen), seen.ttl.as_millis()), ("a:6379 b:1", 1500));
    assert_eq!(seen.password.unwrap().expose(), "007");
    assert_eq!(seen.tls.unwrap().server_name.as_deref(), Some("cache"));

    let builder =
        Config::builder().store("jobs.eu", StoreConfig::url("memory://").namespace(&crate::namespace()));
    let route = RouteConfig::new("job/", "jobs.eu").max_hold(Duration::from_secs(2));
    let locks = Locks::from_config(&builder.clone().route(route.clone()).build().unwrap()).await.unwrap();
    assert!(locks.lock("job/1").await.unwrap().valid_for() <= Duration::from_secs(2));
    let error = Locks::from_config(&builder.route(route.require_cp()).build().unwrap()).await.unwrap_err();
    assert!(error.to_string().starts_with("routes[0].require"), "{error}");
}

#[test]
fn libpqs_host_and_port_each_replace_only_their_own_part() {
    for (url, servers) in [
        ("postgres://a:1/d?host=b,::1", "b:1 [::1]:1"),
        ("postgres://a:1,[::1]/d?port=2", "a:2 [::1]:2"),
        ("postgres://a,[::1],b:3/d", "a:5432 [::1]:5432 b:3"),
    ] {
        assert_eq!(addresses(&of_url(url)), servers, "{url}");
    }
}
