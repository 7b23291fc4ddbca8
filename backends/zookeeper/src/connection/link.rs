//! One connection to one member. It is never repaired: a session moves on to a new one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use leasehold_core::Result;
use leasehold_core::backend::{Moment, Runtime};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error as ZkError, MultiWriteError, Stat};

use super::lease::Lease;
use super::pump::Pump;
use super::transaction::{Verdict, Write, last_stat};
use crate::error::{blame, ends_connection, translate};

pub struct Link {
    /// Lives as long as the link, because the client's futures panic if it is dropped under them. It is dropped
    /// before the client, which would otherwise close the session.
    pump: Arc<Pump>,
    pub client: Client,
    pub lease: Mutex<Lease>,
    pub broken: CancellationToken,
    /// Who may touch new nodes.
    pub acl: Vec<Acl>,
    ttl: Duration,
    request_timeout: Duration,
    runtime: Runtime,
}

impl Link {
    pub(super) fn new(
        (pump, client): (Pump, Client),
        acl: Vec<Acl>,
        opened: Moment,
        request_timeout: Duration,
        runtime: Runtime,
    ) -> Self {
        let (lease, broken) =
            (Mutex::new(Lease::new(opened, client.session_timeout())), pump.halted().child_token());
        Self {
            pump: Arc::new(pump),
            ttl: client.session_timeout(),
            client,
            lease,
            broken,
            acl,
            request_timeout,
            runtime,
        }
    }

    /// Has leases count on no more than this timeout, whatever the member granted.
    pub fn limited_to(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// The session's timeout.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Queues a request about a node at once, so requests are served in the order of these calls, awaited or not.
    /// Gives `None` if the node is missing.
    pub fn ask<'a, T, F: Future<Output = Result<T, ZkError>>>(
        &'a self,
        path: &'a str,
        request: impl FnOnce(&'a Client, &'a str) -> F,
    ) -> impl Future<Output = Result<Option<T>>> {
        let answer = self.answer(self.runtime.now(), request(&self.client, path));
        answer.map_ok_or_else(
            |error| if error == ZkError::NoNode { Ok(None) } else { Err(blame(error, "read", path)) },
            |value| Ok(Some(value)),
        )
    }

    /// Queues a transaction at once, as [`ask`](Self::ask) does a request.
    pub fn commit<'a>(&'a self, writes: &[Write]) -> impl Future<Output = Result<Verdict>> + use<'a> {
        self.commit_with(Acls::new(&self.acl), writes)
    }

    /// The same, with this ACL for new nodes in place of the login's.
    pub fn commit_with<'a>(
        &'a self,
        acl: Acls<'_>,
        writes: &[Write],
    ) -> impl Future<Output = Result<Verdict>> + use<'a> {
        let (sent, mut writer) = (self.runtime.now(), self.client.new_multi_writer());
        let filled = writes.iter().try_for_each(|write| match write {
            Write::Check(path) => writer.add_check_version(path, -1),
            Write::Create(path, mode, data) => writer.add_create(path, data.as_bytes(), &mode.with_acls(acl)),
            Write::Set(path, data, version) => writer.add_set_data(path, data.as_bytes(), *version),
            Write::Delete(path) => writer.add_delete(path, None),
        });
        let answer = filled.map(|()| writer.commit());
        let verdict = async move {
            let verdict = match answer?.await {
                Ok(results) => Verdict::Applied(results),
                Err(MultiWriteError::OperationFailed { index, source }) if !ends_connection(&source) => {
                    Verdict::Refused(index, source)
                }
                Err(error) => return Err(error.into()),
            };
            self.lease.lock().note_commit(sent, self.runtime.now());
            Ok(verdict)
        };
        self.answer(sent, verdict).map_err(translate)
    }

    /// Commits one write, and returns whether it was applied. Of all refusals, only those `expected` are no error.
    pub async fn write(&self, write: Write, expected: &[ZkError]) -> Result<bool> {
        match self.commit(std::slice::from_ref(&write)).await? {
            Verdict::Applied(_) => Ok(true),
            Verdict::Refused(_, error) if expected.contains(&error) => Ok(false),
            Verdict::Refused(_, error) => Err(write.refusal(error)),
        }
    }

    /// Queues a [touch](Write::touch) at once. Gives the node's stat, or `None` if the node is missing.
    pub fn touch<'a>(&'a self, path: &'a str) -> impl Future<Output = Result<Option<Stat>>> {
        let verdict = self.commit(&[Write::touch(path)]);
        async move {
            match verdict.await? {
                Verdict::Applied(results) => last_stat(&results).map(Some),
                Verdict::Refused(_, ZkError::NoNode) => Ok(None),
                Verdict::Refused(_, error) => Err(blame(error, "write", path)),
            }
        }
    }

    /// Creates an ephemeral node outside a transaction, where servers before 3.8.2 would not answer with its stat.
    pub async fn create_ephemeral(&self, path: &str, acl: Acls<'_>) -> Result<Stat> {
        let options = CreateMode::Ephemeral.with_acls(acl);
        let created = self.answer(self.runtime.now(), self.client.create(path, &[], &options)).await;
        created.map(|(stat, _)| stat).map_err(|error| blame(error, "create", path))
    }

    /// Learns through a quorum whether a node exists. The leader checks the session for it, and reads that are
    /// queued later see every write that came before it. A ping, a read or a `sync` proves neither.
    pub fn check<'a>(&'a self, path: &'a str) -> impl Future<Output = Result<bool>> {
        let verdict = self.commit(&[Write::Check(path.into())]);
        async move {
            match verdict.await? {
                Verdict::Applied(_) => Ok(true),
                Verdict::Refused(_, ZkError::NoNode) => Ok(false),
                Verdict::Refused(_, error) => Err(blame(error, "read", path)),
            }
        }
    }

    async fn answer<T>(
        &self,
        sent: Moment,
        answer: impl Future<Output = Result<T, ZkError>>,
    ) -> Result<T, ZkError> {
        let answer = self.within(self.request_timeout, answer).await?;
        match &answer {
            Ok(_) => self.lease.lock().note(sent, self.runtime.now()),
            Err(error) if ends_connection(error) => self.broken.cancel(),
            Err(_) => {}
        }
        answer
    }

    /// Fails if the link breaks, and breaks it if `requests` take longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, requests: impl Future<Output = T>) -> Result<T, ZkError> {
        tokio::select! {
            biased;
            answers = requests => Ok(answers),
            () = self.broken.cancelled() => Err(ZkError::ConnectionLoss),
            () = async { self.runtime.sleep(limit).await } => {
                self.broken.cancel();
                Err(ZkError::Timeout)
            }
        }
    }

    /// Breaks a link that was silent so long, as over a pause of the process, that little lease is left to prove.
    pub fn is_usable(&self) -> bool {
        if self.runtime.now() - self.lease.lock().heard > self.ttl() / 3 {
            self.broken.cancel();
        }
        !self.broken.is_cancelled()
    }

    /// Gives up the connection, and leaves the session to be resumed or to expire.
    pub fn halt(&self) {
        self.pump.halted().cancel();
    }

    /// Ends the session. The client does that once it is dropped, which is when all users of the link have left.
    pub async fn close(self: Arc<Self>, patience: Duration) {
        self.broken.cancel();
        let (pump, timeout) = (self.pump.clone(), self.runtime.sleep(patience));
        drop(self);
        pump.halted().run_until_cancelled(timeout).await;
        pump.halted().cancel();
    }
}
