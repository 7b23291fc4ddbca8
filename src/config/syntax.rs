//! Parses TOML and YAML, in bounded time and memory. A line may hold a password, so no error quotes one.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use serde_saphyr::options::NonFiniteFloatPolicy;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::file::MAX_FILE_BYTES;
use crate::backend::Value;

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
    let table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or(text);
        let (line, column) =
            (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1);
        // An integer that overflows is the one value that the parser repeats.
        let cause =
            if error.message().contains("integer `") { "a number is too large" } else { error.message() };
        format!("TOML parse error at line {line}, column {column}: {cause}")
    })?;
    Ok(from_toml(toml::Value::Table(table)))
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

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::Boolean(value) => Value::Bool(value),
        toml::Value::Integer(value) => Value::Integer(value),
        toml::Value::Float(value) => Value::Float(value),
        toml::Value::String(text) => Value::Text(text),
        toml::Value::Datetime(time) => Value::Text(time.to_string()),
        toml::Value::Array(list) => Value::List(list.into_iter().map(from_toml).collect()),
        toml::Value::Table(table) => {
            Value::Table(table.into_iter().map(|(key, value)| (key, from_toml(value))).collect())
        }
    }
}

fn parse_yaml(text: &str) -> Result<Value, String> {
    let size = text.len().max(MAX_FILE_BYTES);
    let options = serde_saphyr::options! {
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
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(&quote_words(text), options).map_err(|error| {
        use serde_saphyr::Error::*;
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        match error.original_error() {
            Budget { .. } | AliasReplayLimitExceeded { .. } | AliasReplayStackDepthExceeded { .. } => {
                TOO_LARGE.into()
            }
            MultipleDocuments { .. } => "it has several YAML documents; keep one".into(),
            cause @ (ExternalMessage { .. } | DuplicateMappingKey { .. }) => {
                let cause = cause.to_string();
                let cause = cause.split(" at line ").next().unwrap_or_default().split(", set ").next();
                format!("YAML parse error{}: {}", place.unwrap_or_default(), cause.unwrap_or_default())
            }
            _ => format!("YAML parse error{}: if this is text, put it in quotes", place.unwrap_or_default()),
        }
    })
}

/// Quotes the bare words, some with a tag of the file's own, that are text in a config, though this parser takes them for a null or a number. To read
/// a namespace or a prefix in another way than other clients do would be to grant their locks twice.
fn quote_words(text: &str) -> String {
    let is_word = |word: &str| {
        matches!(word, "Null" | "NULL")
            || ["0b", "+0b", "-0b", "+0x", "-0x", "+0o", "-0o"].iter().any(|radix| {
                word.strip_prefix(radix)
                    .is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
            })
    };
    let (mut quoted, mut copied) = (String::new(), 0);
    if text.contains('!') || text.split(|c: char| c.is_whitespace() || "{}[],:".contains(c)).any(is_word) {
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            if let (Event::Scalar { value: word, style: ScalarStyle::Plain { .. }, tag, .. }, Some(range)) =
                (event, span.byte_range())
                && (is_word(&word) || tag.is_some_and(|tag| !tag.is_yaml_core_schema() && !word.is_empty()))
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.~".contains(c))
                && let Some(before) = text.get(copied..range.start)
            {
                quoted += &format!("{before}'{word}'");
                copied = range.end;
            }
        }
    }
    quoted + text.get(copied..).unwrap_or_default()
}
