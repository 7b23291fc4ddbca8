//! Turns what Redis and its client report into errors that a caller can act on.

use leasehold_core::backend::Endpoint;
use leasehold_core::{Error, ErrorKind, Result};
use redis::{FromRedisValue, RedisError, ServerError, Value};

fn denied(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Denied, message)
}

/// A failure to connect, log in or exchange bytes.
pub(crate) fn from_client(server: &Endpoint, error: &RedisError) -> Error {
    let text = error.to_string();
    if text.contains("max number of clients") {
        Error::unavailable(format_args!("{server} has reached its maxclients"))
    } else if error.kind() == redis::ErrorKind::AuthenticationFailed {
        // The server's own words could quote the password.
        denied(format_args!("{server} refused the username and password"))
    } else if text.contains("Authentication required") {
        denied(format_args!("{server} requires a password"))
    } else if text.contains("refused to switch database") {
        let kind = match text.as_str() {
            text if text.contains("permission") => ErrorKind::Denied,
            text if text.contains("out of range") || text.contains("cluster mode") => {
                ErrorKind::Misconfigured
            }
            _ => ErrorKind::Unavailable,
        };
        Error::new(kind, format_args!("{server}: {text}"))
    } else if text.contains("invalid peer certificate") {
        Error::misconfigured(format_args!("{server}: {text}; check tls.ca_file and the host name"))
    } else if text.contains("received fatal alert") {
        denied(format_args!("{server} refused the TLS session: {text}; check tls.cert_file and tls.key_file"))
    } else if error.kind() == redis::ErrorKind::InvalidClientConfig {
        Error::misconfigured(format_args!("{server}: {text}"))
    } else if error.code().is_some() {
        from_reply(server, error.code().unwrap_or_default(), error.detail().unwrap_or_default())
    } else {
        Error::unavailable(format_args!("{server}: {text}"))
    }
}

/// An error that the server answered with.
pub(crate) fn from_server(server: &Endpoint, error: &ServerError) -> Error {
    from_reply(server, error.code(), error.details().unwrap_or_default())
}

fn from_reply(server: &Endpoint, code: &str, details: &str) -> Error {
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
            return Error::misconfigured(format_args!("{server}: {command}; check mode and endpoints"));
        }
        _ if details.starts_with("No such master") => (ErrorKind::Misconfigured, "; check master_name"),
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format_args!("{server}: {code} {details}{advice}"))
}

/// Reads a reply as the type that its command is known to return.
pub(crate) fn decode<T: FromRedisValue>(value: Value) -> Result<T> {
    redis::from_redis_value(value).map_err(unexpected)
}

pub(crate) fn unexpected(reply: impl std::fmt::Display) -> Error {
    Error::unavailable(format_args!("unexpected reply from Redis: {reply}"))
}

pub(crate) fn slot_is_moving() -> Error {
    Error::unavailable("the cluster slot is being moved to another node")
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Redis was closed")
}
