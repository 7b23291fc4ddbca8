//! What the server's refusals mean.

use std::error::Error as _;

use leasehold_core::{Error, ErrorKind, Result};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSql;

pub(crate) const INSTALL: &str =
    "have a role that may create tables run what `leasehold sql postgres` prints";

/// Why a request failed.
pub(crate) enum Failure {
    /// A schema, table or procedure of the layout does not exist.
    Absent(Error),
    /// Another transaction kept a row or a name locked. Nothing was applied.
    Locked(Error),
    /// The server lacks a feature, or this login a right.
    Unsupported(Error),
    /// The server refused this request, and takes others.
    Refused(Error),
    /// No answer came in time. The request may yet be applied.
    Silent(Error),
    /// Nothing more is to be sent to this server on this connection. The request may have been applied.
    Broken(Error),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = describe(&error);
        let Some(code) = error.code() else {
            return Self::Broken(Error::unavailable(cause).with_source(error));
        };
        let is_of_class = |classes: &[&str]| classes.iter().any(|class| code.code().starts_with(class));
        match *code {
            SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_FUNCTION | SqlState::INVALID_SCHEMA_NAME => {
                Self::Absent(Error::misconfigured(format_args!("{cause}; {INSTALL}")))
            }
            SqlState::INSUFFICIENT_PRIVILEGE => Self::Unsupported(Error::new(
                ErrorKind::Denied,
                format_args!("{cause}; {INSTALL}, and the GRANT statements at its top"),
            )),
            SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => {
                Self::Locked(Error::unavailable(cause))
            }
            SqlState::INVALID_COLUMN_REFERENCE => Self::Refused(Error::unavailable(format_args!(
                "{cause}; a table lacks its primary key, as it does until a restore has ended"
            ))),
            SqlState::T_R_SERIALIZATION_FAILURE => Self::Refused(Error::unavailable(cause)),
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => Self::Unsupported(Error::unavailable(cause)),
            // The layout's own refusals say what to do.
            _ if is_of_class(&["LH"]) => Self::Refused(Error::misconfigured(cause)),
            // Bad data, a broken constraint or bad syntax: the server is too old, or the layout was changed.
            _ if is_of_class(&["0A", "22", "23", "2D", "42", "54"]) => {
                Self::Unsupported(Error::misconfigured(format_args!(
                    "{cause}; leasehold needs PostgreSQL 12 or later, and what `leasehold sql postgres` prints"
                )))
            }
            _ => Self::Broken(Error::unavailable(cause)),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Absent(error)
            | Failure::Locked(error)
            | Failure::Unsupported(error)
            | Failure::Refused(error)
            | Failure::Silent(error)
            | Failure::Broken(error) => error,
        }
    }
}

/// Why a connection could not be made.
pub(crate) fn of_login(error: tokio_postgres::Error) -> Error {
    let mut cause = describe(&error);
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    // PgBouncer gives all its refusals one code, and the client gives its own none.
    let kind = match error.code().map(SqlState::code) {
        Some("53300") => return Error::server_full(cause).with_source(error),
        Some("08P01") if says(&["no more connections allowed"]) => {
            return Error::server_full(cause).with_source(error);
        }
        Some("28000" | "28P01" | "42501") => ErrorKind::Denied,
        Some("3D000" | "22023" | "42704") => ErrorKind::Misconfigured,
        Some("08P01") if says(&["authentication failed", "no such user"]) => ErrorKind::Denied,
        Some("08P01") if says(&["no such database", "unsupported startup parameter", "SSL required"]) => {
            ErrorKind::Misconfigured
        }
        None if says(&["password missing", "authentication error"]) => ErrorKind::Denied,
        None if says(&["server does not support TLS"]) => {
            cause += ", which `sslmode`, `channel_binding` or the `tls` keys demand";
            ErrorKind::Misconfigured
        }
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

/// The row of a statement that always returns one.
pub(crate) fn only_row(rows: Vec<Row>) -> Result<Row> {
    rows.into_iter().next().ok_or_else(|| garbled("it has no row"))
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, name: &str) -> Result<T> {
    row.try_get(name).map_err(|error| garbled(describe(&error)))
}
