//! One connection, on which any number of requests are under way at once.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold_core::backend::kit::Address;
use leasehold_core::backend::{Endpoint, Moment, Runtime, Signals};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, RedisResult, Value,
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{IDLE_LIMIT, Stream};
use super::facts::Facts;
use super::listener::Listener;
use crate::error::{at, decode, from_server};

/// The refusals of `INFO` that say nothing about the login's rights, because the server refuses every command.
const PASSING: [&str; 4] = ["BUSY", "LOADING", "MASTERDOWN", "NOAUTH"];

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
        let cause = if self == Self::Silent { "no answer in time" } else { "the connection broke" };
        at(server, Error::unavailable(cause))
    }
}

/// Who is told of what happens on a connection.
#[derive(Clone, Debug, Default)]
pub(super) struct Observers {
    /// Told when the connection breaks or is abandoned.
    pub(super) signals: Option<Signals>,
    /// With one, the connection can subscribe. It is told the channel of each message.
    pub(super) listener: Option<Arc<dyn Listener>>,
}

pub(crate) struct Connection {
    pub(super) address: Address,
    pub(crate) server: Arc<Endpoint>,
    /// A probe that takes longer than this is slower than a new connection.
    pub(super) probe_limit: Duration,
    commands: MultiplexedConnection,
    runtime: Runtime,
    signals: Option<Signals>,
    last_answer: Mutex<Moment>,
    facts: Mutex<Arc<Facts>>,
    is_refreshing: AtomicBool,
    is_abandoned: AtomicBool,
    /// Writes the requests and reads the answers.
    driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// The connection lasts until `end`, at most.
    pub(super) async fn new(
        stream: Stream,
        runtime: &Runtime,
        observers: Observers,
        end: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let mut no_login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(listener) = observers.listener {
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
        let opened = MultiplexedConnection::new_with_config(&no_login, stream.io, config).await;
        let (commands, driver) = opened.map_err(Error::unavailable)?;
        let signals = observers.signals.clone();
        let driver = runtime.spawn(async move {
            tokio::select! {
                biased;
                () = driver => {}
                () = end => {}
            }
            if let Some(signals) = signals {
                signals.disconnected();
            }
        });
        Ok(Arc::new(Self {
            server: Arc::new(stream.address.endpoint.clone()),
            address: stream.address,
            probe_limit: stream.probe_limit,
            commands,
            runtime: runtime.clone(),
            signals: observers.signals,
            last_answer: Mutex::new(runtime.now()),
            facts: Mutex::new(Arc::new(Facts::unknown(runtime.now()))),
            is_refreshing: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
            driver: AbortOnDropHandle::new(driver),
        }))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.driver.is_finished() && !self.is_abandoned.load(Ordering::Relaxed)
    }

    /// Whether it has been quiet for so long that a proxy may have forgotten it.
    pub(super) fn is_idle(&self) -> bool {
        self.runtime.now() - *self.last_answer.lock() >= IDLE_LIMIT
    }

    /// Keeps new requests off it. Those under way may still be answered.
    pub(super) fn abandon(&self) {
        let was_open = self.is_open();
        self.is_abandoned.store(true, Ordering::Relaxed);
        if was_open && let Some(signals) = &self.signals {
            signals.disconnected();
        }
    }

    /// The reply to a command, which may be a refusal.
    pub(super) async fn send(&self, command: &Cmd, limit: Duration) -> Result<Value, Failure> {
        self.exchange(pin!(self.commands.clone().send_packed_command(command)), limit).await
    }

    /// The first so many replies to the commands.
    pub(super) async fn send_all(
        &self,
        commands: &Pipeline,
        replies: usize,
        limit: Duration,
    ) -> Result<Vec<Value>, Failure> {
        self.exchange(pin!(self.commands.clone().send_packed_commands(commands, 0, replies)), limit).await
    }

    async fn exchange<T>(
        &self,
        request: impl Future<Output = RedisResult<T>>,
        limit: Duration,
    ) -> Result<T, Failure> {
        if self.driver.is_finished() {
            return Err(Failure::Unsent);
        }
        let answer = timeout(limit, request).await.map_err(|_| Failure::Silent)?;
        *self.last_answer.lock() = self.runtime.now();
        answer.map_err(|_| Failure::Broken)
    }

    /// Sends plain commands, and reads their replies as a tuple.
    pub(crate) async fn ask<T: FromRedisValue>(&self, commands: &Pipeline, limit: Duration) -> Result<T> {
        let replies = self.send_all(commands, commands.len(), limit).await;
        let replies = replies.map_err(|failure| failure.error(&self.server))?;
        match replies.iter().find(|reply| matches!(reply, Value::ServerError(_))) {
            Some(Value::ServerError(error)) => Err(from_server(&self.server, error)),
            _ => decode(Value::Array(replies)),
        }
    }

    /// Sends one command, whose refusal is an answer too.
    pub(super) async fn ask_one(&self, command: Cmd, limit: Duration) -> Result<Value> {
        self.send(&command, limit).await.map_err(|failure| failure.error(&self.server))
    }

    /// redis-rs drops the reply to `SUNSUBSCRIBE`, so this waits for that of a `PING` behind it. After any other reply,
    /// replies no longer match their requests.
    pub(super) async fn leave_sharded_channel(&self, channel: &str, limit: Duration) {
        let replies =
            self.send_all(redis::pipe().cmd("SUNSUBSCRIBE").arg(channel).cmd("PING"), 1, limit).await;
        if !matches!(replies.as_deref(), Ok([Value::SimpleString(_)])) {
            self.abandon();
        }
    }

    /// The facts as they were last read.
    pub(crate) fn facts(&self) -> Arc<Facts> {
        self.facts.lock().clone()
    }

    /// Has the facts read again in the background, as a server's settings can change.
    pub(crate) fn refresh_facts(self: &Arc<Self>, limit: Duration) {
        if !self.is_refreshing.swap(true, Ordering::Relaxed) {
            let connection = self.clone();
            self.runtime.spawn(async move {
                let _ = connection.read_facts(limit).await;
                connection.is_refreshing.store(false, Ordering::Relaxed);
            });
        }
    }

    /// Reads the facts anew. Managed services refuse `INFO` in any words, which is no failure.
    pub(crate) async fn read_facts(&self, limit: Duration) -> Result<Arc<Facts>> {
        let info = match self.ask_one(redis::cmd("INFO"), limit).await? {
            Value::ServerError(error) if PASSING.contains(&error.code()) => {
                return Err(Error::unavailable(from_server(&self.server, &error)));
            }
            Value::ServerError(_) => None,
            reply => decode(reply).ok(),
        };
        let now = self.runtime.now();
        let facts = Arc::new(info.map_or_else(|| Facts::unknown(now), |info| Facts::new(&info, now)));
        *self.facts.lock() = facts.clone();
        Ok(facts)
    }

    /// One of the server's settings, if it may be read.
    pub(crate) async fn setting(&self, name: &str, limit: Duration) -> Option<String> {
        let settings = self
            .ask::<(HashMap<String, String>,)>(redis::pipe().cmd("CONFIG").arg(("GET", name)), limit)
            .await;
        settings.ok()?.0.remove(name)
    }

    /// Whether the server is known to have each write on its disk before it answers.
    pub(crate) async fn syncs_every_write(&self, limit: Duration) -> bool {
        self.facts().has_log
            && self.setting("appendfsync", limit).await.as_deref() == Some("always")
            && self.setting("no-appendfsync-on-rewrite", limit).await.as_deref() == Some("no")
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}
