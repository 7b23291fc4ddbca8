//! One connection to one member. It is never repaired: a session moves on to a new one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use leasehold_core::Result;
use leasehold_core::backend::{Endpoint, Moment, Runtime};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error as ZkError, MultiWriteError, Stat};

use super::io_task::IoTask;
use super::lease::Lease;
use super::transaction::{TxnResult, Write, last_stat};
use crate::error::{blame, ends_connection, translate};

pub struct Link {
    /// Lives as long as the link, because the client's futures panic if it is dropped under them. It is dropped
    /// before the client, which would otherwise close the session.
    io_task: Arc<IoTask>,
    pub client: Client,
    pub endpoint: Endpoint,
    pub socket: SocketAddr,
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
        (io_task, client): (IoTask, Client),
        (endpoint, socket): (Endpoint, SocketAddr),
        acl: Vec<Acl>,
        opened: Moment,
        request_timeout: Duration,
        runtime: Runtime,
    ) -> Self {
        let ttl = client.session_timeout();
        Self {
            broken: io_task.halted().child_token(),
            io_task: Arc::new(io_task),
            client,
            endpoint,
            socket,
            lease: Mutex::new(Lease::new(opened, ttl)),
            acl,
            ttl,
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

    /// When every lease that this link has confirmed so far has ended.
    pub fn leases_end(&self) -> Moment {
        self.lease.lock().heard + self.ttl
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
    pub fn commit<'a>(&'a self, writes: &[Write]) -> impl Future<Output = Result<TxnResult>> + use<'a> {
        self.commit_with(Acls::new(&self.acl), writes)
    }

    /// The same, with this ACL for new nodes in place of the login's.
    pub fn commit_with<'a>(
        &'a self,
        acl: Acls<'_>,
        writes: &[Write],
    ) -> impl Future<Output = Result<TxnResult>> + use<'a> {
        let sent = self.runtime.now();
        let mut writer = self.client.new_multi_writer();
        let filled = writes.iter().try_for_each(|write| match write {
            Write::Check(path) => writer.add_check_version(path, -1),
            Write::Create(path, mode, data) => writer.add_create(path, data.as_bytes(), &mode.with_acls(acl)),
            Write::Set(path, data, version) => writer.add_set_data(path, data.as_bytes(), *version),
            Write::Delete(path) => writer.add_delete(path, None),
        });
        let answer = filled.map(|()| writer.commit());
        let result = async move {
            let result = match answer?.await {
                Ok(results) => TxnResult::Applied(results),
                Err(MultiWriteError::OperationFailed { index, source }) if !ends_connection(&source) => {
                    TxnResult::Refused(index, source)
                }
                Err(error) => return Err(error.into()),
            };
            self.lease.lock().note_commit(sent, self.runtime.now());
            Ok(result)
        };
        self.answer(sent, result).map_err(translate)
    }

    /// Commits one write, and returns whether it was applied. Of all refusals, only those `expected` are no error.
    pub async fn write(&self, write: Write, expected: &[ZkError]) -> Result<bool> {
        match self.commit(std::slice::from_ref(&write)).await? {
            TxnResult::Applied(_) => Ok(true),
            TxnResult::Refused(_, error) if expected.contains(&error) => Ok(false),
            TxnResult::Refused(_, error) => Err(write.refusal(error)),
        }
    }

    /// Queues a [touch](Write::touch) at once. Gives the node's stat, or `None` if the node is missing.
    pub fn touch<'a>(&'a self, path: &'a str) -> impl Future<Output = Result<Option<Stat>>> {
        let result = self.commit(&[Write::touch(path)]);
        async move {
            match result.await? {
                TxnResult::Applied(results) => last_stat(&results).map(Some),
                TxnResult::Refused(_, ZkError::NoNode) => Ok(None),
                TxnResult::Refused(_, error) => Err(blame(error, "write", path)),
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
        let result = self.commit(&[Write::Check(path.into())]);
        async move {
            match result.await? {
                TxnResult::Applied(_) => Ok(true),
                TxnResult::Refused(_, ZkError::NoNode) => Ok(false),
                TxnResult::Refused(_, error) => Err(blame(error, "read", path)),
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
        self.io_task.halted().cancel();
    }

    /// Ends the session. The client does that once it is dropped, which is when all users of the link have left.
    pub async fn close(self: Arc<Self>, patience: Duration) {
        self.broken.cancel();
        let io_task = self.io_task.clone();
        let timeout = self.runtime.sleep(patience);
        drop(self);
        io_task.halted().run_until_cancelled(timeout).await;
        io_task.halted().cancel();
    }
}
