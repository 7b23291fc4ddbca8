//! Lock names as they are written into keys and paths.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Writes a name or namespace with ASCII letters, digits, `-`, `_` and `%XX` only, in up to three times its bytes.
///
/// Different names stay different, and one name starts with another exactly if its encoding does.
pub fn encode_name(name: &str) -> Cow<'_, str> {
    utf8_percent_encode(name, ESCAPED).into()
}

/// Reverses [`encode_name`]. Returns `None` for bytes that are not UTF-8.
pub fn decode_name(encoded: &str) -> Option<String> {
    percent_decode_str(encoded).decode_utf8().ok().map(Cow::into_owned)
}
