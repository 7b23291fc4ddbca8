//! One connection, which any task on any executor can send on.
//!
//! The sender writes its own request. A task on the client's runtime reads the answers, so a sender that blocks
//! holds up no other. Only an eager sender reads for itself, if the connection's [`Pace`] admits it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};
use leasehold_core::backend::kit::Address;
use leasehold_core::backend::{Endpoint, Moment, Runtime};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, FromRedisValue, Pipeline, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, Value,
};
use tokio::runtime::{Handle, Id};
use tokio::task::{unconstrained, yield_now};
use tokio_util::task::AbortOnDropHandle;

use super::dial::{IDLE_LIMIT, Stream};
use super::listener::Listener;
use super::pace::{PATIENCE, Pace};
use super::socket::Lookout;
use crate::error::{at, decode, from_server};

/// Why there is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The connection had ended, so the server has seen nothing of the request.
    Unsent,
    Broken,
    Silent,
}

impl Failure {
    pub(super) fn error(self, server: &Endpoint) -> Error {
        at(
            server,
            Error::unavailable(if self == Self::Silent {
                "no answer in time"
            } else {
                "the connection broke"
            }),
        )
    }
}

pub(crate) struct Connection {
    pub(super) address: Address,
    pub(super) server: Arc<Endpoint>,
    commands: MultiplexedConnection,
    driver: Arc<Mutex<Driver>>,
    runtime: Runtime,
    home: Id,
    probe_limit: Duration,
    _reader: AbortOnDropHandle<()>,
}

struct Driver {
    /// Writes what was sent, and reads what has arrived. It is gone once the connection has ended.
    future: Option<BoxFuture<'static, ()>>,
    reader: Waker,
    lookout: Arc<Mutex<Lookout>>,
    senders: usize,
    heard: Moment,
    pace: Pace,
}

impl Driver {
    /// With `listen`, the reader is woken by whatever arrives next. Returns whether the connection is open.
    fn drive(&mut self, lookout: Lookout, listen: bool) -> bool {
        *self.lookout.lock() = lookout;
        let mut context = Context::from_waker(if listen { &self.reader } else { Waker::noop() });
        self.future.take_if(|future| future.poll_unpin(&mut context).is_ready());
        self.future.is_some()
    }

    fn listen(&mut self) -> bool {
        self.drive(Lookout::Reactor, true)
    }

    /// Writes the request, and waits briefly for its answer on this thread.
    fn exchange<T>(&mut self, answer: impl Future<Output = T>) -> Option<T> {
        // The driver reads before it writes.
        self.drive(Lookout::Nobody, false);
        self.drive(Lookout::Once(PATIENCE), false);
        let answer = answer.now_or_never();
        self.pace.waited(answer.is_some());
        answer
    }

    /// Reads what has arrived, and leaves the reader asleep through the next request.
    fn look(&mut self) -> bool {
        let is_watched = *self.lookout.lock() == Lookout::Reactor;
        self.drive(if is_watched { Lookout::Reactor } else { Lookout::Once(Duration::ZERO) }, false)
    }
}

struct Sender<'a>(&'a Mutex<Driver>);

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        self.0.lock().senders -= 1;
    }
}

impl Connection {
    /// Call it on the client's runtime. The connection lasts until `end`, at most.
    ///
    /// With a `listener` it can subscribe, and the listener is told the channel of each message.
    pub(super) async fn new(
        stream: Stream,
        runtime: &Runtime,
        listener: Option<Arc<dyn Listener>>,
        end: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let Stream { address, io, lookout, probe_limit } = stream;
        let mut no_login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(listener) = listener {
            no_login = no_login.set_protocol(ProtocolVersion::RESP3);
            config = config.set_push_sender(move |PushInfo { kind, data }| {
                if let (PushKind::Message | PushKind::SMessage, Some(Value::BulkString(channel))) =
                    (kind, data.first())
                {
                    listener.heard(&String::from_utf8_lossy(channel));
                }
                Ok::<(), ()>(())
            });
        }
        let (commands, future) = MultiplexedConnection::new_with_config(&no_login, io, config)
            .await
            .map_err(Error::unavailable)?;
        let (future, reader) = (Some(unconstrained(future).boxed()), Waker::noop().clone());
        let driver =
            Driver { future, reader, lookout, senders: 0, heard: runtime.now(), pace: Pace::default() };
        let (driver, server) = (Arc::new(Mutex::new(driver)), Arc::new(address.endpoint.clone()));
        let shared = driver.clone();
        let _reader = AbortOnDropHandle::new(runtime.spawn(async move {
            let read = poll_fn(|context| {
                let mut driver = shared.lock();
                driver.reader.clone_from(context.waker());
                if driver.listen() { Poll::Pending } else { Poll::Ready(()) }
            });
            select(pin!(end), read).await;
            shared.lock().future = None;
        }));
        let (runtime, home) = (runtime.clone(), Handle::current().id());
        Ok(Arc::new(Self { address, server, commands, driver, probe_limit, runtime, home, _reader }))
    }

    /// Whether it is open, and has answered so lately that no proxy will have forgotten it.
    pub(super) fn is_fresh(&self) -> bool {
        let driver = self.driver.lock();
        driver.future.is_some() && self.runtime.now() - driver.heard < IDLE_LIMIT
    }

    /// Whether it still answers. A refusal is an answer too.
    pub(super) async fn probe(&self) -> bool {
        self.send(redis::pipe().cmd("PING"), self.probe_limit, false).await.is_ok()
    }

    /// The reply to each command.
    pub(super) async fn send(
        &self,
        commands: &Pipeline,
        limit: Duration,
        eager: bool,
    ) -> Result<Vec<Value>, Failure> {
        let mut connection = self.commands.clone();
        let mut answer = pin!(unconstrained(connection.send_packed_commands(commands, 0, commands.len())));
        // Only Linux has a wait that is shorter than a millisecond.
        let eager = eager
            && cfg!(target_os = "linux")
            && Handle::try_current().ok().is_none_or(|current| current.id() != self.home);
        let early = {
            let mut driver = self.driver.lock();
            // This finds a connection that the server has closed.
            if !driver.look() || answer.as_mut().now_or_never().is_some() {
                return Err(Failure::Unsent);
            }
            let is_alone = eager && driver.senders == 0;
            let replies = driver.pace.admits(is_alone).then(|| driver.exchange(answer.as_mut())).flatten();
            if replies.is_some() {
                driver.heard = self.runtime.now();
            } else {
                driver.senders += 1;
                driver.listen();
            }
            replies.map(|replies| (replies, driver.pace.take_yield()))
        };
        if let Some((replies, is_yield_due)) = early {
            if is_yield_due {
                yield_now().await;
            }
            return replies.map_err(|_| Failure::Broken);
        }
        let _sender = Sender(&self.driver);
        let answer = self.runtime.timeout(limit, answer.map(Ok)).await.map_err(|_| Failure::Silent)?;
        self.driver.lock().heard = self.runtime.now();
        answer.map_err(|_| Failure::Broken)
    }

    /// Sends plain commands, and reads their replies as a tuple.
    pub(crate) async fn ask<T: FromRedisValue>(&self, commands: &Pipeline, limit: Duration) -> Result<T> {
        let replies =
            self.send(commands, limit, false).await.map_err(|failure| failure.error(&self.server))?;
        match replies.iter().find(|reply| matches!(reply, Value::ServerError(_))) {
            Some(Value::ServerError(error)) => Err(from_server(&self.server, error)),
            _ => decode(Value::Array(replies)),
        }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}
