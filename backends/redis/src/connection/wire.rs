//! One connection, which any task on any executor can send on.
//!
//! The sender writes its own request. A task on the client's runtime reads the answers, so a sender that blocks
//! holds up no other. Only a lone, eager sender reads for itself: where the server is near, passing the answer
//! between threads would take as long as the request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
use crate::error::{at, decode, from_server};

/// How long an eager sender looks for its answer, yielding to other tasks in between, before it sleeps.
const EAGERNESS: Duration = Duration::from_micros(150);
/// After looking in vain, twice as many senders as last time sleep at once, up to this many.
const MAX_REST: u32 = 1024;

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
    polled: Arc<AtomicBool>,
    senders: usize,
    heard: Moment,
    /// How many more senders sleep at once, and how many did after the last look in vain.
    rest: (u32, u32),
}

impl Driver {
    /// With `listen`, the reader is woken by whatever arrives next. Returns whether the connection is open.
    fn drive(&mut self, listen: bool) -> bool {
        self.polled.fetch_and(!listen, Relaxed);
        let mut context = Context::from_waker(if listen { &self.reader } else { Waker::noop() });
        self.future.take_if(|future| future.poll_unpin(&mut context).is_ready());
        self.future.is_some()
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
        let Stream { address, io, polled, probe_limit } = stream;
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
        let driver = Driver { future, reader, polled, senders: 0, heard: runtime.now(), rest: (0, 0) };
        let (driver, server) = (Arc::new(Mutex::new(driver)), Arc::new(address.endpoint.clone()));
        let shared = driver.clone();
        let _reader = AbortOnDropHandle::new(runtime.spawn(async move {
            let read = poll_fn(|context| {
                let mut driver = shared.lock();
                driver.reader.clone_from(context.waker());
                if driver.drive(true) { Poll::Pending } else { Poll::Ready(()) }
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
        let eager = eager && Handle::try_current().ok().is_none_or(|current| current.id() != self.home);
        let (_sender, mut eager) = {
            let mut driver = self.driver.lock();
            // This finds a connection that the server has closed, and keeps the request from waking the reader.
            if !driver.drive(false) || answer.as_mut().now_or_never().is_some() {
                return Err(Failure::Unsent);
            }
            let is_first = eager && driver.senders == 0;
            let eager = is_first && driver.rest.0 == 0;
            driver.rest.0 = driver.rest.0.saturating_sub(is_first.into());
            driver.senders += 1;
            driver.polled.store(eager, Relaxed);
            driver.drive(!eager);
            (Sender(&self.driver), eager)
        };
        let sent = self.runtime.now();
        while eager {
            yield_now().await;
            let mut driver = self.driver.lock();
            let is_late = self.runtime.now() - sent > EAGERNESS;
            eager = driver.senders == 1 && !is_late;
            driver.drive(!eager);
            if let Some(replies) = answer.as_mut().now_or_never() {
                (driver.rest.1, driver.heard) = (0, sent);
                drop(driver);
                return replies.map_err(|_| Failure::Broken);
            } else if is_late {
                let rest = (driver.rest.1 * 2).clamp(1, MAX_REST);
                driver.rest = (rest, rest);
            }
        }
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
