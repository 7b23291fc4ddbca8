//! The `LEASEHOLD__…` variables, which override a config or are one.

use std::ffi::OsString;

use super::password::password_given_by;
use super::path::{KeyPath, Step, as_table};
use super::url;
use crate::backend::{Value, shown_name};

const PREFIX: &str = "leasehold__";

/// A variable that set a key.
#[derive(Clone)]
pub(super) struct Variable {
    /// What an error calls it.
    pub(super) name: String,
    path: KeyPath,
    /// How many steps of the path the config had without variables.
    steps_found: usize,
}

impl Variable {
    /// Returns `None` for a variable that is not one of these.
    fn new(name: &str, document: &Value) -> Result<Option<Self>, String> {
        let Some(keys) = name.to_lowercase().strip_prefix(PREFIX).map(|keys| keys.replace("__", ".")) else {
            return Ok(None);
        };
        let mut path = KeyPath::parse(&keys);
        let name = if as_shown(&path) == path { name } else { "a LEASEHOLD__ variable" };
        // A store may be named `0`, so a number is a place only where a list is.
        match &mut path.0[..] {
            [Step::Key(list), place, ..] if list == "routes" => read_as_index(place),
            [_, _, Step::Key(list), place] if list == "endpoints" => read_as_index(place),
            _ => {}
        }
        if let [Step::Key(stores), Step::Key(store), ..] = &mut path.0[..]
            && stores == "stores"
        {
            *store = store_meant(store, document).map_err(|cause| format!("{name}: {cause}"))?;
        }
        Ok(Some(Self { name: name.into(), steps_found: path.steps_found(document), path }))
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

    /// The store whose URL it is, if it is one.
    fn url_of(&self) -> Option<KeyPath> {
        self.store_key().filter(|(_, key)| *key == "url").map(|(store, _)| store)
    }

    /// How near it is to a key at fault, if it set that key or made a table that the key is in. The nearest is blamed.
    pub(super) fn nearness(&self, key: &KeyPath) -> Option<(usize, bool)> {
        let own = self.url_of().unwrap_or_else(|| as_shown(&self.path));
        let shared = own.0.iter().zip(&key.0).take_while(|(own, other)| own == other).count();
        let set_it = shared == own.0.len();
        let made_its_table = shared > self.steps_found && (shared > 1 || shared == key.0.len());
        (set_it || made_its_table).then_some((shared, set_it))
    }
}

/// A path as errors write it. Its second step is a store's name or a route's number, and is shown.
fn as_shown(path: &KeyPath) -> KeyPath {
    let shown = |(place, step): (usize, &Step)| match step {
        Step::Key(key) if place != 1 && key.parse::<u16>().is_err() => Step::Key(shown_name(key).into()),
        step => step.clone(),
    };
    KeyPath(path.0.iter().enumerate().map(shown).collect())
}

fn read_as_index(step: &mut Step) {
    if let Step::Key(number) = step
        && let Ok(index) = number.parse()
    {
        *step = Step::Index(index);
    }
}

/// A variable can spell neither the capitals nor the `-` of a store `Money-EU`. It must not make a second store beside
/// that one, and leave the first as it was.
fn store_meant(word: &str, document: &Value) -> Result<String, String> {
    let Some(Value::Table(stores)) = KeyPath::parse("stores").get(document) else { return Ok(word.into()) };
    if stores.contains_key(word) {
        return Ok(word.into());
    }
    let spelling = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_");
    let mut alike = stores.keys().filter(|name| spelling(name) == spelling(word));
    match (alike.next(), alike.next()) {
        (None, _) => Ok(word.into()),
        (Some(store), None) => Ok(store.clone()),
        (Some(first), Some(second)) => Err(format!("could mean store {first:?} or {second:?}; rename one")),
    }
}

/// Lays the variables over a config. An error starts with the variable's name.
pub(super) fn apply(
    document: &mut Value,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<Variable>, String> {
    let variables = collect(document, environment)?;
    // URLs come first, so that a variable for one key beats the URL's.
    for (variable, url) in &variables {
        if let Some(store) = variable.url_of() {
            url::replace(store.reach(document)?, url)
                .map_err(|cause| format!("{}: {cause}", variable.name))?;
        }
    }
    // A password from a variable replaces the config's, whichever of its three keys that has.
    for (store, key) in variables.iter().filter_map(|(variable, _)| variable.store_key()) {
        if let Some(password) = password_given_by(key) {
            as_table(store.reach(document)?).retain(|key, _| password_given_by(key) != Some(password));
        }
    }
    for (variable, text) in variables.iter().filter(|(variable, _)| variable.url_of().is_none()) {
        let value = variable.path.reach(document).map_err(|cause| format!("{}: {cause}", variable.name))?;
        *value = Value::Text(text.clone());
    }
    Ok(variables.into_iter().map(|(variable, _)| variable).collect())
}

/// The variables and their values, in the order of their keys.
fn collect(
    document: &Value,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<(Variable, String)>, String> {
    let mut variables = Vec::new();
    for (name, value) in environment {
        if let Some(variable) = Variable::new(&name.to_string_lossy(), document)? {
            let value = value.into_string().map_err(|_| format!("{}: is not UTF-8", variable.name))?;
            variables.push((variable, value));
        }
    }
    variables.sort_by(|(left, _), (right, _)| left.path.cmp(&right.path));
    for pair in variables.windows(2) {
        if let [(first, one), (second, other)] = pair
            && first.path == second.path
            && one != other
        {
            return Err(format!("{} and {} set the same key; keep one", first.name, second.name));
        }
    }
    Ok(variables)
}
