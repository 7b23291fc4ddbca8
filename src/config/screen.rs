//! Refuses values that have the right type but cannot be meant: a blank, and a password in the wrong place.

use super::fault::Fault;
use crate::backend::{Value, shown_name};

/// The keys for which a null says "none", and no lock is less safe if that was not meant.
const MAY_BE_NULL: [&str; 4] = ["max_waiters", "warn_after_wait", "warn_after_hold", "username"];

/// A template that failed leaves `namespace:` or `tls:` in YAML. The default would then be taken in silence.
pub(super) fn refuse_blank(key: &str, value: &Value) -> Result<(), Fault> {
    if MAY_BE_NULL.contains(&key) {
        return Ok(());
    }
    match find(key, value, &|value| *value == Value::Unset) {
        Some(key) => Err(Fault::at(key, "has no value; give it one, or remove the key")),
        None => Ok(()),
    }
}

/// A namespace, a prefix or a username is shown in errors, logs and listings, and some are written to the store.
pub(super) fn refuse_password(key: &str, value: &Value) -> Result<(), Fault> {
    if key == "endpoints" || key.to_lowercase().ends_with("password") {
        return Ok(());
    }
    match find(key, value, &|value| value.as_text().is_some_and(holds_password)) {
        Some(key) => Err(Fault::at(
            key,
            "holds a password, or a URL with a login; those go in a store's `password` or `url`, and a URL's \
             parameters are joined by `&`",
        )),
        None => Ok(()),
    }
}

/// Whether text has a URL with a login in it, or something like `password=`.
pub(super) fn holds_password(text: &str) -> bool {
    let has_login = text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    let packed = text.to_lowercase().replace(' ', "");
    has_login || ["password=", "passwd=", "pwd="].iter().any(|key| packed.contains(key))
}

/// The key, such as `tls.ca_file`, of the first value at or below this one that is wrong.
fn find(key: &str, value: &Value, is_wrong: &dyn Fn(&Value) -> bool) -> Option<String> {
    let key = shown_name(key);
    match value {
        Value::Table(table) => {
            let inner = table.iter().find_map(|(inner, value)| find(inner, value, is_wrong))?;
            Some(format!("{key}.{inner}"))
        }
        Value::List(list) => list.iter().find_map(|item| find(key, item, is_wrong)),
        value => is_wrong(value).then(|| key.into()),
    }
}
