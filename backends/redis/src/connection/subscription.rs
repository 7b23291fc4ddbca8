//! The connection on which this client is woken. It is opened for the first waiter, and then stays.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::Notify;

use super::dial::IDLE_LIMIT;
use super::listener::Listener;
use super::pool::Pool;
use super::request::{Effect, Request};
use super::subscriber::Subscriber;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// How long a refusal stands before the server is asked again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// What a client publishes to itself.
const ECHO: &str = "echo";

#[derive(Debug)]
pub(crate) struct Subscription(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    pool: Arc<Pool>,
    listener: Arc<dyn Listener>,
    /// Has a clone for each waiter.
    waiters: Arc<()>,
    wanted: Notify,
    open: AtomicBool,
    refusal: Mutex<Option<Error>>,
}

impl Subscription {
    pub(crate) fn new(pool: Arc<Pool>, listener: Arc<dyn Listener>) -> Self {
        let shared = Arc::new(Shared {
            pool,
            listener,
            waiters: Arc::default(),
            wanted: Notify::new(),
            open: AtomicBool::new(false),
            refusal: Mutex::default(),
        });
        shared.pool.servers.spawn(shared.clone().maintain());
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
    async fn await_interest(&self) -> bool {
        let idle = self.wanted.notified().now_or_never().is_none() && Arc::strong_count(&self.waiters) == 1;
        if idle {
            self.open.store(false, SeqCst);
            self.wanted.notified().await;
        }
        idle
    }

    async fn maintain(self: Arc<Self>) {
        let runtime = &self.pool.servers.runtime;
        loop {
            self.await_interest().await;
            let Err(error) = self.listen().await;
            if self.open.swap(false, SeqCst) {
                self.listener.missed();
            }
            tracing::debug!(target: "leasehold", %error, "the subscription for wake-ups ended");
            if error.kind() == ErrorKind::Unavailable {
                runtime.sleep(RECONNECT_PAUSE).await;
            } else {
                *self.refusal.lock() = Some(error);
                self.listener.missed();
                runtime.sleep(REFUSAL_PAUSE).await;
                *self.refusal.lock() = None;
            }
        }
    }

    /// On a cluster any node will do, as a message reaches them all.
    async fn listen(&self) -> Result<Infallible> {
        let servers = &self.pool.servers;
        let target = servers.locate(None, servers.runtime.now() + servers.request_timeout).await?;
        let subscriber = servers.subscribe(&target).await.inspect_err(|_| servers.leave(&target))?;
        let address = subscriber.address.clone();
        self.listener.missed();
        let Err(error) = tokio::select! {
            ended = self.receive(subscriber) => ended,
            () = servers.replaced(&address.endpoint) => return Err(Error::unavailable("the primary has changed")),
        };
        servers.leave_address(&address);
        servers.leave(&target);
        Err(error)
    }

    /// A quiet connection is tested while anyone waits, and otherwise when the next waiter comes.
    async fn receive(&self, mut subscriber: Subscriber) -> Result<Infallible> {
        loop {
            self.open.store(true, SeqCst);
            let test_due = async {
                self.pool.servers.runtime.sleep(IDLE_LIMIT).await;
                self.await_interest().await
            };
            let was_idle = tokio::select! {
                biased;
                heard = self.hear(&mut subscriber) => {
                    heard?;
                    continue;
                }
                was_idle = test_due => was_idle,
            };
            if was_idle {
                subscriber.ping(subscriber.probe_limit).await?;
            } else {
                self.expect_echo(&mut subscriber).await?;
            }
        }
    }

    /// Passes the next message on to the listener, unless it is an echo.
    async fn hear(&self, subscriber: &mut Subscriber) -> Result<()> {
        let message = subscriber.next().await?;
        let text = String::from_utf8_lossy(message.get_payload_bytes());
        if text != ECHO {
            self.listener.heard(&text);
        }
        Ok(())
    }

    /// A server that has left its cluster, or has been replaced, still answers a ping. So this publishes where the
    /// scripts do, and fails unless something is heard.
    async fn expect_echo(&self, subscriber: &mut Subscriber) -> Result<()> {
        let servers = &self.pool.servers;
        let unheard = async {
            self.publish_echo().await?;
            servers.runtime.sleep(servers.request_timeout).await;
            Ok::<_, Error>(())
        };
        let published = tokio::select! {
            biased;
            heard = self.hear(subscriber) => return heard,
            published = unheard => published,
        };
        match published {
            Ok(()) => Err(Error::unavailable("it does not hear what is published")),
            Err(_) => subscriber.ping(servers.request_timeout).await,
        }
    }

    async fn publish_echo(&self) -> Result<Value> {
        let mut command = redis::cmd("PUBLISH");
        command.arg(self.pool.servers.layout.channel()).arg(ECHO);
        let request = match self.pool.servers.cluster() {
            // Only a command with a key shows that a node still serves.
            Some(_) => Request::at(&self.pool.owner(0, Effect::None).await?.server, command),
            None => Request::command(0, command),
        };
        self.pool.query(request).await
    }
}
