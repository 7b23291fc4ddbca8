//! The connection on which this client is woken. It is opened for the first waiter, and then stays.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::{Arc, Once};
use std::time::Duration;

use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::servers::Servers;

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// How long a refusal stands before the server is asked again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// A subscriber sends nothing, so only a ping shows that its connection has gone silent.
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// Takes the wake-ups that scripts send.
pub(crate) trait Listener: Debug + Send + Sync {
    fn heard(&self, message: &str);
    /// What was published until now may have been missed.
    fn missed(&self);
    /// A reply was lost, with any wake-ups in it.
    fn reply_lost(&self) {
        self.missed();
    }
}

#[derive(Debug)]
pub(crate) struct Subscription(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    servers: Arc<Servers>,
    listener: Arc<dyn Listener>,
    started: Once,
    refusal: Mutex<Option<Error>>,
}

impl Subscription {
    pub(crate) fn new(servers: Arc<Servers>, listener: Arc<dyn Listener>) -> Self {
        Self(Arc::new(Shared { servers, listener, started: Once::new(), refusal: None.into() }))
    }

    pub(crate) fn start(&self) {
        self.0.started.call_once(|| self.0.servers.spawn(self.0.clone().maintain()));
    }

    /// Fails if the server has just refused the subscription.
    pub(crate) fn allowed(&self) -> Result<()> {
        self.0.refusal.lock().clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    async fn maintain(self: Arc<Self>) {
        loop {
            let Err(error) = self.listen().await;
            tracing::debug!(target: "leasehold", %error, "the subscription for wake-ups ended");
            if error.kind() == ErrorKind::Unavailable {
                self.servers.runtime.sleep(RECONNECT_PAUSE).await;
            } else {
                *self.refusal.lock() = Some(error);
                self.listener.missed();
                self.servers.runtime.sleep(REFUSAL_PAUSE).await;
                *self.refusal.lock() = None;
            }
        }
    }

    /// On a cluster any node will do, as a message reaches them all.
    async fn listen(&self) -> Result<Infallible> {
        let target = self.servers.locate(None, self.servers.request_timeout).await?;
        let subscriber = self.servers.subscribe(&target).await;
        let mut subscriber = subscriber.inspect_err(|_| self.servers.leave(&target, None))?;
        self.listener.missed();
        let server = subscriber.address.endpoint.clone();
        loop {
            let message = tokio::select! {
                message = subscriber.next(PING_INTERVAL) => message,
                () = self.servers.replaced(&server) => Err(Error::unavailable("the primary has changed")),
            };
            if let Some(message) =
                message.inspect_err(|_| self.servers.leave(&target, Some(&subscriber.address)))?
            {
                self.listener.heard(&String::from_utf8_lossy(message.get_payload_bytes()));
            }
        }
    }
}
