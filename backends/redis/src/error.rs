//! Turns what Redis reports into errors that a caller can act on.

use std::fmt::Display;

use leasehold_core::{Error, ErrorKind, Result};
use redis::{FromRedisValue, ServerError, Value};

/// Replies after which a server, or at least the connection to it, is given up.
const UNFIT: [&str; 5] = ["READONLY", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED", "NOAUTH"];
const NAMED: [&str; 9] =
    ["WRONGPASS", "NOPERM", "DENIED", "MOVED", "ASK", "CROSSSLOT", "WRONGTYPE", "CORRUPT", "OOM"];

/// The word that says what went wrong. Scripts, Redis 6 and proxies put other words before it. What a script
/// adds in brackets is a command and its key, and so may hold any word.
fn cause<'a>(code: &'a str, details: &'a str) -> &'a str {
    let words =
        details.split('[').next().unwrap_or_default().split(' ').map(|word| word.trim_start_matches('-'));
    [code].into_iter().chain(words).find(|word| UNFIT.contains(word) || NAMED.contains(word)).unwrap_or(code)
}

/// Whether a reply, or an answer in it, shows that its connection leads to no server that grants locks.
pub(crate) fn is_unfit(reply: &Value) -> bool {
    match reply {
        Value::ServerError(error) => {
            UNFIT.contains(&cause(error.code(), error.details().unwrap_or_default()))
        }
        Value::Array(answers) => answers.iter().any(is_unfit),
        _ => false,
    }
}

/// An error that this server answered with.
pub(crate) fn from_server(server: &impl Display, error: &ServerError) -> Error {
    at(server, refusal(error.code(), error.details().unwrap_or_default()))
}

pub(crate) fn at(place: impl Display, error: Error) -> Error {
    let message = format!("{place}: {error}");
    let located =
        if error.is_server_full() { Error::server_full(message) } else { Error::new(error.kind(), message) };
    located.with_source(error)
}

/// An error reply, by its first word and the rest.
pub(crate) fn refusal(code: &str, details: &str) -> Error {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| details.contains(phrase));
    let in_brackets = details.split_once('[').and_then(|(_, rest)| Some(rest.split_once(']')?.0));
    let cause = cause(code, details);
    let (kind, advice) = match cause {
        "NOAUTH" | "WRONGPASS" => (ErrorKind::Denied, "; set username and password"),
        _ if cause == "NOPERM" || says(&["ACL failure", "The user executing the script"]) => {
            let command = in_brackets.or(details.split('\'').nth(1)).filter(|_| says(&["run"]));
            let right =
                command.and_then(|it| it.split(' ').next()).map(|it| format!(" by +{}", it.to_lowercase()));
            let message =
                format_args!("{code} {details}; extend the user's ACL{}", right.unwrap_or_default());
            return Error::new(ErrorKind::Denied, message);
        }
        "DENIED" => (ErrorKind::Denied, ""),
        "MOVED" | "ASK" | "CROSSSLOT" => {
            (ErrorKind::Misconfigured, "; this endpoint shards its keys, so set mode = \"cluster\"")
        }
        "CORRUPT" | "WRONGTYPE" => {
            return corrupt(in_brackets.and_then(|it| it.rsplit(' ').next()).unwrap_or("a key"));
        }
        _ if says(&["max number of clients"]) => return too_many_clients(),
        "OOM" => (ErrorKind::Unavailable, "; the server is out of memory"),
        _ if says(&["unknown command", "Unknown Redis command"]) => {
            let command = details.split(", with args").next().unwrap_or_default();
            return Error::misconfigured(format_args!("{command}; check mode and endpoints"));
        }
        _ if says(&["No such master"]) => (ErrorKind::Misconfigured, "; check master_name"),
        _ if says(&["DB index", "SELECT is not allowed"]) => {
            (ErrorKind::Misconfigured, "; check the database")
        }
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format_args!("{code} {details}{advice}"))
}

/// The reply to `AUTH`. Its words are not repeated, as they could quote the password.
pub(crate) fn refused_login(code: &str, details: &str) -> Error {
    let details = details.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| details.contains(phrase));
    if says(&["max number of clients"]) {
        too_many_clients()
    } else if ["WRONGPASS", "NOAUTH", "NOPERM", "DENIED"].contains(&code)
        || says(&[
            "password",
            "credential",
            "invalid",
            "authentication failed",
            "unknown command",
            "number of arguments",
        ])
    {
        Error::new(ErrorKind::Denied, "it refused the username and password")
    } else {
        Error::unavailable("it cannot check a login at the moment")
    }
}

fn too_many_clients() -> Error {
    Error::server_full("it has reached its maxclients")
}

/// Why a server with an `allkeys-*` policy and a limit on its memory is refused.
pub(crate) fn evicts_locks(policy: &str) -> String {
    format!(
        "with the eviction policy {policy}, a held lock can vanish without a sign; set maxmemory-policy to noeviction \
         or a volatile one, or accept second holders with after_data_loss = \"grant\""
    )
}

pub(crate) fn bad_cursor(cursor: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format_args!("{cursor:?} is no cursor"))
}

pub(crate) fn corrupt(key: &str) -> Error {
    Error::misconfigured(format_args!(
        "the key {key} is corrupt, or something else uses this namespace's keys"
    ))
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

/// The first try of a release may have removed the claim that the second did not find.
pub(crate) fn unknown_release() -> Error {
    Error::unavailable(
        "the connection broke during the release, so it is unknown whether the claim was still there",
    )
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Redis was closed")
}
