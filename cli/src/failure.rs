//! Why the command gives up, and its exit statuses.

use std::fmt::Display;
use std::io;

use leasehold::{Error, ErrorKind};

/// From 69 on these are the numbers of `sysexits.h`, and from 126 on the shell's.
pub mod status {
    pub const NEGATIVE: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const UNAVAILABLE: u8 = 69;
    pub const SYSTEM: u8 = 71;
    pub const BUSY: u8 = 75;
    pub const LOST: u8 = 76;
    pub const DENIED: u8 = 77;
    pub const CONFIG: u8 = 78;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    /// The status that a shell gives a command which this signal ended.
    pub fn of_signal(number: i32) -> u8 {
        u8::try_from(128 + number).unwrap_or(u8::MAX)
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

/// An exit status, and a line that gives the cause and the next step.
#[derive(Clone)]
pub struct Failure {
    pub status: u8,
    pub message: String,
    /// The store that denied access, if one did.
    pub denier: Option<String>,
}

impl Failure {
    pub fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: message.to_string(), denier: None }
    }

    /// The operating system refused what `attempt` names.
    pub fn system(attempt: &str, cause: impl Into<io::Error>) -> Self {
        Self::new(status::SYSTEM, format_args!("cannot {attempt}: {}", cause.into()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, next_step) = match error.kind() {
            ErrorKind::Busy | ErrorKind::Overloaded => (status::BUSY, ""),
            ErrorKind::Lost => (status::LOST, ""),
            ErrorKind::Denied => (status::DENIED, "; check the store's username, password and permissions"),
            ErrorKind::Misconfigured | ErrorKind::Unsupported => (status::CONFIG, ""),
            ErrorKind::InvalidInput => (status::USAGE, ""),
            _ => (status::UNAVAILABLE, "; check that it is up, and that its `endpoints` are right"),
        };
        // Many errors name a next step of their own, after a semicolon.
        let message = error.to_string();
        let next_step = if message.contains("; ") { "" } else { next_step };
        let denier = error.store().filter(|_| status == status::DENIED).map(Into::into);
        Self { denier, ..Self::new(status, message + next_step) }
    }
}
