//! The connection on which this client is woken. It is opened for the first waiter, and then stays.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::dial::IDLE_LIMIT;
use super::listener::Listener;
use super::servers::Servers;
use super::subscriber::Subscriber;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// How long a refusal stands before the server is asked again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Subscription(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    servers: Arc<Servers>,
    listener: Arc<dyn Listener>,
    /// Has a clone for each waiter.
    waiters: Arc<()>,
    wanted: Notify,
    open: AtomicBool,
    refusal: Mutex<Option<Error>>,
}

impl Subscription {
    pub(crate) fn new(servers: Arc<Servers>, listener: Arc<dyn Listener>) -> Self {
        let (waiters, wanted, open, refusal) = Default::default();
        let shared = Arc::new(Shared { servers, listener, waiters, wanted, open, refusal });
        shared.servers.spawn(shared.clone().maintain());
        Self(shared)
    }

    /// The subscription is kept up while the result lives, and a little longer.
    pub(crate) fn interest(&self) -> Arc<()> {
        let interest = self.0.waiters.clone();
        self.0.wanted.notify_one();
        interest
    }

    /// Whether it is known to work now. Each time it ends or is made anew, the listener is told that it missed messages.
    pub(crate) fn is_open(&self) -> bool {
        self.0.open.load(SeqCst)
    }

    /// Fails if the server has just refused the subscription.
    pub(crate) fn allowed(&self) -> Result<()> {
        self.0.refusal.lock().clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    /// Returns once there is an interest, and whether it had to wait for that.
    async fn rest(&self) -> bool {
        let idle = self.wanted.notified().now_or_never().is_none() && Arc::strong_count(&self.waiters) == 1;
        if idle {
            self.open.store(false, SeqCst);
            self.wanted.notified().await;
        }
        idle
    }

    async fn maintain(self: Arc<Self>) {
        loop {
            self.rest().await;
            let Err(error) = self.listen().await;
            if self.open.swap(false, SeqCst) {
                self.listener.missed();
            }
            tracing::debug!(target: "leasehold", %error, "the subscription for wake-ups ended");
            if error.kind() != ErrorKind::Unavailable {
                *self.refusal.lock() = Some(error);
                self.listener.missed();
                self.servers.runtime.sleep(REFUSAL_PAUSE).await;
                *self.refusal.lock() = None;
            } else {
                self.servers.runtime.sleep(RECONNECT_PAUSE).await;
            }
        }
    }

    /// On a cluster any node will do, as a message reaches them all.
    async fn listen(&self) -> Result<Infallible> {
        let target = self.servers.locate(None, self.servers.request_timeout).await?;
        let subscriber = self.servers.subscribe(&target).await;
        let subscriber = subscriber.inspect_err(|_| self.servers.leave(&target, None))?;
        let address = subscriber.address.clone();
        self.listener.missed();
        tokio::select! {
            ended = self.receive(subscriber) => ended.inspect_err(|_| self.servers.leave(&target, Some(&address))),
            () = self.servers.replaced(&address.endpoint) => Err(Error::unavailable("the primary has changed")),
        }
    }

    /// A quiet connection is pinged while anyone waits, and otherwise when the next waiter comes.
    async fn receive(&self, mut subscriber: Subscriber) -> Result<Infallible> {
        loop {
            self.open.store(true, SeqCst);
            let ping_due = async {
                self.servers.runtime.sleep(IDLE_LIMIT).await;
                self.rest().await
            };
            tokio::select! {
                biased;
                message = subscriber.next() => self.listener.heard(&String::from_utf8_lossy(message?.get_payload_bytes())),
                idle = ping_due => subscriber.ping(if idle { subscriber.probe_limit } else { self.servers.request_timeout }).await?,
            }
        }
    }
}
