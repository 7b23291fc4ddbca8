//! Hears of grants by `NOTIFY`, on a connection that is open while a claim waits.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Endpoint, Runtime};
use leasehold_core::{Error, Result};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Notify, watch};
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::dial::Connection;
use super::pool::{IfAbsent, Pool, Turn};

/// How often the connection must show that it works, and that it is needed.
const PULSE: Duration = Duration::from_secs(2);
/// The pause after a connection that failed.
const RETRY: Duration = Duration::from_millis(250);
/// The pause after a test that was not heard. A pooler stays, but the server may only have been slow.
const DEAF_RETRY: Duration = Duration::from_secs(60);

/// Whether notifications arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hearing {
    /// Not now, but they should soon.
    Pending,
    /// Every one does, for as long as this number stays the same.
    Since(u64),
    /// None does.
    Deaf,
}

pub(crate) struct Listener {
    /// Names this client, too.
    pub(crate) channel: String,
    /// None if it is not to listen.
    endpoints: Option<Endpoints>,
    pool: Arc<Pool>,
    /// Each waiter has a receiver.
    hearing: watch::Sender<Hearing>,
    wanted: Notify,
    runtime: Runtime,
}

impl Listener {
    pub(crate) fn new(endpoints: Vec<Endpoint>, pool: Arc<Pool>, runtime: Runtime) -> Self {
        let endpoints = (!endpoints.is_empty()).then(|| Endpoints::new(endpoints, runtime.clone()));
        let hearing = watch::Sender::new(if endpoints.is_some() { Hearing::Pending } else { Hearing::Deaf });
        let channel = format!("leasehold_{}", Uuid::new_v4().simple());
        Self { channel, endpoints, pool, hearing, wanted: Notify::new(), runtime }
    }

    pub(crate) fn hearing(&self) -> Hearing {
        *self.hearing.borrow()
    }

    /// Has it listen for as long as the receiver lives.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Hearing> {
        let receiver = self.hearing.subscribe();
        self.wanted.notify_one();
        receiver
    }

    /// Passes each notification's payload to `heard`. It never returns.
    pub(crate) async fn run(&self, heard: impl Fn(&str)) {
        for attempt in 0.. {
            while self.hearing.receiver_count() == 0 {
                self.wanted.notified().await;
            }
            let breaks = self.pool.breaks();
            let pause = match self.open().await {
                Ok(Some((connection, mut inbox))) => {
                    self.hearing.send_replace(Hearing::Since(attempt));
                    tokio::select! {
                        () = async { while let Some(payload) = inbox.recv().await { heard(&payload) } } => {}
                        () = self.keep(&connection, breaks) => {}
                    }
                    self.hearing.send_replace(Hearing::Pending);
                    Duration::ZERO
                }
                Ok(None) => {
                    self.hearing.send_replace(Hearing::Deaf);
                    DEAF_RETRY
                }
                Err(cause) => {
                    tracing::debug!(%cause, "cannot listen for grants; waiters poll meanwhile");
                    RETRY
                }
            };
            self.runtime.sleep(pause).await;
        }
    }

    /// Listens, and has another connection send a test: behind a pooler, `LISTEN` succeeds and delivers nothing.
    /// Returns `None` if that does not arrive. Whatever arrives before it is dropped.
    pub(crate) async fn open(&self) -> Result<Option<(Connection, UnboundedReceiver<String>)>> {
        let Some(endpoints) = &self.endpoints else { return Ok(None) };
        let (dialer, channel) = (&self.pool.dialer, &self.channel);
        let dial = |to: Address| async move {
            let (sender, inbox) = unbounded_channel();
            let connection = dialer.primary(&to.endpoint, to.socket, Some(sender)).await?;
            connection.script(&format!("LISTEN {channel}")).await?;
            Ok((connection, inbox))
        };
        let (address, (connection, mut inbox)) =
            endpoints.connect(dialer.limit, Endpoints::HEAD_START, dial).await?;
        let test = [(channel as _, Type::TEXT)];
        self.pool
            .run(Turn::Last, dialer.limit, IfAbsent::NoRows, &[("SELECT pg_notify($1, '')", &test)])
            .await?;
        let arrival = async {
            while !inbox.recv().await.ok_or_else(|| Error::unavailable("the connection closed"))?.is_empty() {
            }
            Ok::<_, Error>(true)
        };
        let silence = async {
            self.runtime.sleep(PULSE / 2).await;
            // A notification is sent ahead of any later answer, so this tells a pooler from a slow network.
            self.pulse(&connection).await.map(|()| false)
        };
        let heard = tokio::select! {
            biased;
            heard = arrival => heard?,
            heard = silence => heard?,
        };
        if !heard {
            // A pooler would keep the channel on a connection that others share.
            let _ =
                tokio::time::timeout(dialer.limit, connection.script(&format!("UNLISTEN {channel}"))).await;
            // It may be a primary that has been replaced.
            endpoints.leave(&address);
        }
        Ok(heard.then_some((connection, inbox)))
    }

    /// Returns once the connection is silent, is not needed, or may lead to a former primary.
    async fn keep(&self, connection: &Connection, breaks: u64) {
        loop {
            self.runtime.sleep(PULSE).await;
            let needed = self.hearing.receiver_count() > 0 || self.was_wanted();
            if !needed || self.pool.breaks() != breaks || self.pulse(connection).await.is_err() {
                return;
            }
        }
    }

    /// Whether a claim has begun to wait since this was last asked.
    fn was_wanted(&self) -> bool {
        futures_util::FutureExt::now_or_never(self.wanted.notified()).is_some()
    }

    async fn pulse(&self, connection: &Connection) -> Result<()> {
        let answer =
            async { connection.answers().await.then_some(()).ok_or_else(|| Error::unavailable("it closed")) };
        self.runtime.timeout(self.pool.dialer.limit, answer).await
    }
}
