//! One config, written in each of the ways in which a config can arrive.

use std::process::Command;

use leasehold::{Config, RouteConfig, StoreConfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

/// A store and a route, in one of which a key is set to some text.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The store's URL, without a query.
    pub url: String,
    pub in_route: bool,
    pub key: String,
    pub text: String,
}

#[derive(Deserialize)]
struct Application {
    locks: Config,
}

/// The config, or all that its error shows.
pub type Loaded = Result<Config, String>;

fn ours(config: leasehold::Result<Config>) -> Loaded {
    config.map_err(|error| format!("{error} {error:?}"))
}

fn nested(application: Result<Application, impl ToString>) -> Loaded {
    application.map(|application| application.locks).map_err(|error| error.to_string())
}

fn through_config_crate(yaml: &str) -> Loaded {
    let file = config::File::from_str(yaml, config::FileFormat::Yaml);
    // Its own syntax errors are not leasehold's to word.
    let tree = config::Config::builder().add_source(file).build().map_err(|_| "not YAML")?;
    nested(tree.try_deserialize())
}

impl Sample {
    /// The keys of the store and of the route. The sample's own replaces one of the same name.
    fn tables(&self, value: String, quote: fn(&str) -> String) -> [Vec<(&str, String)>; 2] {
        let mut store = vec![("url", quote(&self.url))];
        let mut route = vec![("prefix", quote("jobs/")), ("store", quote("main"))];
        let table = if self.in_route { &mut route } else { &mut store };
        table.retain(|(key, _)| *key != self.key);
        table.push((&self.key, value));
        [store, route]
    }

    /// The text stands in the file as it is, or else in quotes.
    fn lines(&self, is_bare: bool, line: impl Fn(&str, &str) -> String) -> [String; 2] {
        let quote = |text: &str| json!(text).to_string();
        let value = if is_bare { self.text.clone() } else { quote(&self.text) };
        self.tables(value, quote)
            .map(|table| table.iter().map(|(key, value)| line(&quote(key), value)).collect())
    }

    fn toml(&self, is_bare: bool, parent: &str) -> String {
        let [store, route] = self.lines(is_bare, |key, value| format!("{key} = {value}\n"));
        format!("[{parent}stores.main]\n{store}[[{parent}routes]]\n{route}")
    }

    fn yaml(&self, is_bare: bool) -> String {
        let [store, route] = self.lines(is_bare, |key, value| format!("      {key}: {value}\n"));
        format!("  stores:\n    main:\n{store}  routes:\n    -\n{route}")
    }

    fn json(&self, is_bare: bool) -> String {
        let [store, route] = self.lines(is_bare, |key, value| format!("{key}: {value},"));
        let (store, route) = (store.trim_end_matches(','), route.trim_end_matches(','));
        format!(r#"{{"locks": {{"stores": {{"main": {{{store}}}}}, "routes": [{{{route}}}]}}}}"#)
    }

    /// By leasehold's own parsers, and by those of an application that show no line of the file in their errors.
    pub fn in_files(&self, is_bare: bool) -> Vec<(&'static str, Loaded)> {
        let own_yaml = format!("locks:\n{}", self.yaml(is_bare));
        let quiet = serde_saphyr::options! { with_snippet: false };
        let own_toml = toml::from_str(&self.toml(is_bare, "locks."));
        vec![
            ("TOML", ours(Config::from_toml(&self.toml(is_bare, "")))),
            ("YAML", ours(Config::from_yaml(&self.yaml(is_bare)))),
            ("serde_json", nested(serde_json::from_str(&self.json(is_bare)))),
            ("toml", nested(own_toml.map_err(|error: toml::de::Error| error.message().to_owned()))),
            ("serde-saphyr", nested(serde_saphyr::from_str_with_options(&own_yaml, quiet))),
            ("config", through_config_crate(&own_yaml)),
        ]
    }

    /// In code and in a URL, which know only text. A route has neither a URL nor keys by name.
    pub fn as_text(&self) -> Vec<(&'static str, Loaded)> {
        let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let url = format!("{}?{}={}", self.url, escape(&self.key), escape(&self.text));
        let stores = [
            ("code", StoreConfig::url(&self.url).option(&self.key, &self.text)),
            ("URL", StoreConfig::url(&url)),
        ];
        let build = |(source, store)| {
            (
                source,
                ours(Config::builder().store("main", store).route(RouteConfig::new("jobs/", "main")).build()),
            )
        };
        stores.into_iter().filter(|_| !self.in_route).map(build).collect()
    }

    /// Runs a test again in a process whose variables say the sample, and returns what that [`report`]s.
    pub fn in_variables(&self, test: &str) -> String {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let [store, route] = self.tables(self.text.clone(), str::to_owned);
        for (parent, table) in [("STORES__MAIN", store), ("ROUTES__0", route)] {
            child.envs(table.into_iter().map(|(key, value)| (format!("LEASEHOLD__{parent}__{key}"), value)));
        }
        let output = child.env(KEY_OF_CHILD, &self.key).args([test, "--nocapture"]).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        printed.split(REPORT).nth(1).unwrap_or_else(|| panic!("no report in {printed}")).to_owned()
    }
}

const KEY_OF_CHILD: &str = "SAMPLE_KEY";
const REPORT: &str = "==report==";

/// In a process that [`Sample::in_variables`] started, prints what `observe` makes of the sample's key and config.
/// Returns whether this is such a process.
pub fn report(observe: impl Fn(&str, Loaded) -> String) -> bool {
    let Ok(key) = std::env::var(KEY_OF_CHILD) else { return false };
    println!("{REPORT}{}{REPORT}", observe(&key, ours(Config::from_env())));
    true
}
