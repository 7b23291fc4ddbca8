//! The connection on which this client is woken. It is opened for the first waiter, and then stays.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use leasehold_core::backend::Endpoint;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::connection::Keyspace;
use crate::error::from_client;
use crate::step::Listener;
use crate::task::Task;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// How long a refusal stands before the server is asked again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// A subscriber sends nothing, so only a ping shows that its connection has gone silent.
const PING_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Subscription {
    shared: Arc<Shared>,
    task: Task,
}

#[derive(Debug)]
struct Shared {
    keyspace: Arc<Keyspace>,
    listener: Arc<dyn Listener>,
    waiters: AtomicUsize,
    wanted: Notify,
    refusal: Mutex<Option<Error>>,
}

/// Keeps the subscription up while it lives.
pub(crate) struct Interest<'a>(&'a Shared);

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Subscription {
    pub(crate) fn new(keyspace: Arc<Keyspace>, listener: Arc<dyn Listener>) -> Self {
        let shared = Arc::new(Shared {
            keyspace,
            listener,
            waiters: 0.into(),
            wanted: Notify::new(),
            refusal: None.into(),
        });
        Self { task: Task::spawn(&shared.keyspace.runtime, shared.clone().maintain()), shared }
    }

    pub(crate) fn interest(&self) -> Interest<'_> {
        self.shared.waiters.fetch_add(1, Ordering::SeqCst);
        self.shared.wanted.notify_one();
        Interest(&self.shared)
    }

    /// Fails if the server has just refused the subscription.
    pub(crate) fn allowed(&self) -> Result<()> {
        self.shared.refusal.lock().clone().map_or(Ok(()), Err)
    }

    pub(crate) fn close(&self) {
        self.task.abort();
    }
}

impl Shared {
    fn is_wanted(&self) -> bool {
        self.waiters.load(Ordering::SeqCst) > 0
    }

    async fn maintain(self: Arc<Self>) {
        loop {
            while !self.is_wanted() {
                self.wanted.notified().await;
            }
            let Err(error) = self.connect().await;
            tracing::debug!(target: "leasehold", %error, "the subscription for wake-ups ended");
            if error.kind() == ErrorKind::Unavailable {
                self.keyspace.runtime.sleep(RECONNECT_PAUSE).await;
            } else {
                *self.refusal.lock() = Some(error);
                self.listener.subscription_changed();
                self.keyspace.runtime.sleep(REFUSAL_PAUSE).await;
                *self.refusal.lock() = None;
            }
        }
    }

    /// On a cluster any node will do, as a message reaches them all.
    async fn connect(&self) -> Result<Infallible> {
        let server = self.keyspace.locate(None).await?;
        tokio::select! {
            ended = self.listen(&server) => ended.inspect_err(|_| self.keyspace.leave(&server)),
            () = self.keyspace.replaced(&server) => Err(Error::unavailable("the primary has changed")),
        }
    }

    async fn listen(&self, server: &Endpoint) -> Result<Infallible> {
        let Keyspace { runtime, dialer, layout, request_timeout, .. } = &*self.keyspace;
        let channel = layout.channel();
        let subscription = runtime.timeout(*request_timeout, dialer.subscribe(server, &channel)).await?;
        let (mut requests, mut messages) = subscription.split();
        self.listener.subscription_changed();
        let receive = async {
            while let Some(message) = messages.next().await {
                self.listener.heard(&String::from_utf8_lossy(message.get_payload_bytes()));
            }
            Err(Error::unavailable(format_args!("{server} hung up")))
        };
        let ping = async {
            loop {
                runtime.sleep(PING_INTERVAL).await;
                if self.is_wanted() {
                    let pong =
                        async { requests.ping::<()>().await.map_err(|error| from_client(server, &error)) };
                    runtime.timeout(*request_timeout, pong).await?;
                }
            }
        };
        tokio::select! {
            ended = receive => ended,
            ended = ping => ended,
        }
    }
}
