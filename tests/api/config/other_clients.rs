//! The address that an application already has for its store, in the form of whichever client it uses.

use leasehold::{Config, Locks};
use serde_json::Value;

use super::{addresses, run_again, settings, settings_with};

/// The backend, and then whatever else the URL sets.
fn meaning(url: &str) -> String {
    let config = Config::from_url(url).unwrap_or_else(|error| panic!("{url}: {error}"));
    let backend = config.backend("default").unwrap().to_owned();
    let seen = settings(config, &backend).unwrap_or_else(|error| panic!("{url}: {error}"));
    let options = seen.options::<Value>().unwrap().to_string();
    let parts = [
        Some(format!("{backend} {}", addresses(&seen))),
        seen.path.map(|path| format!("/{path}")),
        seen.username.map(|username| format!("user={username}")),
        seen.password.map(|password| format!("password={}", password.expose())),
        seen.tls.map(|_| "tls".into()),
        Some(options).filter(|options| options != "{}"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn expect(meanings: &[(&str, &str)]) {
    for (url, expected) in meanings {
        assert_eq!(meaning(url), *expected, "{url}");
    }
}

#[test]
fn postgresql_as_drivers_write_it() {
    let usual = "postgres db:5432 /shop user=app password=p w";
    expect(&[
        ("postgresql+psycopg2://app:p%20w@db/shop", usual),
        ("postgresql+asyncpg://app:p%20w@db/shop", usual),
        ("postgis://app:p%20w@db/shop", usual),
        ("r2dbc:postgresql://app:p%20w@db/shop", usual),
        ("jdbc:postgresql://db/shop?user=app&password=p+w", usual),
        ("host=db dbname=shop user=app password='p w'", usual),
        (" host = db\tport=5432 dbname='shop' user=app password=p\\ w sslkey=''\n", usual),
        ("pgsql:host=db;dbname=shop;user=app;password='p w'", usual),
        ("jdbc:postgresql:///shop?password=p@#", "postgres localhost:5432 /shop password=p@#"),
        ("jdbc:postgresql:shop", "postgres localhost:5432 /shop"),
        ("host=a,::1 port=1,2 password='@#&\\'/?'", "postgres a:1 [::1]:2 password=@#&'/?"),
        ("postgres://db/shop?user=app@db&password=p@w", "postgres db:5432 /shop user=app@db password=p@w"),
        ("postgresql+psycopg://app@/shop?host=a:1&host=b:2", "postgres a:1 b:2 /shop user=app"),
        ("postgres://db?sslrootcert=system", "postgres db:5432 tls"),
        ("host=db sslmode=require", r#"postgres db:5432 {"sslmode":"require"}"#),
    ]);
}

#[test]
fn postgresql_with_the_parameters_of_its_drivers_makes_a_client() {
    for url in [
        "postgresql://app:pw@db/shop?schema=sales&pgbouncer=true&connection_limit=5",
        "jdbc:postgresql://db/shop?user=app&password=pw&ssl&currentSchema=sales&ApplicationName=my+shop",
        "host=db keepalives=1 keepalives_idle=30 tcp_user_timeout=9000 client_encoding=UTF8 gssencmode=disable",
        "hostaddr=127.0.0.1,::1 dbname=shop user=app",
    ] {
        Locks::builder(Config::from_url(url).unwrap())
            .build()
            .unwrap_or_else(|error| panic!("{url}: {error}"));
    }
}

/// The test runs itself again, as a process that has the variable.
#[test]
fn a_url_from_a_variable_replaces_the_address_that_would_be_dialled() {
    const VARIABLE: &str = "LEASEHOLD__STORES__DEFAULT__URL";
    if std::env::var_os(VARIABLE).is_some() {
        return assert_eq!(meaning("host=old hostaddr=127.0.0.2"), "postgres new:5432");
    }
    run_again("a_url_from_a_variable_replaces", [(VARIABLE.into(), "host=new")]);
}

#[test]
fn a_postgresql_socket_is_an_endpoint() {
    expect(&[
        ("postgres:///shop?host=/run/Postgres", "postgres /run/Postgres:5432 /shop"),
        ("postgres://%2Frun%2Fpg:5433/shop", "postgres /run/pg:5433 /shop"),
        ("postgres://localhost:5433/shop?host=/run/pg", "postgres /run/pg:5433 /shop"),
        ("host=/run/pg,db port=1", "postgres /run/pg:1 db:1"),
    ]);
    let cloud = Config::from_url("postgres://app@/shop?host=/cloudsql/project:region:db").unwrap();
    assert_eq!(settings(cloud, "postgres").unwrap().endpoints[0].host, "/cloudsql/project:region:db");
}

#[test]
fn redis_as_its_clients_write_it() {
    let sentinel = r#"redis a:26379 b:1 /2 password=pw {"master_name":"m","mode":"sentinel"}"#;
    expect(&[
        ("redis://h?db=2&socket_timeout=5&decode_responses=True&protocol=3", "redis h:6379 /2"),
        (
            "rediss://:pw@h/0?ssl_cert_reqs=required&health_check_interval=30",
            "redis h:6379 /0 password=pw tls",
        ),
        ("redis://pw@h/2?timeout=10s&clientName=shop&database=2", "redis h:6379 /2 password=pw"),
        ("redis+ssl://h", "redis h:6379 tls"),
        ("redis-sentinel://pw@a,b:1/2#m", sentinel),
        ("redis-sentinel://:pw@a,b:1/2?sentinelMasterId=m", sentinel),
        ("redis://h?family=0&connectTimeout=500&password=pw&tls=true", "redis h:6379 password=pw tls"),
        ("redis://h?ssl=false", "redis h:6379"),
    ]);
}

#[test]
fn a_lone_redis_login_is_the_username_if_the_password_comes_from_elsewhere() {
    let table = Config::from_toml("stores.default = {url = 'redis://app@h', password = 'pw'}").unwrap();
    assert_eq!(settings(table, "redis").unwrap().username.as_deref(), Some("app"));
    let builder = Locks::builder(Config::from_url("redis://app@h").unwrap());
    let seen = settings_with(builder.credentials("default", |login| async { Ok(login) }), "redis").unwrap();
    assert!(seen.username.as_deref() == Some("app") && seen.password.is_none());
}

#[test]
fn etcd_and_zookeeper_as_their_clients_write_them() {
    expect(&[
        ("http://a:2379,http://b:1/", "etcd a:2379 b:1"),
        ("https://a:1/, https://b", "etcd a:1 b:2379 tls"),
        ("a:2379,b:2379", "etcd a:2379 b:2379"),
        ("etcd3+https://a?api_version=v3&timeout=30", "etcd a:2379 tls"),
        ("a:2181,b:2181/app", "zookeeper a:2181 b:2181 /app"),
        ("zookeeper://a?backup=b:1,c&timeout=5000", "zookeeper a:2181 b:1 c:2181"),
    ]);
}

#[test]
fn an_outside_backend_comes_first_for_a_scheme_that_names_none() {
    let builder = Locks::builder(Config::from_url("http://a?timeout=1").unwrap());
    let refusal = settings_with(builder.url_schemes("mine", 80, &["http"], &[]), "mine").unwrap_err();
    assert_eq!(refusal.to_string(), "stores.default.timeout: is an unknown key");
}

#[test]
fn what_is_ambiguous_or_not_known_to_be_harmless_is_refused() {
    for (url, cause) in [
        ("postgres:///shop", "host=/var/run/postgresql"),
        ("host=a,b,c port=1,2", "as many as it has hosts"),
        ("postgresql+tls://db", "`+`"),
        ("Host=db;Database=shop", "as libpq does"),
        ("host=db colour=red", "colour: is an unknown key"),
        ("redis://h/1?db=2", "two databases"),
        ("rediss://h?ssl=false", "agree with the scheme"),
        ("redis://h?keyPrefix=shop", "keyPrefix: is an unknown key"),
        ("redis://%2Frun%2Fredis", "no valid host"),
        ("tcp://h:1", "no backend or URL scheme \"tcp\""),
    ] {
        let error = Config::from_url(url).and_then(|config| Locks::builder(config).build()).unwrap_err();
        assert!(error.to_string().contains(cause), "{url}: {error}");
    }
}
