//! ZooKeeper's errors in leasehold's terms.

use leasehold_core::{Error, ErrorKind};
use zookeeper_client::Error as ZkError;

/// The error for an answer that the caller has no use for. The client's errors hold no secret.
pub fn translate(error: ZkError) -> Error {
    let denied = |message| Error::new(ErrorKind::Denied, message);
    match error {
        ZkError::NoAuth => denied(
            "the ACL of a node shuts this client out; \
             use the username and password that the namespace was created with",
        ),
        ZkError::AuthFailed => denied("ZooKeeper refused the login"),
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

/// Whether the connection that gave this error is of no further use.
pub fn ends_connection(error: &ZkError) -> bool {
    matches!(error, ZkError::Timeout | ZkError::SessionMoved | ZkError::SessionExpired)
}
