//! Reads a config's values as Rust types: as they were written, or not at all.
//!
//! Variables and URLs know only text, so text is parsed where a number or a truth value is wanted. A value may be a
//! secret, so no error made here quotes one.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, Error as _, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_path_to_error::Segment;

use super::value::{Literal, Value};
use crate::backend::secret::shown_name;

/// Why a value is not of the wanted type.
#[derive(Debug)]
pub struct Mismatch {
    cause: String,
    /// The key at fault inside the table that was being read, if it is an unknown one.
    unknown_key: Option<String>,
}

impl Value {
    /// Reads it as a `T`. The error is the key at fault, such as `tls.ca_file`, and the cause.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, (String, Mismatch)> {
        serde_path_to_error::deserialize(self).map_err(|error| {
            let mut key = String::new();
            for segment in error.path() {
                match segment {
                    Segment::Seq { index } => key += &format!("[{index}]"),
                    Segment::Map { key: name } => key += &format!(".{}", shown_name(name)),
                    Segment::Enum { .. } | Segment::Unknown => {}
                }
            }
            if let Some(name) = &error.inner().unknown_key {
                key += &format!(".{name}");
            }
            (key.trim_start_matches('.').into(), error.into_inner())
        })
    }

    /// Text without stray spaces, or a literal as it displays. It is empty for anything else.
    pub fn word(&self) -> String {
        match self {
            Self::Text(text) => text.trim().into(),
            Self::Literal { literal, .. } => literal.to_string(),
            Self::Unset | Self::List(_) | Self::Table(_) => String::new(),
        }
    }
}

fn entries(table: &BTreeMap<String, Value>) -> impl de::MapAccess<'_, Error = Mismatch> {
    MapDeserializer::new(table.iter().map(|(key, value)| (key.as_str(), value)))
}

macro_rules! read_as {
    ($wanted:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            self.$wanted(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Value {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Value::Unset => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::Literal { literal, .. } => match literal {
                Literal::Bool(value) => visitor.visit_bool(*value),
                Literal::Integer(value) => visitor.visit_i64(*value),
                Literal::Float(value) => visitor.visit_f64(*value),
                Literal::Date(text) => visitor.visit_str(text),
            },
            Value::List(list) => SeqDeserializer::new(list.iter()).deserialize_any(visitor),
            Value::Table(table) => visitor.visit_map(entries(table)),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.word().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.as_text().and_then(|text| text.trim().parse().ok()) {
            Some(number) => visitor.visit_i64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.as_text().and_then(|text| text.trim().parse().ok()) {
            Some(number) => visitor.visit_u64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.as_text().and_then(|text| text.trim().parse().ok()) {
            Some(number) => visitor.visit_f64(number),
            None => self.deserialize_any(visitor),
        }
    }

    /// A namespace that is `7` to one client and `007` to another would give a lock two holders.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Value::Literal { literal, is_as_written: true } => visitor.visit_string(literal.to_string()),
            Value::Literal { .. } => Err(Mismatch::custom(
                "is text, so put it in quotes; without them it may not be read as it is written",
            )),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if *self == Value::Unset { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    /// Serde would skip a key that the struct does not have, and would fill its fields from a list too.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        let Value::Table(table) = self else { return Err(Mismatch::custom("expected a table of keys")) };
        match table.keys().find(|key| !fields.contains(&key.as_str())) {
            Some(key) => Err(Mismatch::unknown_field(key, &[])),
            None => visitor.visit_map(entries(table)),
        }
    }

    /// A variant's name is one of a few fixed words, in any letter case.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        if let Value::Table(table) = self {
            return visitor.visit_enum(MapAccessDeserializer::new(entries(table)));
        }
        let word = self.word();
        let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(&word));
        visitor.visit_enum(StrDeserializer::new(variant.unwrap_or(&word.as_str())))
    }

    read_as!(deserialize_i64: deserialize_i8 deserialize_i16 deserialize_i32);
    read_as!(deserialize_u64: deserialize_u8 deserialize_u16 deserialize_u32);
    read_as!(deserialize_f64: deserialize_f32);
    read_as!(deserialize_string: deserialize_str deserialize_char);
    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Mismatch> for &'de Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Mismatch {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), unknown_key: None }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_value(found, expected)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(match expected.to_string().as_str() {
            "u8" | "u16" | "u32" | "u64" | "usize" => {
                "expected a whole number that is neither negative nor too large".into()
            }
            "a string" => "expected text in quotes".into(),
            "a sequence" => "expected a list".into(),
            "a map" => "expected a table of keys".into(),
            name => format!("expected {name}"),
        })
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("is one of {}", expected.join(", ")))
    }

    fn unknown_field(key: &str, _: &'static [&'static str]) -> Self {
        Self { cause: "is an unknown key".into(), unknown_key: Some(shown_name(key).into()) }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mismatch {}
