//! Text that must not be shown.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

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
