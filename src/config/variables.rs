//! The `LEASEHOLD__…` variables, which override a config or are one.

use std::ffi::OsString;

use super::path::{KeyPath, Step, as_table};
use super::url::{self, PASSWORD_KEYS};
use crate::backend::Value;

const PREFIX: &str = "leasehold__";

/// A variable that set a key.
#[derive(Clone, Debug)]
pub(super) struct Variable {
    pub(super) name: String,
    path: KeyPath,
    /// How many steps of the path the config had without variables.
    steps_found: usize,
}

impl Variable {
    fn new(name: String, document: &Value) -> Option<Self> {
        let mut path = KeyPath::parse(&name.to_lowercase().strip_prefix(PREFIX)?.replace("__", "."));
        // A store may be named `0`, so a number is a place only where a list is.
        let place = match &path.0[..] {
            [Step::Key(list), Step::Key(number), ..] if list == "routes" => {
                number.parse().ok().map(|index| (1, index))
            }
            [_, _, Step::Key(list), Step::Key(number)] if list == "endpoints" => {
                number.parse().ok().map(|index| (3, index))
            }
            _ => None,
        };
        if let Some((step, index)) = place {
            path.0[step] = Step::Index(index);
        }
        Some(Self { name, steps_found: path.steps_found(document), path })
    }

    /// The store and the key, if it sets a store's key.
    fn store_key(&self) -> Option<(KeyPath, &str)> {
        match &self.path.0[..] {
            [Step::Key(stores), Step::Key(_), Step::Key(key)] if stores == "stores" => {
                Some((KeyPath(self.path.0[..2].to_vec()), key))
            }
            _ => None,
        }
    }

    /// How near it is to a key at fault, if it set that key or made a table that the key is in.
    pub(super) fn nearness(&self, key: &KeyPath) -> Option<usize> {
        let own =
            self.store_key().filter(|(_, key)| *key == "url").map_or(self.path.clone(), |(store, _)| store);
        let shared = own.0.iter().zip(&key.0).take_while(|(own, other)| own == other).count();
        let made_it = shared > self.steps_found && (shared > 1 || shared == key.0.len());
        (shared == own.0.len() || made_it).then_some(2 * shared + usize::from(shared == own.0.len()))
    }
}

/// Lays the variables over a config. An error starts with the variable's name.
pub(super) fn apply(
    document: &mut Value,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<Variable>, String> {
    let mut variables = Vec::new();
    for (name, value) in environment {
        let Some(variable) = name.into_string().ok().and_then(|name| Variable::new(name, document)) else {
            continue;
        };
        let value = value.into_string().map_err(|_| format!("{}: is not UTF-8", variable.name))?;
        variables.push((variable, value));
    }
    variables.sort_by(|(left, _), (right, _)| left.path.cmp(&right.path));
    let (urls, keys): (Vec<_>, Vec<_>) =
        variables.iter().partition(|(variable, _)| variable.store_key().is_some_and(|(_, key)| key == "url"));
    for (variable, text) in urls {
        let store = KeyPath(variable.path.0[..2].to_vec());
        url::replace(store.reach(document)?, text).map_err(|cause| format!("{}: {cause}", variable.name))?;
    }
    for (store, _) in keys
        .iter()
        .filter_map(|(variable, _)| variable.store_key())
        .filter(|(_, key)| PASSWORD_KEYS.contains(key))
    {
        as_table(store.reach(document)?).retain(|key, _| !PASSWORD_KEYS.contains(&key.as_str()));
    }
    for (variable, text) in keys {
        *variable.path.reach(document).map_err(|cause| format!("{}: {cause}", variable.name))? =
            Value::Text(text.clone());
    }
    Ok(variables.into_iter().map(|(variable, _)| variable).collect())
}
