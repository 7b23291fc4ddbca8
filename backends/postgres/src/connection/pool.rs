//! The connections that carry requests. Each request has one to itself, and a renewal gets the first that is free.

use std::collections::VecDeque;
use std::fmt::Display;
use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Moment, Runtime, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_postgres::Row;

use super::dial::{Connection, Dialer, Parameter};
use crate::error::Failure;
use crate::layout;

/// After this long without a request, a firewall may have forgotten a connection. It must answer before it is used.
const TRUSTED: Duration = Duration::from_secs(1);
/// After this long without a request, all connections but one are closed.
const SPARE: Duration = Duration::from_secs(10);

/// How long a server that has refused a further connection is not asked for another.
const REST: Duration = Duration::from_millis(250);

pub(crate) type Statement<'a> = (&'a str, &'a [Parameter<'a>]);

/// What a request does if the database lacks the layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfAbsent {
    Create,
    NoRows,
}

/// Whether a request gets a connection ahead of the others.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    First,
    Last,
}

pub(crate) struct Pool {
    pub(crate) dialer: Dialer,
    endpoints: Endpoints,
    /// The one used last is at the end.
    idle: Mutex<Vec<Pooled>>,
    /// The requests that have no connection, in their turns. It is locked after `idle`.
    waiting: Mutex<VecDeque<oneshot::Sender<Pooled>>>,
    /// Has a clone in each connection.
    census: Arc<()>,
    /// Held by a dial for a connection beyond the first. A login is dear, for the server and for the thread that renews.
    growing: tokio::sync::Mutex<()>,
    breaks: AtomicU64,
    runtime: Runtime,
}

struct Pooled {
    connection: Connection,
    address: Address,
    used: Moment,
    _counted: Arc<()>,
}

impl Pool {
    pub(crate) fn new(dialer: Dialer, settings: &Settings, runtime: Runtime) -> Arc<Self> {
        let endpoints = Endpoints::new(settings.endpoints.clone(), runtime.clone());
        let pool = Arc::new(Self {
            dialer,
            endpoints,
            idle: Mutex::default(),
            waiting: Mutex::default(),
            census: Arc::default(),
            growing: Default::default(),
            breaks: 0.into(),
            runtime,
        });
        pool.runtime.spawn(close_spares(Arc::downgrade(&pool), pool.runtime.clone()));
        pool
    }

    /// Runs statements on one connection, and returns the rows of the first. They are sent again only if they failed
    /// for want of the layout. Getting a connection has a `limit` of its own, so that no sound one is blamed for that.
    pub(crate) async fn run(
        self: &Arc<Self>,
        turn: Turn,
        limit: Duration,
        if_absent: IfAbsent,
        statements: &[Statement<'_>],
    ) -> Result<Vec<Row>> {
        let pooled = self.runtime.timeout(limit, self.take(turn)).await?;
        let Pooled { connection, address, .. } = &pooled;
        let attempt = || async {
            let mut first = None;
            for (statement, parameters) in statements {
                first.get_or_insert(connection.query(statement, parameters).await?);
            }
            Ok(first.unwrap_or_default())
        };
        let request = async {
            match attempt().await {
                Err(Failure::Absent(_)) if if_absent == IfAbsent::NoRows => Ok(Vec::new()),
                Err(Failure::Absent(_)) => {
                    connection.script(&layout::installation()).await?;
                    attempt().await
                }
                outcome => outcome,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = request => Some(outcome),
            () = self.runtime.sleep(limit) => None,
        };
        match outcome {
            Some(Err(Failure::Broken(cause))) => Err(self.leave(address, &cause).with_source(cause)),
            Some(outcome) => {
                self.put(pooled);
                Ok(outcome?)
            }
            None => {
                let error = self.leave(address, format_args!("no answer within {limit:?}"));
                self.runtime.spawn(self.clone().put_once_answered(pooled));
                Err(error)
            }
        }
    }

    fn leave(&self, address: &Address, cause: impl Display) -> Error {
        self.endpoints.leave(address);
        // The idle ones lead the same way.
        self.idle.lock().retain(|other| other.address != *address);
        self.breaks.fetch_add(1, Ordering::Relaxed);
        Error::unavailable(format_args!("{address}: {cause}"))
    }

    /// A server that is only slow gets slower still if it has to start a process for each retry.
    async fn put_once_answered(self: Arc<Self>, pooled: Pooled) {
        if tokio::time::timeout(self.dialer.limit, pooled.connection.answers()).await == Ok(true) {
            self.put(pooled);
        }
    }

    /// How many requests have broken their connection. Once that changes, another server may be the primary.
    pub(crate) fn breaks(&self) -> u64 {
        self.breaks.load(Ordering::Relaxed)
    }

    pub(crate) async fn close(&self) {
        self.idle.lock().clear();
        self.dialer.close().await;
    }

    fn put(&self, pooled: Pooled) {
        let (mut idle, mut pooled) = (self.idle.lock(), Pooled { used: self.runtime.now(), ..pooled });
        while let Some(waiter) = self.waiting.lock().pop_front() {
            let Err(unclaimed) = waiter.send(pooled) else { return };
            pooled = unclaimed;
        }
        idle.push(pooled);
    }

    fn pop(&self) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).find(|pooled| !pooled.connection.is_closed())
    }

    async fn take(self: &Arc<Self>, turn: Turn) -> Result<Pooled> {
        let Some(pooled) = self.pop() else { return self.open(turn).await };
        if self.runtime.now() - pooled.used < TRUSTED {
            return Ok(pooled);
        }
        let replacement = async {
            self.runtime.sleep(Endpoints::HEAD_START).await;
            self.open(turn).await
        };
        let (answers, new) = tokio::select! {
            biased;
            answers = pooled.connection.answers() => (answers, None),
            Ok(new) = replacement => (false, Some(new)),
        };
        if answers {
            return Ok(pooled);
        }
        // Those that have been idle for longer are no better.
        self.idle.lock().retain(|other| other.used > pooled.used);
        drop(pooled);
        if let Some(new) = new { Ok(new) } else { self.open(turn).await }
    }

    /// Dials, and takes whichever connection comes first: that one, or one that is put back. The dial is a task, so
    /// a login that outlasts its request serves the next.
    async fn open(self: &Arc<Self>, turn: Turn) -> Result<Pooled> {
        let ((waiter, put_back), breaks) = (oneshot::channel(), self.breaks());
        {
            let (mut idle, mut waiting) = (self.idle.lock(), self.waiting.lock());
            if let Some(pooled) = idle.pop_if(|pooled| self.runtime.now() - pooled.used < TRUSTED) {
                return Ok(pooled);
            }
            waiting.retain(|other| !other.is_closed());
            match turn {
                Turn::First => waiting.push_front(waiter),
                Turn::Last => waiting.push_back(waiter),
            }
        }
        let (sender, opened) = oneshot::channel();
        self.runtime.spawn(self.clone().dial(turn, sender));
        let opened = async {
            match opened.await.map_err(Error::unavailable)? {
                // A server that has no room for another connection, or is slow to make one, still serves the others.
                Err(_) if self.has_connections() && self.breaks() == breaks => pending().await,
                opened => opened,
            }
        };
        tokio::select! {
            biased;
            opened = opened => opened,
            Ok(pooled) = put_back => Ok(pooled),
        }
    }

    fn has_connections(&self) -> bool {
        Arc::strong_count(&self.census) > 1
    }

    /// A pool that has connections grows by one at a time, except for a renewal.
    async fn dial(self: Arc<Self>, turn: Turn, mut request: oneshot::Sender<Result<Pooled>>) {
        let Self { dialer, endpoints, runtime, census, growing, .. } = &*self;
        let growth = OptionFuture::from(
            (matches!(turn, Turn::Last) && self.has_connections()).then(|| growing.lock()),
        );
        let _growth = tokio::select! {
            biased;
            growth = growth => growth,
            () = request.closed() => return,
        };
        let dial = |to: Address| async move { dialer.primary(&to.endpoint, to.socket, None).await };
        match endpoints.connect(dialer.limit, Endpoints::HEAD_START, dial).await {
            Ok((address, connection)) => {
                let pooled = Pooled { connection, address, used: runtime.now(), _counted: census.clone() };
                if let Err(Ok(unclaimed)) = request.send(Ok(pooled)) {
                    self.put(unclaimed);
                }
            }
            Err(error) => {
                let _ = request.send(Err(error));
                if self.has_connections() {
                    runtime.sleep(REST).await;
                }
            }
        }
    }
}

async fn close_spares(pool: Weak<Pool>, runtime: Runtime) {
    loop {
        runtime.sleep(SPARE).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut idle = pool.idle.lock();
        let spares = idle.partition_point(|pooled| runtime.now() - pooled.used >= SPARE);
        let spares = spares.min(idle.len().saturating_sub(1));
        idle.drain(..spares);
    }
}
