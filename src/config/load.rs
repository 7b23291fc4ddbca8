//! The ways to come by a config: a file, text, a URL, the environment, or a field of other settings.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use serde::{Deserialize, Deserializer, de};

use super::file::read_text;
use super::origin::{Origin, one_line};
use super::path::{KeyPath, Table};
use super::route::RouteTable;
use super::screen::holds_password;
use super::store::StoreTable;
use super::syntax::Syntax;
use super::{Config, url, variables};
use crate::Result;
use crate::backend::{Value, shown_name};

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
        let name = path.to_string_lossy();
        if name.contains("://") || holds_password(&name) {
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
        let table = |key: &str, value| Value::Table(Table::from([(key.into(), value)]));
        let store = table("url", Value::Text(url.into()));
        Self::overridden(table("stores", table("default", store)), Origin::default())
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
            (None, None) => {
                let config = Self::overridden(Value::Table(Table::new()), Origin::default())?;
                if config.origin.variables.is_empty() {
                    let ways = "LEASEHOLD_URL, LEASEHOLD_CONFIG or LEASEHOLD__STORES__DEFAULT__URL";
                    return Err(one_line(&format!("no config: set {ways}")));
                }
                Ok(config)
            }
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
        Self::read(expanded(document).map_err(|cause| one_line(&cause))?, Origin::default())
    }

    fn overridden(document: Value, mut origin: Origin) -> Result<Self> {
        let mut document = expanded(document).map_err(|cause| origin.blame(cause))?;
        origin.variables =
            variables::apply(&mut document, env::vars_os()).map_err(|cause| one_line(&cause))?;
        Self::read(document, origin)
    }

    fn read(document: Value, origin: Origin) -> Result<Self> {
        let (stores, routes) = read_tables(document).map_err(|cause| origin.blame(cause))?;
        Ok(Self { stores, routes, origin, isolated: None })
    }
}

/// The document is read like a file. The application's deserializer has lost how a number was spelt, so text that
/// looks like one needs quotes.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// The document with its URLs turned into keys.
fn expanded(mut document: Value) -> Result<Value, String> {
    if let Value::Table(tables) = &mut document
        && let Some(Value::Table(stores)) = tables.get_mut("stores")
    {
        for (name, store) in stores {
            if holds_password(name) {
                return Err("stores: a store's name holds a password; give a URL as the store's `url`".into());
            }
            if let Value::Table(store) = store {
                url::expand(store).map_err(|cause| format!("stores.{name}.url: {cause}"))?;
            }
        }
    }
    match document {
        Value::Table(_) => Ok(document),
        _ => Err("expected a table with `stores` in it".into()),
    }
}

/// An error starts with the key at fault.
fn read_tables(document: Value) -> Result<(BTreeMap<String, StoreTable>, Vec<RouteTable>), String> {
    let mut stores = BTreeMap::new();
    let mut routes = Vec::new();
    for (key, value) in into_table(document).unwrap_or_default() {
        match (key.as_str(), value) {
            ("stores", Value::Table(tables)) if tables.len() > MAX_STORES => {
                return Err(format!("stores: a config has at most {MAX_STORES}"));
            }
            ("stores", Value::Table(tables)) => {
                for (name, store) in tables {
                    let store = StoreTable::read(store).map_err(|fault| format!("stores.{name}{fault}"))?;
                    stores.insert(name, store);
                }
            }
            ("stores", _) => return Err("stores: expected a table of stores".into()),
            ("routes", Value::List(tables)) => {
                for (index, route) in tables.iter().enumerate() {
                    routes.push(RouteTable::read(route).map_err(|fault| format!("routes[{index}]{fault}"))?);
                }
            }
            ("routes", Value::Unset) => {}
            ("routes", _) => return Err("routes: expected a list of routes".into()),
            (other, _) => {
                let key = shown_name(other);
                return Err(format!("{key}: `{key}` is an unknown key; a config has `stores` and `routes`"));
            }
        }
    }
    Ok((stores, routes))
}

fn into_table(value: Value) -> Option<Table> {
    match value {
        Value::Table(table) => Some(table),
        _ => None,
    }
}

/// A section is one key of the document, which may have dots in it, or else a path of keys.
fn part_of(document: Value, section: &str) -> Option<Value> {
    let mut table = into_table(document)?;
    if let Some(part) = table.remove(section) {
        return Some(part);
    }
    let path = KeyPath::parse(section);
    path.get(&Value::Table(table)).cloned()
}
