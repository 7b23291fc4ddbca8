//! Writes to the standard streams, without panics and without raw control characters.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use tabwriter::TabWriter;

use crate::failure::{Failure, Result};

/// Writes to standard output. Returns whether anyone still reads it.
pub fn print(text: impl AsRef<str>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref().as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(Failure::system("write to standard output", cause)),
    }
}

/// Prints rows in aligned columns.
pub fn print_table<Row: AsRef<[String]>>(rows: impl IntoIterator<Item = Row>) -> Result<bool> {
    let mut text = Vec::new();
    let mut table = TabWriter::new(&mut text);
    let written = rows.into_iter().try_for_each(|row| writeln!(table, "{}", row.as_ref().join("\t")));
    written.and_then(|()| table.flush()).map_err(|cause| Failure::system("lay out a table", cause))?;
    print(String::from_utf8_lossy(&text))
}

/// Prints JSON on one line.
pub fn print_json(value: &impl Serialize) -> Result<bool> {
    let compact = serde_json::to_string(value).map_err(|cause| Failure::system("write JSON", cause))?;
    // JSON lets DEL and the C1 controls through, and terminals obey some of those.
    let mut json = String::with_capacity(compact.len() + 1);
    for letter in compact.chars() {
        if letter.is_control() {
            json += &format!("\\u{:04x}", u32::from(letter));
        } else {
            json.push(letter);
        }
    }
    print(json + "\n")
}

/// Writes one line to standard error, in one piece. If that fails there is nowhere left to say so.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("leasehold: {}\n", line(message)).as_bytes());
}

/// Says why the command gives up, and returns its exit status.
pub fn report(failure: Failure) -> u8 {
    say(failure.message);
    failure.status
}

/// A message on one line. It may quote a server, so its control characters are escaped.
pub fn line(message: impl Display) -> String {
    let shown =
        |letter: char| if letter.is_control() { letter.escape_debug().collect() } else { vec![letter] };
    message.to_string().chars().flat_map(shown).collect()
}

/// Another client's text, with all that is unprintable escaped, direction overrides included.
pub fn cell(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

/// A duration to the millisecond, as the options and the config take it.
pub fn span(duration: Duration) -> impl Display {
    humantime::format_duration(Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000))
}

/// A count with its noun, such as `1 claim` or `2 claims`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
