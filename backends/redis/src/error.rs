//! Turns what Redis reports into errors that a caller can act on.

use std::fmt::Display;

use leasehold_core::{Error, ErrorKind, Result};
use redis::{FromRedisValue, ServerError, Value};

/// An error that this server answered with.
pub(crate) fn from_server(server: &impl Display, error: &ServerError) -> Error {
    at(server, refusal(error.code(), error.details().unwrap_or_default()))
}

pub(crate) fn at(place: impl Display, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{place}: {error}"))
}

/// An error reply, by its first word and the rest.
pub(crate) fn refusal(code: &str, details: &str) -> Error {
    let in_script = ["ACL failure", "The user executing the script"].iter().any(|it| details.contains(it));
    let (kind, advice) = match code {
        "NOAUTH" | "WRONGPASS" => (ErrorKind::Denied, "; set username and password"),
        _ if code == "NOPERM" || in_script => (ErrorKind::Denied, "; extend the user's ACL"),
        "DENIED" => (ErrorKind::Denied, ""),
        "MOVED" | "ASK" | "CROSSSLOT" => {
            (ErrorKind::Misconfigured, "; this is a node of a cluster, so set mode = \"cluster\"")
        }
        "WRONGTYPE" => (ErrorKind::Misconfigured, "; something else uses this namespace's keys"),
        "OOM" => (ErrorKind::Unavailable, "; the server is out of memory"),
        _ if details.starts_with("unknown command") => {
            let command = details.split(", with args").next().unwrap_or_default();
            return Error::misconfigured(format_args!("{command}; check mode and endpoints"));
        }
        _ if details.starts_with("No such master") => (ErrorKind::Misconfigured, "; check master_name"),
        _ if details.contains("DB index") || details.starts_with("SELECT") => {
            (ErrorKind::Misconfigured, "; check the database")
        }
        _ if details.contains("max number of clients") => (ErrorKind::Unavailable, "; raise maxclients"),
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format_args!("{code} {details}{advice}"))
}

/// Reads a reply as the type that its command is known to return.
pub(crate) fn decode<T: FromRedisValue>(value: Value) -> Result<T> {
    redis::from_redis_value(value).map_err(unexpected)
}

pub(crate) fn unexpected(reply: impl Display) -> Error {
    Error::unavailable(format_args!("unexpected reply from Redis: {reply}"))
}

pub(crate) fn slot_is_moving() -> Error {
    Error::unavailable("the cluster slot is being moved to another node")
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Redis was closed")
}
