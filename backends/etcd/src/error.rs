//! What etcd's refusals mean.

use std::error::Error as _;
use std::fmt::Display;
use std::iter::successors;
use std::time::Duration;

use leasehold_core::ErrorKind::{Denied, Misconfigured, Unavailable};
use leasehold_core::backend::kit::{Carrier, Job};
use leasehold_core::{Error, ErrorKind};
use tonic::{Code, Status};

use crate::layout::Layout;

/// Why a request failed, as far as that decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// There was no connection to send it on.
    Unsent,
    /// The member or the way to it is at fault, and another member may do better.
    Member,
    /// A new login may help.
    Token,
    /// The user is unknown, or the password is wrong.
    Login,
    /// The user lacks a right.
    Permission,
    /// Credentials were sent to a cluster that checks none.
    AuthDisabled,
    /// The lease has expired or was revoked.
    LeaseGone,
    /// A lease of that id has been granted already.
    LeaseExists,
    /// The lease is not to be renewed or put on any more, as after a change of leader. Its last renewal still counts.
    LeaseOutdated,
    /// The record is not the one that the write expected.
    Stale,
    /// The database has reached its quota.
    Full,
    /// The txn exceeds the server's limits.
    TooLarge,
    /// The revision asked for was compacted.
    Compacted,
}

const LOGIN_ADVICE: &str = "check username and password";
const CERTIFICATE_ADVICE: &str = "check tls.cert_file and tls.key_file";
pub(crate) const FULL_ADVICE: &str = "run a compaction and a defragmentation, disarm the alarm, \
                                      and set --auto-compaction-retention";

/// etcd's messages are part of its API: its own client tells errors apart by them.
const MESSAGES: [(&str, Cause, ErrorKind, &str); 12] = [
    ("invalid auth token", Cause::Token, Denied, LOGIN_ADVICE),
    ("revision of auth store is old", Cause::Token, Denied, LOGIN_ADVICE),
    ("user name is empty", Cause::Token, Denied, LOGIN_ADVICE),
    ("authentication failed", Cause::Login, Denied, LOGIN_ADVICE),
    ("permission denied", Cause::Permission, Denied, ""),
    ("authentication is not enabled", Cause::AuthDisabled, Denied, LOGIN_ADVICE),
    ("lease not found", Cause::LeaseGone, Unavailable, ""),
    ("lease already exists", Cause::LeaseExists, Unavailable, ""),
    ("database space exceeded", Cause::Full, Unavailable, FULL_ADVICE),
    ("too many operations in txn request", Cause::TooLarge, Misconfigured, "raise --max-txn-ops"),
    ("request is too large", Cause::TooLarge, Misconfigured, "raise --max-request-bytes"),
    ("required revision has been compacted", Cause::Compacted, Unavailable, ""),
];

/// A failed request.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub cause: Cause,
    pub error: Error,
}

/// The result of a request.
pub(crate) type Reply<T> = Result<T, Failure>;

impl Failure {
    pub fn new(cause: Cause, message: impl Display) -> Self {
        Self { cause, error: Error::unavailable(message) }
    }

    pub fn member(message: impl Display) -> Self {
        Self::new(Cause::Member, message)
    }

    pub fn unsent(error: Error) -> Self {
        Self { cause: Cause::Unsent, error }
    }

    pub fn no_answer(limit: Duration) -> Self {
        Self::member(format_args!("no answer within {limit:?}"))
    }

    pub fn garbled() -> Self {
        Self::member("a reply does not match its request")
    }

    fn known(message: &str) -> Option<Self> {
        let &(_, cause, kind, advice) = MESSAGES.iter().find(|(text, ..)| message.contains(text))?;
        let joint = if advice.is_empty() { "" } else { "; " };
        Some(Self { cause, error: Error::new(kind, format_args!("{message}{joint}{advice}")) })
    }

    pub fn at(self, member: impl Display) -> Self {
        Self { error: Error::new(self.error.kind(), format_args!("{member}: {}", self.error)), ..self }
    }

    /// Says what a denied request needed.
    pub fn needing(self, right: &str, layout: &Layout) -> Self {
        if self.cause != Cause::Permission {
            return self;
        }
        let theirs =
            layout.mutex.as_ref().map(|keys| format!(" and on {:?}", keys.prefix())).unwrap_or_default();
        let advice = format!(
            "the user needs {right} on the prefix {:?}{theirs}; grant its role readwrite there",
            layout.prefix
        );
        Self { error: Error::new(Denied, format_args!("{}; {advice}", self.error)), ..self }
    }

    /// A server refuses a client's certificate after the handshake, and the alert that says so races with the
    /// reset of the connection.
    pub fn over_tls(self) -> Self {
        let message = self.error.to_string().to_lowercase();
        let was_cut =
            ["broken pipe", "reset", "closed", "canceled"].iter().any(|word| message.contains(word));
        if self.error.kind() != Unavailable || !was_cut {
            return self;
        }
        Self::member(format_args!("{}; if that recurs, {CERTIFICATE_ADVICE}", self.error))
    }

    /// Fails every job of a batch.
    pub fn answer_all<C: Carrier>(&self, jobs: Vec<Job<C>>) {
        for job in jobs {
            job.answer(Err(self.error.clone()));
        }
    }

    pub fn needs_new_lease(&self) -> bool {
        matches!(self.cause, Cause::LeaseGone | Cause::LeaseOutdated)
    }

    /// Whether a write may have been applied, or may yet be. etcd also reports a full database of one that it applied.
    pub fn may_have_applied(&self) -> bool {
        matches!(self.cause, Cause::Member | Cause::Full)
    }
}

/// The transport wraps the telling error in several that say nothing.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Either side's refusal of the other's certificate.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn tls_refusal(error: &(dyn std::error::Error + 'static)) -> Option<Failure> {
    #[cfg(feature = "tls")]
    if let Some(error) = leasehold_core::backend::kit::tls::refusal(error) {
        return Some(Failure { cause: Cause::Member, error });
    }
    None
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        if let Some(refusal) = tls_refusal(&status) {
            return refusal;
        }
        let message = status.source().map_or_else(|| status.message().into(), root_cause);
        Self::known(&message).unwrap_or_else(|| match status.code() {
            Code::Unauthenticated => Self { cause: Cause::Token, error: Error::new(Denied, message) },
            Code::PermissionDenied => Self { cause: Cause::Permission, error: Error::new(Denied, message) },
            _ => Self::member(message),
        })
    }
}

impl From<etcd_client::Error> for Failure {
    fn from(error: etcd_client::Error) -> Self {
        let message = match error {
            etcd_client::Error::GRpcStatus(status) => return status.into(),
            etcd_client::Error::TransportError(error) => {
                return tls_refusal(&error).unwrap_or_else(|| Self::member(root_cause(&error)));
            }
            other => other.to_string(),
        };
        Self::known(&message).unwrap_or_else(|| Self::member(message))
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
