//! Finds a member that answers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leasehold_core::Result;
use leasehold_core::backend::kit::{Address, Dial, Endpoints};
use leasehold_core::backend::{Runtime, Settings};
use tokio_util::sync::CancellationToken;

use super::member::Connection;
use crate::history::History;
use crate::layout::Layout;

pub(super) struct Dialer {
    settings: Arc<Settings>,
    layout: Layout,
    endpoints: Endpoints,
    history: Arc<History>,
    closed: CancellationToken,
    /// As it was on the last connection.
    pub has_limited_user: AtomicBool,
}

impl Dialer {
    pub fn new(
        settings: Arc<Settings>,
        layout: Layout,
        history: Arc<History>,
        closed: CancellationToken,
        runtime: &Runtime,
    ) -> Self {
        let endpoints = Endpoints::new(settings.endpoints.clone(), runtime.clone());
        Self { settings, layout, endpoints, history, closed, has_limited_user: AtomicBool::new(false) }
    }

    pub async fn open(&self, address: Address) -> Result<Connection> {
        let opened =
            Connection::open(address, self.settings.clone(), &self.layout, self.closed.child_token());
        opened.await.map_err(|failure| {
            let failure = failure.needing("read", &self.layout);
            if self.settings.tls.is_some() { failure.over_tls().error } else { failure.error }
        })
    }
}

impl Dial for Dialer {
    type Connection = Connection;

    async fn dial(&self) -> Result<Connection> {
        let limit = self.settings.request_timeout;
        let (_, connection) =
            self.endpoints.connect(limit, Endpoints::HEAD_START, |address| self.open(address)).await?;
        self.has_limited_user.store(connection.has_limited_user, Relaxed);
        Ok(connection)
    }

    fn is_usable(&self, connection: &Connection) -> bool {
        !connection.left.is_cancelled()
    }

    fn retire(&self, connection: &Connection) {
        connection.left.cancel();
        self.endpoints.leave(&connection.address);
        self.history.doubt();
    }
}
