//! Turns the addresses that are no URLs to libpq's rules into ones that are. No error quotes any part of one.

use std::str::Chars;

use leasehold_core::url_escaped;

const KEY_VALUE_FORM: &str =
    "write it as libpq does: host=db dbname=shop user=app, with a value that has spaces in single quotes";

/// The URL for JDBC's, R2DBC's, PDO's or libpq's `key=value` form.
pub(super) fn to_url(address: &str) -> Result<Option<String>, String> {
    if let Some(rest) = address.strip_prefix("jdbc:postgresql:") {
        return Ok(Some(from_jdbc(rest)));
    }
    if let Some(rest) = address.strip_prefix("r2dbc:postgresql://") {
        return Ok(Some(format!("postgres://{rest}")));
    }
    if let Some(pairs) = address.strip_prefix("pgsql:").filter(|pairs| starts_with_key(pairs)) {
        return from_key_values(&pairs.replace(';', " ")).map(Some);
    }
    starts_with_key(address).then(|| from_key_values(address)).transpose()
}

/// In JDBC the host is `localhost` unless one is given. In its query, `+` is a space, and `ssl` needs no value.
fn from_jdbc(rest: &str) -> String {
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let place = match place.strip_prefix("//") {
        Some(path) if path.starts_with('/') => format!("localhost{path}"),
        Some(place) => place.to_owned(),
        None => format!("localhost/{}", place.trim_start_matches('/')),
    };
    let parameters: Vec<_> = query
        .split('&')
        .map(|parameter| if parameter == "ssl" { "ssl=true" } else { parameter })
        .map(|parameter| parameter.replace('+', "%20").replace('#', "%23").replace('@', "%40"))
        .collect();
    format!("postgres://{place}?{}", parameters.join("&"))
}

fn starts_with_key(address: &str) -> bool {
    address.split_once('=').is_some_and(|(key, _)| is_key(key.trim()))
}

fn is_key(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || "_.".contains(c))
}

fn from_key_values(pairs: &str) -> Result<String, String> {
    let mut parameters = Vec::new();
    let mut rest = pairs.trim_start();
    while !rest.is_empty() {
        let (key, after_key) = rest.split_once('=').ok_or(KEY_VALUE_FORM)?;
        let key = key.trim_end();
        // Capitals are the sign of .NET's form, `Host=db;Password=…`, which has other keys and other quoting.
        if !is_key(key) || key.contains(char::is_uppercase) {
            return Err(KEY_VALUE_FORM.into());
        }
        let mut characters = after_key.trim_start().chars();
        let value = read_value(&mut characters).ok_or(KEY_VALUE_FORM)?;
        parameters.push(format!("{key}={}", url_escaped(&value)));
        rest = characters.as_str().trim_start();
    }
    Ok(format!("postgres://?{}", parameters.join("&")))
}

/// Reads up to the closing quote, or without quotes up to a space. A backslash escapes what follows it.
fn read_value(characters: &mut Chars<'_>) -> Option<String> {
    let is_quoted = characters.as_str().starts_with('\'');
    if is_quoted {
        characters.next();
    }
    let mut value = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\\' => value.push(characters.next()?),
            '\'' if is_quoted => return Some(value),
            space if space.is_ascii_whitespace() && !is_quoted => return Some(value),
            other => value.push(other),
        }
    }
    (!is_quoted).then_some(value)
}
