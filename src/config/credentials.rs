//! Passwords and certificates, from wherever the config says they are.

use std::env::{self, VarError};
use std::path::Path;

use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Fault;
use super::load::read_text;
use super::store::StoreTable;
use super::values::Hidden;
use crate::backend::{Identity, Secret, Tls};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsTable {
    ca_file: Option<String>,
    cert_file: Option<String>,
    key_file: Option<String>,
}

impl TlsTable {
    pub(super) fn read(&self, folder: &Path) -> Result<Tls, Fault> {
        let pem = |key: &str, file: &Option<String>, section: &str| {
            let Some(file) = file else { return Ok(None) };
            match read_file(key, folder, file)? {
                text if text.contains(&format!("{section}-----")) => Ok(Some(text)),
                _ => Err(Fault::at(key, format_args!("{} holds no PEM {section}", file.trim()))),
            }
        };
        let mut tls = Tls::default();
        tls.ca = pem("tls.ca_file", &self.ca_file, "CERTIFICATE")?;
        let certificate = pem("tls.cert_file", &self.cert_file, "CERTIFICATE")?;
        tls.identity = match (certificate, pem("tls.key_file", &self.key_file, "PRIVATE KEY")?) {
            (Some(certificate), Some(key)) => Some(Identity::new(certificate, key.into())),
            (None, None) => None,
            _ => return Err(Fault::at("tls", "a client certificate needs both cert_file and key_file")),
        };
        Ok(tls)
    }
}

impl StoreTable {
    /// The one password among the three keys and the endpoints' URL.
    pub(super) fn read_password(
        &self,
        in_url: Option<String>,
        folder: &Path,
    ) -> Result<Option<Secret>, Fault> {
        let (key, password): (_, Secret) =
            match (in_url, &self.password, &self.password_env, &self.password_file) {
                (None, None, None, None) => return Ok(None),
                (Some(password), None, None, None) => ("endpoints", password.into()),
                (None, Some(Hidden::Text(password)), None, None) => {
                    ("password", password.expose_secret().into())
                }
                // The variable's name is not shown: a password is easily put there by mistake.
                (None, None, Some(Hidden::Text(variable)), None) => {
                    match env::var(variable.expose_secret().trim()) {
                        Ok(password) => ("password_env", password.into()),
                        Err(VarError::NotPresent) => {
                            return Err(Fault::at("password_env", "the variable that it names is not set"));
                        }
                        Err(VarError::NotUnicode(_)) => {
                            return Err(Fault::at("password_env", "the variable is not UTF-8"));
                        }
                    }
                }
                (None, None, None, Some(file)) => (
                    "password_file",
                    read_file("password_file", folder, file)?.trim_end_matches(['\r', '\n']).into(),
                ),
                _ => {
                    let cause =
                        "give only one of password, password_env, password_file and a password in a URL";
                    return Err(Fault::at("password", cause));
                }
            };
        if password.expose().is_empty() {
            return Err(Fault::at(key, "the password is empty"));
        }
        Ok(Some(password))
    }
}

fn read_file(key: &str, folder: &Path, file: &str) -> Result<String, Fault> {
    let path = folder.join(file.trim());
    read_text(&path).map_err(|cause| Fault::at(key, format_args!("cannot read {}: {cause}", path.display())))
}
