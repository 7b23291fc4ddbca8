//! One open connection, which takes one request at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Runtime, Signals};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Connection, Row, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::greeting;
use crate::error::{Failure, garbled};
use crate::inbox::{Inbox, Origin, Transaction};
use crate::layout::{LOCATE, Site, Tables};

/// How long a connection that is given up has to say goodbye.
const FAREWELL: Duration = Duration::from_millis(100);

/// A statement's parameter. With its type given, a request takes one round trip and names no statement.
pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// What all of a client's sessions share.
pub(crate) struct Context {
    pub(crate) lock_schema: Option<String>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) signals: Signals,
    pub(crate) runtime: Runtime,
    /// The tasks that read from the sockets.
    pub(crate) readers: TaskTracker,
}

impl Context {
    /// Waits briefly for the sessions that were dropped to close.
    pub(crate) async fn close(&self) {
        self.readers.close();
        let _ = tokio::time::timeout(FAREWELL, self.readers.wait()).await;
    }
}

/// It closes when it is dropped. No cancel request is ever sent: one that ends the wait for a standby would
/// make a commit visible that a failover can lose.
pub(crate) struct Session {
    client: Client,
    pub(super) context: Arc<Context>,
    /// The server's warning that it has stopped waiting for a standby, if one came during this request.
    unconfirmed: Arc<Mutex<Option<String>>>,
    /// Where the tables were when this session last looked.
    tables: Mutex<Option<Tables>>,
    is_direct: bool,
    closed: CancellationToken,
}

impl Session {
    pub(super) fn start<S, T>(client: Client, mut socket: Connection<S, T>, context: Arc<Context>) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let session = Self {
            client,
            context: context.clone(),
            unconfirmed: Arc::default(),
            tables: Mutex::default(),
            is_direct: false,
            closed: CancellationToken::new(),
        };
        let unconfirmed = session.unconfirmed.clone();
        let closed = session.closed.clone();
        let reader = async move {
            let messages = async {
                while let Some(Ok(message)) = poll_fn(|task| socket.poll_message(task)).await {
                    match message {
                        AsyncMessage::Notification(news) => context.inbox.hear(news.payload()),
                        AsyncMessage::Notice(notice) if is_unconfirmed_commit(&notice) => {
                            *unconfirmed.lock() = Some(notice.message().into());
                        }
                        _ => {}
                    }
                }
            };
            let farewell = async {
                closed.cancelled().await;
                context.runtime.sleep(FAREWELL).await;
            };
            tokio::select! {
                biased;
                () = messages => {}
                () = farewell => {}
            }
            // The server hung up, perhaps because it is being restored. A holder must find that out soon.
            if !closed.is_cancelled() {
                closed.cancel();
                context.signals.disconnected();
            }
        };
        session.context.runtime.spawn(session.context.readers.track_future(reader));
        session
    }

    /// Makes a new session ready for requests. It refuses a standby, whose answers may be old.
    pub(super) async fn on_primary(mut self) -> Result<Self> {
        let site = self.locate().await?;
        self.is_direct = greeting::process_id(&self.client).await == Some(site.process);
        Ok(self)
    }

    /// Asks which server this is, and what tables it has.
    pub(crate) async fn site(&self) -> Result<Site, Failure> {
        let messages = self.client.simple_query(LOCATE).await?;
        let text = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?,
            _ => None,
        });
        Ok(serde_json::from_str(text.unwrap_or_default()).map_err(garbled)?)
    }

    /// Looks for the tables anew.
    pub(super) async fn locate(&self) -> Result<Site, Failure> {
        let site = self.site().await?;
        if site.is_standby {
            return Err(Failure::Broken(Error::unavailable("it is a standby")));
        }
        let tables = site.tables(self.context.lock_schema.as_deref())?;
        self.context.inbox.observe(Origin {
            started: site.started,
            table: tables.as_ref().map(|tables| tables.table),
            transaction: Transaction::Next(site.next_transaction),
        });
        *self.tables.lock() = tables;
        Ok(site)
    }

    pub(super) fn tables(&self) -> Option<Tables> {
        self.tables.lock().clone()
    }

    /// Whether the procedures are out of date and this login may replace them. It says so once.
    pub(super) fn take_update(&self) -> bool {
        let mut tables = self.tables.lock();
        tables.as_mut().is_some_and(|tables| tables.is_outdated() && std::mem::take(&mut tables.may_update))
    }

    /// Whether it leads to one of the server's processes for good, and not to a pooler.
    pub(crate) fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Runs a statement. A commit that no standby has confirmed fails it, although the server reports success.
    pub(crate) async fn query(
        &self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Failure> {
        self.unconfirmed.lock().take();
        let rows = self.client.query_typed(statement, parameters).await?;
        match self.unconfirmed.lock().take() {
            None => Ok(rows),
            Some(warning) => {
                Err(Failure::Broken(Error::unavailable(format_args!("a commit is in doubt: {warning}"))))
            }
        }
    }

    /// Runs statements as one transaction.
    pub(super) async fn script(&self, statements: &str) -> Result<(), Failure> {
        Ok(self.client.batch_execute(statements).await?)
    }

    /// Returns once the server has shown that the connection still leads to it.
    pub(super) async fn ping(&self) -> Result<(), Failure> {
        Ok(self.client.check_connection().await?)
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// The warning has no code of its own, and its text is translated. So it is known by the routine that raises it.
fn is_unconfirmed_commit(notice: &DbError) -> bool {
    notice.routine() == Some("SyncRepWaitForLSN") || notice.message().contains("synchronous replication")
}
