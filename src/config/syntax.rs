//! Parses TOML and YAML, in bounded time and memory, and notes how each number was spelt. A line may hold a
//! password, so no error quotes one.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::options::NonFiniteFloatPolicy;
use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::file::MAX_FILE_BYTES;
use crate::backend::{Literal, Value};

const MAX_DEPTH: usize = 64;
const TOO_LARGE: &str = "it is nested too deeply, or has too many tables, lists or aliases, to be a config";

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Toml,
    Yaml,
}

impl Syntax {
    pub(super) fn parse(self, text: &str) -> Result<Value, String> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Toml => parse_toml(text),
            Self::Yaml => parse_yaml(text),
        }
    }
}

fn parse_toml(text: &str) -> Result<Value, String> {
    if !is_modest_toml(text) {
        return Err(TOO_LARGE.into());
    }
    let table = DeTable::parse(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or(text);
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("TOML parse error at line {line}, column {column}: {}", error.message())
    })?;
    Ok(from_toml(toml::Spanned::new(table.span(), DeValue::Table(table.into_inner())), text))
}

/// The parser spends 1 KB on each table, which takes two bytes to write, and limits the depth of dotted keys and
/// of brackets only one by one.
fn is_modest_toml(text: &str) -> bool {
    let mut room = text.len().max(MAX_FILE_BYTES);
    let (mut depth, mut opened_at) = (0, Vec::new());
    Source::new(text).lex().all(|token| {
        let cost = match token.kind() {
            TokenKind::Dot => {
                depth += 1;
                16
            }
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => {
                depth += 1;
                opened_at.push(depth);
                if token.kind() == TokenKind::LeftCurlyBracket { 18 } else { 12 }
            }
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => {
                opened_at.pop();
                0
            }
            TokenKind::Comma | TokenKind::Newline => {
                depth = opened_at.last().copied().unwrap_or(0);
                if token.kind() == TokenKind::Comma { 4 } else { 0 }
            }
            _ => 0,
        };
        room.checked_sub(cost).inspect(|left| room = *left).is_some() && depth <= MAX_DEPTH
    })
}

fn from_toml(node: toml::Spanned<DeValue<'_>>, source: &str) -> Value {
    let written = source.get(node.span()).unwrap_or_default();
    let mut value: Value = match node.into_inner() {
        DeValue::String(text) => Value::Text(text.into()),
        DeValue::Boolean(value) => Literal::Bool(value).into(),
        // An integer beyond 64 bits is refused wherever one is wanted, as any other float is.
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or(Literal::Float(f64::INFINITY), Literal::Integer)
            .into(),
        DeValue::Float(number) => Literal::Float(number.as_str().parse().unwrap_or(f64::NAN)).into(),
        DeValue::Datetime(time) => Literal::Date(time.to_string()).into(),
        DeValue::Array(list) => Value::List(list.into_iter().map(|item| from_toml(item, source)).collect()),
        DeValue::Table(table) => Value::Table(
            table.into_iter().map(|(key, item)| (key.into_inner().into(), from_toml(item, source))).collect(),
        ),
    };
    value.note_spelling(written);
    value
}

fn parse_yaml(text: &str) -> Result<Value, String> {
    let size = text.len().max(MAX_FILE_BYTES);
    let options = || {
        serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: size / 4,
                max_total_scalar_bytes: size * 4,
                max_recorded_anchor_events: size / 8,
                max_recorded_anchor_bytes: size * 4,
                enforce_alias_anchor_ratio: false,
            },
            strict_booleans: true,
            allow_numeric_underscores: false,
            lowercase_radix_prefixes_only: true,
            ignore_binary_tag_for_string: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            // `!ENV name` means something to the application's own loader, and must not pass for the text `name`.
        local_tags_as_maps: true,
        with_snippet: false,
        }
    };
    let mut document: Value =
        serde_saphyr::from_str_with_options(text, options()).map_err(describe_yaml_error)?;
    if matches!(document, Value::Table(_)) {
        let spellings = Spellings { value: &mut document, source: text };
        serde_saphyr::with_deserializer_from_str_with_options(text, options(), |again| {
            spellings.deserialize(again)
        })
        .map_err(describe_yaml_error)?;
    }
    Ok(document)
}

fn describe_yaml_error(error: serde_saphyr::Error) -> String {
    use serde_saphyr::Error::*;

    let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let cause = match error.original_error() {
        Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => {
            return TOO_LARGE.into();
        }
        MultipleDocuments { .. } => return "it has several YAML documents; keep one".into(),
        DuplicateMappingKey { .. } => "this key is given twice".into(),
        scanners @ ExternalMessage { .. } => {
            scanners.to_string().split(" at line ").next().unwrap_or_default().to_owned()
        }
        _ => "if this is text, put it in quotes".into(),
    };
    format!("YAML parse error{}: {cause}", place.unwrap_or_default())
}

/// A second reading of a YAML document, which tells each literal of the first how it was written.
struct Spellings<'a> {
    value: &'a mut Value,
    source: &'a str,
}

impl<'de> DeserializeSeed<'de> for Spellings<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        if matches!(self.value, Value::List(_) | Value::Table(_)) {
            return node.deserialize_any(self);
        }
        let span = serde_saphyr::Spanned::<IgnoredAny>::deserialize(node)?.defined.span();
        if let (Some(start), Some(length)) = (span.byte_offset(), span.byte_len())
            && let Some(written) = self.source.get(start as usize..(start + length) as usize)
        {
            self.value.note_spelling(written);
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Spellings<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the list or table that was read before")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Value::List(list) = self.value else { return Ok(()) };
        for value in list {
            items.next_element_seed(Spellings { value, source: self.source })?;
        }
        items.next_element::<IgnoredAny>().map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Value::Table(table) = self.value else { return Ok(()) };
        while let Some(key) = entries.next_key::<String>()? {
            let value = table.entry(key).or_default();
            entries.next_value_seed(Spellings { value, source: self.source })?;
        }
        Ok(())
    }
}
