//! A config's values, whatever they were written in.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::backend::secret::shown_name;

/// A part of a config. `Debug` shows only the names of its keys.
#[derive(Clone, Default, PartialEq)]
pub enum Value {
    /// A null, or a YAML key with nothing after it.
    #[default]
    Unset,
    /// All that a URL or a variable can hold.
    Text(String),
    /// Something without quotes that its format gives a type.
    Literal {
        /// What the format's parser made of it.
        literal: Literal,
        /// Whether it is known to display as it was written, as `7` does and `007` does not.
        is_as_written: bool,
    },
    /// Values in order.
    List(Vec<Value>),
    /// Values by key.
    Table(BTreeMap<String, Value>),
}

/// The types that TOML, YAML and JSON have besides text.
#[derive(Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Literal {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Date(String),
}

impl Value {
    /// The text, if it is some.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Tells a literal how it was written. Until then it cannot be read as text.
    pub fn note_spelling(&mut self, written: &str) {
        if let Self::Literal { literal, is_as_written } = self {
            *is_as_written = literal.to_string() == written;
        }
    }
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        Self::Literal { literal, is_as_written: false }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Date(value) => value.fmt(f),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(table) => f.debug_set().entries(table.keys().map(|key| shown_name(key))).finish(),
            _ => f.write_str("[REDACTED]"),
        }
    }
}

/// It takes a value of any type, so that the application's own deserializer has none to refuse and quote.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a config's value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Unset)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Unset)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        Value::deserialize(inner)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Literal::Bool(value).into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Literal::Integer(value).into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.visit_u128(value.into())
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok(value.try_into().map_or(Literal::Float(value as f64), Literal::Integer).into())
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(value.try_into().map_or(Literal::Float(value as f64), Literal::Integer).into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Literal::Float(value).into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = BTreeMap::new();
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if table.contains_key(&key) {
                return Err(de::Error::custom(format_args!("`{}` is given twice", shown_name(&key))));
            }
            table.insert(key, value);
        }
        Ok(Value::Table(table))
    }
}
