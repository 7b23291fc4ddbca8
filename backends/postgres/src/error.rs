//! What the server's refusals mean.

use std::error::Error as _;

use leasehold_core::{Error, ErrorKind, Result};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSql;

pub(crate) const INSTALL: &str =
    "have a role that may create tables run what `leasehold sql postgres` prints";

/// Why a request on an open connection failed.
pub(crate) enum Failure {
    /// A table or procedure of the layout does not exist.
    Absent(Error),
    /// The server refused this request, and takes others.
    Refused(Error),
    /// Nothing more is to be sent to this server on this connection. The request may have been applied.
    Broken(Error),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(code) = error.code() else {
            return Self::Broken(Error::unavailable(describe(&error)).with_source(error));
        };
        let cause = describe(&error);
        match *code {
            SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_FUNCTION => {
                Self::Absent(Error::misconfigured(format_args!("{cause}; {INSTALL}")))
            }
            SqlState::INSUFFICIENT_PRIVILEGE | SqlState::INVALID_SCHEMA_NAME => Self::Refused(Error::new(
                ErrorKind::Denied,
                format_args!("{cause}; {INSTALL}, and the GRANT statements at its top"),
            )),
            SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => {
                Self::Refused(Error::unavailable(cause))
            }
            // Bad data, a broken constraint or bad syntax: the server is too old, or the layout was changed.
            _ if ["0A", "22", "23", "2D", "42", "54"].iter().any(|class| code.code().starts_with(class)) => {
                Self::Refused(Error::misconfigured(format_args!(
                    "{cause}; leasehold needs PostgreSQL 12 or later, and what `leasehold sql postgres` prints"
                )))
            }
            _ => Self::Broken(Error::unavailable(cause)),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Absent(error) | Failure::Refused(error) | Failure::Broken(error)) = failure;
        error
    }
}

/// Why a connection could not be made.
pub(crate) fn of_login(error: tokio_postgres::Error) -> Error {
    let cause = describe(&error);
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    // PgBouncer gives all its refusals one code, and the client gives its own none.
    let kind = match error.code().map(SqlState::code) {
        Some("28000" | "28P01" | "42501") => ErrorKind::Denied,
        Some("3D000" | "22023" | "42704") => ErrorKind::Misconfigured,
        Some("08P01") if says(&["authentication failed", "no such user"]) => ErrorKind::Denied,
        Some("08P01") if says(&["no such database", "unsupported startup parameter", "SSL required"]) => {
            ErrorKind::Misconfigured
        }
        None if says(&["password missing", "authentication error"]) => ErrorKind::Denied,
        None if says(&["server does not support TLS"]) => ErrorKind::Misconfigured,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, cause).with_source(error)
}

fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => format!("{} (SQLSTATE {})", refusal.message(), refusal.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(crate) fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::misconfigured(format_args!("the server's answer is not that of leasehold's layout: {cause}"))
}

/// A column of a row that must be there.
pub(crate) fn column<'a, T: FromSql<'a>>(row: Option<&'a Row>, name: &str) -> Result<T> {
    row.ok_or_else(|| garbled("it has no row"))?.try_get(name).map_err(|error| garbled(describe(&error)))
}
