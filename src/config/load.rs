//! The ways to come by a config: a file, text, a URL, the environment, or a field of other settings.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use serde::{Deserialize, Deserializer, de};

use super::file::read_text;
use super::origin::{Origin, one_line};
use super::path::{self, KeyPath, Table};
use super::route::RouteTable;
use super::store::StoreTable;
use super::syntax::Syntax;
use super::{Config, url, variables};
use crate::Result;
use crate::backend::Value;

const MAX_STORES: usize = 4096;

impl Config {
    /// Reads a `.toml`, `.yaml` or `.yml` file of up to 1 MiB. Relative paths in it start from its folder.
    ///
    /// Environment variables such as `LEASEHOLD__STORES__DEFAULT__TTL=45s` override its keys.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_section(path, "")
    }

    /// Reads one part of an application's own file, such as `app.locks`, as [`from_file`](Self::from_file) reads
    /// a whole one. The rest of the file is ignored.
    pub fn from_section(path: impl AsRef<Path>, section: &str) -> Result<Self> {
        let path = path.as_ref();
        if path.to_string_lossy().contains("://") {
            return Err(one_line("a URL was given in place of a config file; give it as the URL"));
        }
        let mut origin = Origin { file: Some(path.into()), ..Origin::default() };
        let syntax = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => Syntax::Toml,
            Some("yaml" | "yml") => Syntax::Yaml,
            _ => return Err(origin.blame("a config file's name ends in .toml, .yaml or .yml")),
        };
        let text = read_text(path).map_err(|cause| origin.blame(cause))?;
        let mut document = syntax.parse(&text).map_err(|cause| origin.blame(cause))?;
        if let section = section.trim()
            && !section.is_empty()
        {
            let missing = || origin.blame(format_args!("there is no section {section:?}"));
            document = part_of(document, section).ok_or_else(missing)?;
            origin.section = Some(section.into());
        }
        Self::overridden(document, origin)
    }

    /// A default store from one URL, such as `redis://localhost` or `etcd://h1,h2?namespace=shop&ttl=10s`.
    /// [`Locks::connect`](crate::Locks::connect) lists the forms. Variables override it as they do a file.
    pub fn from_url(url: &str) -> Result<Self> {
        let keys = Table::from([("stores.default.url".into(), Value::Text(url.into()))]);
        Self::overridden(Value::Table(keys), Origin::default())
    }

    /// What the environment says: the URL in `LEASEHOLD_URL`, or the file in `LEASEHOLD_CONFIG` and its part
    /// in `LEASEHOLD_SECTION`, or neither. Variables such as `LEASEHOLD__STORES__DEFAULT__URL` and
    /// `LEASEHOLD__ROUTES__0__PREFIX` override that, or are the whole config.
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let text = |name| {
            let text = variable(name).map(|value| value.into_string());
            text.transpose().map_err(|_| one_line(&format!("{name}: is not UTF-8")))
        };
        match (variable("LEASEHOLD_CONFIG"), text("LEASEHOLD_URL")?) {
            (Some(_), Some(_)) => Err(one_line("LEASEHOLD_CONFIG and LEASEHOLD_URL are both set; keep one")),
            (Some(file), None) => Self::from_section(file, &text("LEASEHOLD_SECTION")?.unwrap_or_default()),
            (None, Some(url)) => Self::from_url(&url),
            (None, None) => Some(Self::overridden(Value::Table(Table::new()), Origin::default())?)
                .filter(|config| !config.origin.variables.is_empty())
                .ok_or_else(|| {
                    one_line(
                        "no config: set LEASEHOLD_URL, LEASEHOLD_CONFIG or LEASEHOLD__STORES__DEFAULT__URL",
                    )
                }),
        }
    }

    /// Reads TOML text. The environment overrides nothing.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::of(Syntax::Toml.parse(text).map_err(|cause| one_line(&cause))?)
    }

    /// Reads YAML text. The environment overrides nothing.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::of(Syntax::Yaml.parse(text).map_err(|cause| one_line(&cause))?)
    }

    pub(super) fn of(document: Value) -> Result<Self> {
        Self::read(&expanded(document).map_err(|cause| one_line(&cause))?, Origin::default())
    }

    fn overridden(document: Value, mut origin: Origin) -> Result<Self> {
        let mut document = expanded(document).map_err(|cause| origin.blame(cause))?;
        origin.variables =
            variables::apply(&mut document, env::vars_os()).map_err(|cause| one_line(&cause))?;
        Self::read(&document, origin)
    }

    fn read(document: &Value, origin: Origin) -> Result<Self> {
        let Tables::<StoreTable> { stores, routes } =
            document.read().map_err(|(key, cause)| origin.blame(format_args!("{key}: {cause}")))?;
        if stores.len() > MAX_STORES {
            return Err(origin.blame(format_args!("stores: a config has at most {MAX_STORES}")));
        }
        for (name, store) in &stores {
            store.check_keys().map_err(|fault| origin.blame(format_args!("stores.{name}{fault}")))?;
        }
        Ok(Self { stores, routes, origin, isolated: None })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tables<Store> {
    #[serde(default = "BTreeMap::new")]
    stores: BTreeMap<String, Store>,
    #[serde(default)]
    routes: Vec<RouteTable>,
}

/// The document with its dotted keys nested, and its URLs turned into keys.
fn expanded(document: Value) -> Result<Value, String> {
    let Value::Table(table) = document else { return Err("expected a table with `stores` in it".into()) };
    let mut document = path::nest(table)?;
    if let Some(Value::Table(stores)) = path::as_table(&mut document).get_mut("stores") {
        for (name, store) in stores {
            if let Value::Table(store) = store {
                url::expand(store).map_err(|cause| format!("stores.{name}.url: {cause}"))?;
            }
        }
    }
    Ok(document)
}

fn part_of(mut document: Value, section: &str) -> Option<Value> {
    if let Some(part) = path::as_table(&mut document).remove(section) {
        return Some(part);
    }
    let path = KeyPath::parse(section);
    let is_there = path.steps_found(&document) == path.0.len();
    path.reach(&mut document).ok().filter(|_| is_there).map(std::mem::take)
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Names are asked for as text, so that a YAML reader gives `1.10` as it was written.
        #[derive(Deserialize)]
        struct Store {
            namespace: Option<String>,
            username: Option<String>,
            master_name: Option<String>,
            sentinel_username: Option<String>,
            #[serde(flatten)]
            keys: Table,
        }
        let Tables::<Store> { stores, routes } = Tables::deserialize(deserializer)?;
        let stores = stores.into_iter().map(|(name, mut store)| {
            let names = [
                ("namespace", store.namespace),
                ("username", store.username),
                ("master_name", store.master_name),
                ("sentinel_username", store.sentinel_username),
            ];
            store
                .keys
                .extend(names.into_iter().filter_map(|(key, text)| Some((key.into(), Value::Text(text?)))));
            (name, Value::Table(store.keys))
        });
        let document = Table::from([("stores".into(), Value::Table(stores.collect()))]);
        Ok(Self { routes, ..Self::of(Value::Table(document)).map_err(de::Error::custom)? })
    }
}
