//! Where the config comes from: a URL, variables, or a part of another file.

use crate::scene::{Ended, LONG, REDIS, Scene, on_each_store};

fn url(scene: &Scene) -> String {
    let table = scene.read("locks.toml");
    let value = |key: &str| {
        let line = table.lines().find(|line| line.starts_with(key)).unwrap();
        line.split(['"', '\'']).nth(1).unwrap().to_owned()
    };
    let scheme = value("backend").replace("zookeeper", "zk");
    format!("{scheme}://{}?namespace={}", value("endpoints"), scene.namespace)
}

fn with(scene: &Scene, variables: &str, arguments: &str) -> Ended {
    scene.run(&format!("env -u LEASEHOLD_CONFIG {variables} leasehold {arguments}"))
}

#[test]
fn a_url_or_the_variables_alone_reach_the_files_locks() {
    on_each_store(LONG, |scene| {
        let (_holder, url) = (scene.claim("pay/1"), url(scene));
        let routed = format!(
            "LEASEHOLD__STORES__MONEY__URL='{url}' LEASEHOLD__ROUTES__0__PREFIX=pay/ LEASEHOLD__ROUTES__0__STORE=money"
        );
        with(scene, "", &format!("--url '{url}' run -n pay/1 -- true")).expect(75);
        for variables in [format!("LEASEHOLD_URL='{url}'"), routed] {
            with(scene, &variables, "run -n pay/1 -- true").expect(75);
            with(scene, &variables, "run -n pay/2 -- true").expect(0);
        }
    });
}

#[test]
fn a_flag_beats_a_variable_and_the_keys_variables_beat_both() {
    let scene = Scene::new(&REDIS, LONG);
    let (_holder, url) = (scene.claim("job"), url(&scene));
    let list = |variables: &str, flags: &str| with(&scene, variables, &format!("list {flags}"));
    list("LEASEHOLD_CONFIG=missing.toml LEASEHOLD_SECTION=a", &format!("--url '{url}'"))
        .expect(0)
        .saying("job");
    list("LEASEHOLD_URL=wrong", "-c locks.toml").expect(0).saying("job");
    list("LEASEHOLD_URL= LEASEHOLD_CONFIG=locks.toml", "").expect(0).saying("job");
    list("LEASEHOLD_URL=memory:// LEASEHOLD_CONFIG=locks.toml", "").expect(2).saying("both");
    with(&scene, "", "-c locks.toml list --url memory://").expect(2).saying("not both");

    let namespace = format!("LEASEHOLD__STORES__DEFAULT__NAMESPACE={}", scene.namespace);
    list(&namespace, &format!("--url '{url}-other'")).expect(0).saying("job");
    scene.write("other.toml", "[stores.default]\nurl = 'redis+sentinel://127.0.0.1:1/main'");
    list(&format!("LEASEHOLD__STORES__DEFAULT__URL='{url}'"), "-c other.toml").expect(0).saying("job");
}

#[test]
fn routes_come_from_variables_in_the_order_of_their_numbers_and_override_a_files() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("locks.toml", scene.read("locks.toml") + "[[routes]]\nprefix = 'file/'\nstore = 'default'");
    let route = |number| {
        format!("LEASEHOLD__ROUTES__{number}__PREFIX=R{number}/ LEASEHOLD__ROUTES__{number}__STORE=default ")
    };
    let routes: String = (1..12).map(route).collect();
    with(&scene, &routes, "-c locks.toml check").expect(0).saying("\"file/\"").saying("\"R11/\"");
    with(&scene, "LEASEHOLD__ROUTES__0__REQUIRE=cp", "-c locks.toml list")
        .expect(78)
        .saying("\"file/\" requires");
}

#[test]
fn a_section_of_an_applications_file_is_a_config() {
    let scene = Scene::new(&REDIS, LONG);
    let (_holder, url) = (scene.claim("job"), url(&scene));
    scene.write(
        "app.toml",
        format!("'a[99]' = 1\n[app]\nborn = 2020-01-01\nlocks.stores.default.url = '{url}'"),
    );
    scene.write(
        "app.yml",
        format!(
            "base: &b {{url: '{url}'}}\nkey: !Ref x\napp: {{locks: {{stores: {{default: {{<<: *b}}}}}}}}"
        ),
    );
    with(&scene, "", "-c app.toml --section app.locks list").expect(0).saying("job");
    with(&scene, "LEASEHOLD_CONFIG=app.yml LEASEHOLD_SECTION=app.locks", "list").expect(0).saying("job");
    with(&scene, "", "-c app.toml --section app.lock list").expect(78).saying("no section \"app.lock\"");
    with(&scene, "", "-c app.toml --section app list").expect(78).saying("app.toml, section app: born");
    with(&scene, "", "--url memory:// --section app list").expect(2).saying("--config");
}

#[test]
fn a_wrong_variable_is_named_and_the_file_is_not_blamed() {
    let scene = Scene::new(&REDIS, LONG);
    for variable in [
        "LEASEHOLD__STORES__DEFAULT__TLL",
        "LEASEHOLD__STORES__DEFUALT__NAMESPACE",
        "LEASEHOLD__STORE__DEFAULT__TTL",
        "LEASEHOLD__STORES__DEFAULT__TTL",
        "LEASEHOLD__STORES__DEFAULT__MIN_REPLICAS",
        "LEASEHOLD__STORES__DEFAULT__TLS__CA",
        "LEASEHOLD__STORES__DEFAULT__URL",
        "LEASEHOLD__ROUTES__0__PREFIX",
        "LEASEHOLD__ROUTES__2000000000__PREFIX",
        "LEASEHOLD__A[2000000000]",
    ] {
        let ended =
            with(&scene, &format!("'{variable}=x'"), "-c locks.toml list").expect(78).saying(variable);
        assert!(!ended.err.contains("locks.toml"), "{}", ended.err);
    }
    scene.write("locks.toml", scene.read("locks.toml") + "tll = '5s'");
    with(&scene, "LEASEHOLD__STORES__DEFAULT__TTL=5s", "-c locks.toml list").expect(78).saying("locks.toml");
}

#[test]
fn a_url_in_the_wrong_place_is_not_repeated() {
    let (scene, url) = (Scene::new(&REDIS, LONG), "redis://:marker-3c1e@127.0.0.1:1");
    for arguments in
        ["URL list", "check URL", "-c URL list", "--uri=URL list", "run --wait URL a -- true", "--help"]
    {
        let ended = with(&scene, &format!("LEASEHOLD_URL={url}"), &arguments.replace("URL", url));
        assert!(!format!("{ended:?}").contains("marker"), "{ended:?}");
    }
}
