//! Reads a config from TOML or YAML, and from the environment.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use config::{ConfigError, Environment, FileFormat};

use super::Config;
use crate::{Error, Result};

/// The largest config, password or certificate file.
const MAX_FILE_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads a `.toml`, `.yaml` or `.yml` file of up to 1 MiB. Relative paths in it start from its folder.
    ///
    /// Environment variables such as `LEASEHOLD__STORES__DEFAULT__TTL=45s` override its stores' keys.
    ///
    /// It fails as [`Misconfigured`](crate::ErrorKind::Misconfigured) on an unknown key or a value of the wrong
    /// form. The rest is checked when a [`Locks`](crate::Locks) is made of it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => FileFormat::Toml,
            Some("yaml" | "yml") => FileFormat::Yaml,
            _ => return Err(in_file(Some(path), "a config file's name ends in .toml, .yaml or .yml")),
        };
        let text = read_text(path).map_err(|cause| in_file(Some(path), cause))?;
        let overrides = Environment::with_prefix("LEASEHOLD").prefix_separator("__").separator("__");
        let config = parse(&text, format, Some(overrides)).map_err(|cause| in_file(Some(path), cause))?;
        Ok(Self { file: Some(path.into()), ..config })
    }

    /// Reads TOML text. The environment overrides nothing. It fails as [`from_file`](Self::from_file).
    pub fn from_toml(text: &str) -> Result<Self> {
        parse(text, FileFormat::Toml, None).map_err(Error::misconfigured)
    }

    /// Reads YAML text. The environment overrides nothing. It fails as [`from_file`](Self::from_file).
    pub fn from_yaml(text: &str) -> Result<Self> {
        parse(text, FileFormat::Yaml, None).map_err(Error::misconfigured)
    }
}

fn parse(text: &str, format: FileFormat, overrides: Option<Environment>) -> Result<Config, String> {
    let file = config::File::from_str(text.trim_start_matches('\u{feff}'), format);
    let merged = config::Config::builder().add_source(file).add_source(Vec::from_iter(overrides)).build();
    merged.and_then(config::Config::try_deserialize).map_err(|error| match error {
        // A TOML error quotes its line behind a `|`, and that line may hold a password.
        ConfigError::FileParse { cause, .. } => {
            let quotes = |line: &str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            cause.to_string().lines().filter(|line| !quotes(line)).collect::<Vec<_>>().join(": ")
        }
        error => error.to_string(),
    })
}

/// Reads a small UTF-8 file, without its byte order mark.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 1 MiB"));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| io::Error::other("the file is not UTF-8; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(super) fn in_file(file: Option<&Path>, cause: impl fmt::Display) -> Error {
    match file {
        Some(file) => Error::misconfigured(format_args!("{}: {cause}", file.display())),
        None => Error::misconfigured(cause),
    }
}
