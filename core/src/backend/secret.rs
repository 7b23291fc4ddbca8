//! Text that must not be shown.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

/// What an error shows in place of a name that may be a secret.
pub const HIDDEN: &str = "<hidden>";

/// A key, backend or store that a config names and that is not known, as an error may show it.
///
/// It may be a misplaced password, or a piece of a URL with one. So it is shown only if it reads like a mistyped name:
/// a few words without digits.
pub fn shown_name(name: &str) -> &str {
    let is_words = name.chars().all(|c| c.is_ascii_alphabetic() || "_-.+".contains(c));
    let has_run_of_capitals = name.as_bytes().windows(2).any(|pair| pair.iter().all(u8::is_ascii_uppercase));
    let longest = if has_run_of_capitals { 4 } else { 40 };
    if is_words && name.len() <= longest { name } else { HIDDEN }
}

/// A password or a key. `Debug` hides it, and it is wiped from memory when dropped.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    /// The text. Keep it out of errors and logs.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// It must be text in a config too, since `007` is the number 7.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Unlike other types, an untagged enum does not quote what it refuses.
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected text in quotes")]
        enum Quoted {
            Text(String),
        }
        Quoted::deserialize(deserializer).map(|Quoted::Text(text)| text.into())
    }
}
