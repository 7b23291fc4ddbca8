//! ZooKeeper's errors in leasehold's terms.

use leasehold_core::{Error, ErrorKind};
use zookeeper_client::Error as ZkError;

/// The error for an answer that the caller has no use for. The client's errors hold no secret.
pub fn translate(error: ZkError) -> Error {
    match error {
        ZkError::NoAuth | ZkError::AuthFailed => {
            Error::new(ErrorKind::Denied, "ZooKeeper refused the login; check username, password and auth")
        }
        ZkError::BadArguments(cause) => {
            Error::misconfigured(format_args!("ZooKeeper refused an endpoint or a path: {cause}"))
        }
        ZkError::Unimplemented => Error::misconfigured("the server is too old; use ZooKeeper 3.6 or later"),
        ZkError::QuotaExceeded => {
            Error::unavailable("the ZooKeeper quota is used up; raise it with setquota")
        }
        ZkError::Timeout => Error::unavailable("ZooKeeper did not answer in time"),
        ZkError::ConnectionLoss => Error::unavailable("the connection to ZooKeeper was lost"),
        other => Error::unavailable(format_args!("ZooKeeper: {other}")),
    }
}

/// The same for a request to do something to a node, which it names if an ACL was in the way.
pub fn blame(error: ZkError, verb: &str, path: &str) -> Error {
    if error != ZkError::NoAuth {
        return translate(error);
    }
    let node = if matches!(verb, "create" | "delete") { "its parent" } else { "it" };
    let message = format_args!(
        "this client may not {verb} {path}; grant its login {verb} on {node}, \
         or use the username and password that the namespace was created with"
    );
    Error::new(ErrorKind::Denied, message)
}

/// Whether the connection that gave this error is of no further use.
pub fn ends_connection(error: &ZkError) -> bool {
    matches!(error, ZkError::Timeout | ZkError::SessionMoved | ZkError::SessionExpired)
}
