//! Configs as people write and save them.

mod as_written;
mod credentials;
mod durations;
mod hostile;
mod other_clients;
mod secrets;
mod sources;
mod urls;

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::backend::{AfterDataLoss, Settings};
use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold::{Config, ErrorKind, Locks, LocksBuilder, Result, StoreConfig};
use proptest::test_runner::{self, RngSeed, TestRunner};

const SECRET: &str = "s3cr3t";

fn runner(seed: u64, cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() })
}

/// The settings that the last store of this backend gets.
fn settings(config: Config, backend: &str) -> Result<Settings> {
    settings_with(Locks::builder(config), backend)
}

fn settings_with(builder: LocksBuilder, backend: &str) -> Result<Settings> {
    let seen = Arc::new(Mutex::new(None));
    let keep = seen.clone();
    let builder = builder.backend(backend, move |settings, runtime| {
        let ttl = keep.lock().unwrap().insert(settings).ttl;
        Ok(MemoryBackend::new(MemoryStore::new(), ttl, runtime))
    });
    builder.build()?;
    Ok(seen.lock().unwrap().take().unwrap())
}

fn store(backend: &str, keys: &str) -> Result<Settings> {
    settings(Config::from_toml(&format!("[stores.default]\nbackend = '{backend}'\n{keys}"))?, backend)
}

fn addresses(settings: &Settings) -> String {
    settings.endpoints.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn saved(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> Result<Config> {
    std::fs::write(folder.join(name), bytes).unwrap();
    Config::from_file(folder.join(name))
}

/// Runs one test in a process that has these variables, and expects it to pass.
fn run_again<'a>(test: &str, variables: impl IntoIterator<Item = (String, &'a str)>) {
    let output = Command::new(std::env::current_exe().unwrap()).envs(variables).arg(test).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

#[test]
fn every_ready_config_loads_also_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    let files: Vec<_> = std::fs::read_dir("config").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 5);
    for file in files {
        let resaved = format!("\u{feff}{}", std::fs::read_to_string(&file).unwrap().replace('\n', " \r\n"));
        let name = file.file_name().unwrap().to_string_lossy().replace("yaml", "YML");
        for config in [Config::from_file(&file), saved(folder.path(), &name, resaved)] {
            assert!(Locks::builder(config.unwrap()).build().unwrap().guarantees("a").is_ok());
        }
    }
}

#[test]
fn endpoints_are_read_in_each_stores_usual_forms() {
    for (backend, endpoints, expected) in [
        ("redis", "['a:1', ' B:2 ']", "a:1 b:2"),
        ("redis", "'redis://cache'", "cache:6379"),
        ("redis", "['cache']\nmode = ' Sentinel '", "cache:26379"),
        ("etcd", "['HTTP://a:80/', 'http://[::1]']", "a:80 [::1]:2379"),
        ("etcd", "'http://a:1, http://b:2,'", "a:1 b:2"),
        ("zookeeper", "['a:1,b:2,c/app/locks']", "a:1 b:2 c:2181"),
    ] {
        assert_eq!(addresses(&store(backend, &format!("endpoints = {endpoints}")).unwrap()), expected);
    }
    assert_eq!(store("zookeeper", "endpoints = 'a,b/app/locks'").unwrap().path.as_deref(), Some("app/locks"));
    let url = store("redis", "endpoints = 'rediss://app:p%40s,s%2F@cache:7000/3'").unwrap();
    assert_eq!((addresses(&url).as_str(), url.path.as_deref()), ("cache:7000", Some("3")));
    assert_eq!((url.username.as_deref(), url.password.unwrap().expose()), (Some("app"), "p@s,s/"));
    assert!(url.tls.is_some());
}

#[test]
fn an_outside_backend_learns_of_tls_or_the_url_is_refused() {
    assert!(store("mine", "endpoints = ['https://db:1']").unwrap().tls.is_some());
    assert!(store("mine", "endpoints = ['tcp://db:1']").unwrap().tls.is_none());
    let error = store("mine", "endpoints = ['mines://db:1']").unwrap_err();
    assert!(error.to_string().contains("scheme"), "{error}");
}

#[test]
fn a_password_arrives_as_written() {
    let odd = " p@ss:w/ö#rd?$(x)%41\\ ";
    let password = |settings: Settings| settings.password.unwrap().expose().to_owned();
    assert_eq!(password(store("etcd", &format!("endpoints = 'a'\npassword = '{odd}'")).unwrap()), odd);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), format!("\u{feff}{odd}\r\n")).unwrap();
    let config = saved(
        folder.path(),
        "c.yaml",
        "stores: {default: {backend: ETCD, endpoints: a, password_file: secret}}",
    );
    assert_eq!(password(settings(config.unwrap(), "etcd").unwrap()), odd);
    let number =
        Config::from_yaml("stores: {default: {backend: redis, password: 007}}").unwrap_err().to_string();
    assert!(number.contains("password") && number.contains("quotes"), "{number}");
}

#[test]
fn a_mistake_is_named_with_its_file_key_and_cause_but_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let memory = "[stores.default]\nbackend = 'memory'\n";
    let redis = "[stores.default]\nbackend = 'redis'\n";
    let other = "[stores.money]\nbackend = 'memory'\n";
    let route = "[[routes]]\nprefix = 'pay/'\n";
    for (text, expected) in [
        (String::new(), &["stores.default", "missing"][..]),
        (format!("{memory}tll = '3s'"), &["stores.default", "tll"]),
        (format!("{memory}[store.x]"), &["`store`"]),
        (format!("{memory}ttl = 'soon'"), &["stores.default.ttl", "write a duration"]),
        (format!("{memory}ttl = 30"), &["stores.default.ttl", "unit"]),
        (format!("{memory}ttl = '500ms'"), &["stores.default.ttl", "from 1s"]),
        (format!("{memory}after_data_loss = 'no'"), &["stores.default.after_data_loss", "wait, grant"]),
        (format!("{memory}generation = 128"), &["stores.default.generation", "127"]),
        (format!("{memory}generation = 300"), &["stores.default.generation"]),
        (format!("{memory}retry_attempts = -1"), &["stores.default.retry_attempts"]),
        (format!("{memory}request_timeout = '0s'"), &["stores.default.request_timeout"]),
        (format!("{memory}namespace = ' '"), &["stores.default.namespace"]),
        (format!("{memory}mode = 'cluster'"), &["stores.default.mode", "unknown key"]),
        (format!("{redis}endpoints = 'a'\nkey = 'lock:{{name}}'"), &["stores.default.key", "`protocol`"]),
        (format!("{memory}protocol = 'redisson'"), &["stores.default.protocol", "unknown key"]),
        (format!("{memory}{other}{route}store = 'default'\nalso = 'money'"), &["routes[0].also", "protocol"]),
        ("[stores.default]\nttl = '1s'".into(), &["stores.default", "backend"]),
        ("[stores.default]\nbackend = 'consul'".into(), &["stores.default.backend", "consul"]),
        (redis.into(), &["stores.default.endpoints", "missing"]),
        (format!("{redis}endpoints = 5"), &["stores.default.endpoints", "list"]),
        (format!("{redis}endpoints = ['a:99999']"), &["endpoints[0]", "port"]),
        (format!("{redis}endpoints = ['a', 'a:6379']"), &["endpoints[1]", "twice"]),
        (format!("{redis}endpoints = ['http://u:{SECRET}@a']"), &["endpoints[0]", "scheme"]),
        (format!("{redis}endpoints = ['redis://u:{SECRET}/x@a']"), &["endpoints[0]", "`password` key"]),
        (format!("{redis}endpoints = ['redis://u:1#{SECRET}@a']"), &["endpoints[0]", "`password` key"]),
        (format!("{redis}endpoints = ['redis://:{SECRET}@a']\npassword = '{SECRET}'"), &["only one"]),
        (format!("{redis}endpoints = 'a'\npassword = '{SECRET}"), &["line 4"]),
        (format!("{redis}endpoints = 'a'\npassword = {SECRET}"), &["line 4"]),
        (format!("{redis}endpoints = 'a'\npassword_env = '{SECRET}'"), &["password_env", "not set"]),
        (format!("{redis}endpoints = 'a'\npassword_file = 'absent.txt'"), &["password_file", "absent.txt"]),
        (format!("{redis}endpoints = 'a'\nusername = 'app'"), &["password", "missing"]),
        (format!("{redis}endpoints = 'a'\ntls.ca_file = 'c.toml'"), &["tls.ca_file", "PEM"]),
        (format!("{memory}{route}store = 'money'"), &["routes[0].store", "no store \"money\""]),
        (format!("{memory}{route}store = 'default'\n{route}store = 'default'"), &["routes[0].prefix", "two"]),
        (format!("{memory}[[routes]]\nprefix = 'pay/ '\nstore = 'default'"), &["routes[0].prefix", "space"]),
        (format!("{memory}{route}store = 'default'\nrequire = 'ap'"), &["routes[0].require", "\"cp\""]),
        (
            format!("{memory}{route}store = 'default'\nrequire = ' CP'"),
            &["\"pay/\"", "\"default\"", "etcd or ZooKeeper"],
        ),
        (format!("{memory}{route}store = 'default'\nfrom = 'default'"), &["routes[0].from", "itself"]),
        (
            format!("{memory}{other}{route}store = 'money'\nfrom = 'default'"),
            &["routes[0].generation", "not higher"],
        ),
        (
            format!(
                "{memory}{other}generation = 1\n{route}store = 'money'\nfrom = 'default'\n\
                 [[routes]]\nprefix = 'pay/eu/'\nstore = 'money'\nfrom = 'default'"
            ),
            &["routes[0].from", "overlap"],
        ),
        ("#".repeat(2 << 20), &["1 MiB"]),
    ] {
        let error = saved(folder.path(), "c.toml", &text)
            .and_then(|config| Locks::builder(config).build())
            .unwrap_err();
        let message = format!("{error} {error:?}");
        assert_eq!(error.kind(), ErrorKind::Misconfigured);
        assert!(
            expected.iter().chain(&["c.toml"]).all(|part| error.to_string().contains(part)),
            "{expected:?}: {error}"
        );
        assert!(!message.contains(SECRET) && !message.contains('\n'), "{message}");
    }
    assert!(saved(folder.path(), "c.ini", memory).unwrap_err().to_string().contains(".toml"));
    assert!(saved(folder.path(), "c.toml", b"\xff\xfe[\0").unwrap_err().to_string().contains("UTF-8"));
}

#[test]
fn after_data_loss_is_wait_unless_the_config_says_grant() {
    let in_code = StoreConfig::new("memory").after_data_loss(AfterDataLoss::Grant);
    for (config, expected) in [
        (Config::from_url("memory://"), AfterDataLoss::Wait),
        (Config::from_url("memory://?after_data_loss=grant"), AfterDataLoss::Grant),
        (
            Config::from_yaml("stores: {default: {backend: memory, after_data_loss: Grant}}"),
            AfterDataLoss::Grant,
        ),
        (Config::builder().store("default", in_code).build(), AfterDataLoss::Grant),
    ] {
        assert_eq!(settings(config.unwrap(), "memory").unwrap().after_data_loss, expected);
    }
}

#[test]
fn debug_shows_no_secret() {
    let keys = format!("endpoints = 'redis://:{SECRET}@a'\nsentinel_password = '{SECRET}'");
    let config = Config::from_toml(&format!("[stores.default]\nbackend = 'redis'\n{keys}")).unwrap();
    let shown = format!("{config:?} {:?}", settings(config.clone(), "redis").unwrap());
    assert!(shown.contains("redis") && !shown.contains(SECRET), "{shown}");
}

#[test]
fn it_nests_in_an_applications_own_settings() {
    #[derive(serde::Deserialize)]
    struct Application {
        locks: Config,
    }
    let json =
        r#"{"locks": {"stores": {"default": {"backend": "etcd", "endpoints": ["a"], "ttl": "1m 5s"}}}}"#;
    let application: Application = serde_json::from_str(json).unwrap();
    assert_eq!(settings(application.locks, "etcd").unwrap().ttl, Duration::from_secs(65));
}

/// The test runs itself again, as a process that has the variables.
#[test]
fn the_environment_overrides_a_files_keys() {
    if std::env::var_os("LEASEHOLD__STORES__DEFAULT__TTL").is_some() {
        let overridden = settings(Config::from_file("config/memory.toml").unwrap(), "etcd").unwrap();
        assert_eq!((overridden.ttl.as_secs(), addresses(&overridden).as_str()), (45, "a:1 b:2379"));
        assert_eq!(overridden.password.unwrap().expose(), "007");
        assert_eq!(overridden.after_data_loss, AfterDataLoss::Grant);
        return;
    }
    let keys = [
        ("TTL", "45s"),
        ("BACKEND", "Etcd"),
        ("ENDPOINTS", "a:1, b"),
        ("PASSWORD", "007"),
        ("GENERATION", "2"),
        ("AFTER_DATA_LOSS", "grant"),
    ];
    let variables = keys.map(|(key, value)| (format!("LEASEHOLD__STORES__DEFAULT__{key}"), value));
    run_again("the_environment_overrides", variables.into_iter().chain([("LEASEHOLD_NAME".into(), "job")]));
}

/// The test runs itself again, as a process that has the variable.
#[test]
fn a_variable_reaches_a_store_whose_name_it_cannot_spell() {
    const VARIABLE: &str = "LEASEHOLD__STORES__MONEY_EU__URL";
    if std::env::var_os(VARIABLE).is_some() {
        let folder = tempfile::tempdir().unwrap();
        let config = saved(folder.path(), "c.toml", "stores.Money-EU.url = 'redis+cluster://old'").unwrap();
        assert_eq!(Vec::from_iter(config.stores()), ["Money-EU"]);
        assert_eq!(config.backend("Money-EU"), Some("etcd"));
        let twins = "stores.Money-EU.url = 'memory://'\nstores.money-eu.url = 'memory://'";
        assert!(saved(folder.path(), "c.toml", twins).unwrap_err().to_string().contains("could mean"));
        return;
    }
    run_again("a_variable_reaches_a_store", [(VARIABLE.into(), "etcd://new")]);
}

#[tokio::test]
async fn the_longest_prefix_picks_the_store() -> Result<()> {
    let stores = ["default", "a", "b"].map(|name| {
        format!("stores.{name} = {{backend = 'memory', namespace = '{}'}}\n", crate::namespace())
    });
    let routes = "routes = [{prefix = 'pay/', store = 'a'}, {prefix = 'pay/eu/', store = 'b'}]";
    let locks = crate::client(&(stores.concat() + routes))?;
    let guard = locks.lock_all(["pay", "pay/eu", "pay/eu/1"]).await?;
    let (mut listing, mut found) = (locks.list("pay"), Vec::new());
    while let Some(claims) = listing.next_page().await? {
        found.extend(claims.into_iter().map(|claim| format!("{} in {}", claim.name, claim.store)));
    }
    assert_eq!(found, ["pay/eu in a", "pay/eu/1 in b", "pay in default"]);
    guard.release().await
}
