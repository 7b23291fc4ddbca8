//! Where a config came from, so that an error can say where to look.

use std::fmt;
use std::path::{Path, PathBuf};

use super::path::KeyPath;
use super::variables::Variable;
use crate::Error;

/// An error keeps this many characters of its start, which names the key, and of its end, which names the cause.
const KEPT: usize = 300;

#[derive(Clone, Default)]
pub(super) struct Origin {
    pub(super) file: Option<PathBuf>,
    /// The part of the file that is the config.
    pub(super) section: Option<String>,
    pub(super) variables: Vec<Variable>,
}

impl Origin {
    /// What relative paths start from.
    pub(super) fn folder(&self) -> &Path {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// An error that names the variable or the file. The cause starts with the key at fault, if one is.
    pub(super) fn blame(&self, cause: impl fmt::Display) -> Error {
        let cause = cause.to_string();
        let key = KeyPath::parse(cause.split_once(": ").map_or("", |(key, _)| key));
        let near =
            self.variables.iter().filter_map(|variable| Some((variable.nearness(&key)?, &variable.name)));
        one_line(&match (near.max(), &self.file, &self.section) {
            (Some((_, variable)), ..) => format!("{variable}: {cause}"),
            (None, Some(file), Some(section)) => format!("{}, section {section}: {cause}", file.display()),
            (None, Some(file), None) => format!("{}: {cause}", file.display()),
            (None, None, _) => cause,
        })
    }
}

/// An error that is short and on one line, whatever input it quotes.
pub(super) fn one_line(message: &str) -> Error {
    let letters: Vec<_> = message.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    Error::misconfigured(match letters.len() {
        length if length > 2 * KEPT => {
            [&letters[..KEPT], &['…'], &letters[length - KEPT..]].concat().iter().collect()
        }
        _ => String::from_iter(letters),
    })
}
