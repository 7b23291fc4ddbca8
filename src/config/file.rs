//! Reads the files that a config is made of.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The largest config, password or certificate file.
pub(super) const MAX_FILE_BYTES: usize = 1 << 20;

/// Reads a small UTF-8 file, without its byte order mark.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 1 MiB"));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| io::Error::other("the file is not UTF-8; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
