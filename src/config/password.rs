//! A password, which a store gives as itself, as a variable or as a file.

use std::env::{self, VarError};
use std::path::Path;

use super::credentials::{Content, SecretFiles};
use super::fault::{Fault, read_key};
use super::path::Table;
use crate::backend::Secret;

/// The password that a key gives: `sentinel_password` for itself, and for that with `_env` or `_file`.
pub(super) fn password_given_by(key: &str) -> Option<&str> {
    let password = key.strip_suffix("_env").or(key.strip_suffix("_file")).unwrap_or(key);
    password.ends_with("password").then_some(password)
}

/// The three keys of one password.
#[derive(Clone)]
pub(super) struct PasswordKeys {
    /// The first of them, such as `password`.
    pub(super) name: String,
    text: Option<Secret>,
    variable: Option<Secret>,
    file: Option<String>,
}

impl PasswordKeys {
    /// Takes them out of a store's table.
    pub(super) fn take(table: &mut Table, name: &str) -> Result<Self, Fault> {
        let keys = Self {
            name: name.into(),
            text: read_key(table, name)?,
            variable: read_key(table, &format!("{name}_env"))?,
            file: read_key(table, &format!("{name}_file"))?,
        };
        table.retain(|key, _| password_given_by(key) != Some(name));
        Ok(keys)
    }

    /// The one password among these keys and the endpoints' URL.
    pub(super) fn read(
        &self,
        in_url: Option<String>,
        folder: &Path,
        files: &mut SecretFiles,
    ) -> Result<Option<Secret>, Fault> {
        let name = &self.name;
        let (key, password) = match (in_url, &self.text, &self.variable, &self.file) {
            (None, None, None, None) => return Ok(None),
            (Some(password), None, None, None) => ("endpoints".into(), password.into()),
            (None, Some(password), None, None) => (name.clone(), password.clone()),
            (None, None, Some(variable), None) => {
                let key = format!("{name}_env");
                let password = read_variable(variable).map_err(|cause| Fault::at(&key, cause))?;
                (key, password)
            }
            (None, None, None, Some(file)) => {
                return files.read(Content::Password(name.clone()), folder, file).map(Some);
            }
            _ => {
                let cause =
                    format_args!("give only one of {name}, {name}_env, {name}_file and a password in a URL");
                return Err(Fault::at(name, cause));
            }
        };
        if password.expose().is_empty() {
            return Err(Fault::at(key, "the password is empty"));
        }
        Ok(Some(password))
    }
}

/// An error does not show the variable's name: a password is easily put there by mistake.
fn read_variable(name: &Secret) -> Result<Secret, &'static str> {
    match env::var(name.expose().trim()) {
        Ok(password) => Ok(password.into()),
        Err(VarError::NotPresent) => Err("the variable that it names is not set"),
        Err(VarError::NotUnicode(_)) => Err("the variable is not UTF-8"),
    }
}
