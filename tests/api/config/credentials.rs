//! What a backend is given at each login.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use leasehold::backend::Settings;
use leasehold::{Config, ErrorKind, Locks};

use super::{saved, settings, settings_with};

fn pem(section: &str, body: &str) -> String {
    format!("-----BEGIN {section}-----\n{body}\n-----END {section}-----\n")
}

async fn password(settings: &Settings) -> String {
    settings.credentials().await.unwrap().password.unwrap().expose().into()
}

#[tokio::test]
async fn files_are_read_again_and_one_that_is_being_replaced_counts_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, text: &str| std::fs::write(folder.path().join(file), text).unwrap();
    let issue = |word: &str| {
        write("password", &format!("{word}\n"));
        write("ca", &pem("CERTIFICATE", &format!("{word} ca")));
        write("cert", &pem("CERTIFICATE", &format!("{word} cert")));
        write("key", &pem("PRIVATE KEY", &format!("{word} key")));
    };
    issue("first");
    let text = "[stores.default]\nurl = 'etcds://h'\npassword_file = 'password'\n\
                tls = { ca_file = 'ca', cert_file = 'cert', key_file = 'key' }";
    let seen = settings(saved(folder.path(), "c.toml", text).unwrap(), "etcd").unwrap();
    let expect = async |word: &str| {
        let tls = seen.credentials().await.unwrap().tls.unwrap();
        let own = tls.identity.unwrap();
        assert_eq!(password(&seen).await, word);
        assert_eq!(tls.ca, Some(pem("CERTIFICATE", &format!("{word} ca"))));
        assert_eq!(own.chain, pem("CERTIFICATE", &format!("{word} cert")));
        assert_eq!(own.key.expose(), pem("PRIVATE KEY", &format!("{word} key")));
    };
    expect("first").await;
    issue("second");
    expect("second").await;
    write("password", "");
    write("key", "-----BEGIN PRIVATE KEY-----\nthi");
    std::fs::remove_file(folder.path().join("ca")).unwrap();
    expect("second").await;
}

#[tokio::test]
async fn a_backends_own_password_can_be_a_file_that_is_read_again() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("watcher"), "first\n").unwrap();
    let text = "stores.default = {url = 'redis+sentinel://h/m', sentinel_password_file = 'watcher'}";
    let seen = settings(saved(folder.path(), "c.toml", text).unwrap(), "redis").unwrap();
    assert_eq!(seen.options::<serde_json::Value>().unwrap()["sentinel_password"], "first");
    std::fs::write(folder.path().join("watcher"), "second\n").unwrap();
    let login = seen.credentials().await.unwrap();
    assert_eq!(login.other_passwords["sentinel_password"].expose(), "second");
    assert!(login.password.is_none());
}

#[tokio::test]
async fn a_callback_is_asked_each_time_and_cannot_turn_tls_off_or_stall_the_caller() {
    let (config, calls) = (Config::from_url("rediss://app@h").unwrap(), AtomicU32::new(0));
    let builder = Locks::builder(config.clone()).credentials("default", move |mut login| {
        let call = calls.fetch_add(1, Ordering::Relaxed);
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            match call {
                1 => return Err("the token service is down".into()),
                2 => panic!("a callback's own panic"),
                3 => loop {
                    std::thread::park();
                },
                _ => (login.password, login.tls) = (Some(format!("token {call}").into()), None),
            }
            Ok(login)
        }
    });
    let seen = settings_with(builder, "redis").unwrap();
    let login = seen.credentials().await.unwrap();
    assert!(login.tls.is_some() && login.username.as_deref() == Some("app"));
    for cause in ["service is down", "panicked"] {
        let error = seen.credentials().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains(cause), "{error}");
    }
    let asked = seen.clone();
    let (stalled, next) = (tokio::spawn(async move { password(&asked).await }), password(&seen));
    let answered = tokio::select! { answer = stalled => answer.unwrap(), answer = next => answer };
    assert_eq!(answered, "token 4");

    let misspelt = Locks::builder(config).credentials("defualt", |login| async { Ok(login) }).build();
    assert!(misspelt.unwrap_err().to_string().contains("no store \"defualt\""));
}
