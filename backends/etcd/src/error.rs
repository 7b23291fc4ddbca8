//! What etcd's refusals mean.

use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use leasehold_core::backend::Endpoint;
use leasehold_core::{Error, ErrorKind};
use tonic::{Code, Status};

/// Why a request failed, as far as that decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The member or the way to it is at fault, and another member may do better.
    Member,
    /// The TLS handshake failed over a certificate.
    Certificate(ErrorKind),
    /// A new login may help. The request was not applied.
    Token,
    /// The user is unknown, or lacks a permission.
    Denied,
    /// Credentials were sent to a cluster that checks none.
    AuthDisabled,
    /// The lease has expired or was revoked.
    LeaseGone,
    /// The lease is from the time of another leader. A txn was not applied.
    LeaseOutdated,
    /// The database has reached its quota.
    Full,
    /// The txn exceeds the server's limits, and was not applied.
    TooLarge,
    /// The revision asked for was compacted.
    Compacted,
}

/// etcd's messages are part of its API: its own client tells errors apart by them.
const MESSAGES: [(&str, Cause); 15] = [
    ("invalid auth token", Cause::Token),
    ("revision of auth store is old", Cause::Token),
    ("user name is empty", Cause::Token),
    ("authentication failed", Cause::Denied),
    ("permission denied", Cause::Denied),
    ("authentication is not enabled", Cause::AuthDisabled),
    ("requested lease not found", Cause::LeaseGone),
    ("database space exceeded", Cause::Full),
    ("too many operations in txn request", Cause::TooLarge),
    ("request is too large", Cause::TooLarge),
    ("required revision has been compacted", Cause::Compacted),
    ("invalid peer certificate", Cause::Certificate(ErrorKind::Misconfigured)),
    ("BadCertificate", Cause::Certificate(ErrorKind::Denied)),
    ("CertificateRequired", Cause::Certificate(ErrorKind::Denied)),
    ("UnknownCA", Cause::Certificate(ErrorKind::Denied)),
];

pub(crate) const FULL_ADVICE: &str = "run a compaction and a defragmentation, disarm the alarm, \
                                      and set --auto-compaction-retention";

/// A failed request.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub cause: Cause,
    message: String,
}

/// The result of a request.
pub(crate) type Reply<T> = Result<T, Failure>;

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub fn member(message: impl Into<String>) -> Self {
        Self::new(Cause::Member, message)
    }

    pub fn no_answer(limit: Duration) -> Self {
        Self::member(format!("no answer within {limit:?}"))
    }

    fn classify(message: String, otherwise: Cause) -> Self {
        let known = MESSAGES.iter().find(|(text, _)| message.contains(text));
        Self { cause: known.map_or(otherwise, |(_, cause)| *cause), message }
    }

    pub fn at(self, endpoint: &Endpoint) -> Self {
        Self { message: format!("{endpoint}: {}", self.message), ..self }
    }

    /// A server refuses a client's certificate after the handshake, and the alert that says so races with the
    /// reset of the connection.
    pub fn over_tls(mut self) -> Self {
        let message = self.message.to_lowercase();
        if self.cause == Cause::Member
            && ["broken pipe", "reset", "closed"].iter().any(|it| message.contains(it))
        {
            self.message += "; if that recurs, check tls.cert_file and tls.key_file";
        }
        self
    }

    pub fn needs_new_lease(&self) -> bool {
        matches!(self.cause, Cause::LeaseGone | Cause::LeaseOutdated)
    }

    /// Whether another member is worth a try.
    pub fn blames_member(&self) -> bool {
        matches!(self.cause, Cause::Member | Cause::Certificate(_))
    }
}

/// The transport wraps the telling error in several that say nothing.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let otherwise = match status.code() {
            Code::Unauthenticated => Cause::Token,
            Code::PermissionDenied => Cause::Denied,
            _ => Cause::Member,
        };
        Self::classify(status.source().map_or_else(|| status.message().into(), root_cause), otherwise)
    }
}

impl From<tonic::transport::Error> for Failure {
    fn from(error: tonic::transport::Error) -> Self {
        Self::classify(root_cause(&error), Cause::Member)
    }
}

impl From<etcd_client::Error> for Failure {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) => status.into(),
            etcd_client::Error::TransportError(error) => error.into(),
            other => Self::member(other.to_string()),
        }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(Failure { cause, message }: Failure) -> Self {
        let (kind, advice) = match cause {
            Cause::Certificate(kind @ ErrorKind::Denied) => (kind, "check tls.cert_file and tls.key_file"),
            Cause::Certificate(kind) => (kind, "check tls.ca_file and the endpoint's host name"),
            Cause::Token | Cause::Denied | Cause::AuthDisabled => (
                ErrorKind::Denied,
                "check username and password, and that the user may read and write the namespace",
            ),
            Cause::Full => (ErrorKind::Unavailable, FULL_ADVICE),
            Cause::TooLarge => (ErrorKind::Misconfigured, "raise --max-txn-ops or --max-request-bytes"),
            Cause::Member | Cause::LeaseGone | Cause::LeaseOutdated | Cause::Compacted => {
                return Self::unavailable(message);
            }
        };
        Self::new(kind, format_args!("{message}; {advice}"))
    }
}

/// The error of a call whose background task has ended.
pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "the etcd client has stopped")
}
