//! Makes a pool's connection to one server, and makes sure of it after it has been idle.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::Dial;
use parking_lot::Mutex;

use super::servers::{Servers, Target};
use super::wire::{Connection, Observers};

/// After this long, the probe of an idle connection reads the server's facts too.
const FACTS_LAST: Duration = Duration::from_secs(30);

pub(super) struct Redial {
    servers: Arc<Servers>,
    target: Target,
    observers: Observers,
    /// The last connection, if it was only idle.
    idle: Mutex<Option<Arc<Connection>>>,
}

impl Redial {
    pub(super) fn new(servers: Arc<Servers>, target: Target, observers: Observers) -> Self {
        Self { servers, target, observers, idle: Mutex::default() }
    }

    async fn connect(&self) -> Result<Arc<Connection>> {
        self.servers.connect(&self.target, self.observers.clone()).await
    }

    async fn answers(&self, connection: &Connection) -> bool {
        let limit = self.servers.request_timeout;
        if connection.facts().are_older_than(FACTS_LAST, self.servers.runtime.now()) {
            connection.read_facts(limit).await.is_ok()
        } else {
            connection.ask_one(redis::cmd("PING"), limit).await.is_ok()
        }
    }
}

impl Dial for Redial {
    type Connection = Arc<Connection>;

    /// An idle connection that is slow to answer is given up only once another has been made. Otherwise a holder that
    /// can open no further connection would lose its lock to one slow answer.
    async fn dial(&self) -> Result<Arc<Connection>> {
        let Some(idle) = self.idle.lock().take() else { return self.connect().await };
        let replace = async {
            self.servers.runtime.sleep(idle.probe_limit).await;
            self.connect().await
        };
        let replacement = tokio::select! {
            biased;
            answered = self.answers(&idle) => if answered { return Ok(idle.clone()) } else { None },
            Ok(replacement) = replace => Some(replacement),
        };
        idle.abandon();
        match replacement {
            Some(replacement) => Ok(replacement),
            None => self.connect().await,
        }
    }

    fn is_usable(&self, connection: &Arc<Connection>) -> bool {
        connection.is_open() && !connection.is_idle()
    }

    fn retire(&self, connection: &Arc<Connection>) {
        *self.idle.lock() = connection.is_open().then(|| connection.clone());
    }
}
