//! Opens one session, and takes it to a new connection whenever its last has failed.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::Moment;
use leasehold_core::backend::kit::{Address, Dial, Endpoints};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use zookeeper_client::{Client, SessionInfo};

use super::dial::Dialer;
use super::link::Link;
use super::transaction::Write;

/// Makes the connections of one session.
pub struct SessionDialer {
    dialer: Arc<Dialer>,
    state: Mutex<State>,
}

#[derive(Clone)]
enum State {
    New,
    Open(OpenSession),
    /// No session was granted.
    Failed(Error),
    /// Its leases have ended here, but the server may still have it.
    Lapsed(OpenSession),
    /// It has expired, or was stopped.
    Ended,
}

/// What it takes to go on with a session.
#[derive(Clone)]
struct OpenSession {
    info: SessionInfo,
    /// A new leader restarts the session with the timeout that it was opened with, so that one is kept.
    ttl: Duration,
    /// Of its last connection.
    address: Address,
    /// Every lease that an earlier connection confirmed has ended by then.
    leases_end: Moment,
}

impl SessionDialer {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, state: Mutex::new(State::New) }
    }

    /// Whether the session has ended. It fails if none was granted.
    pub fn has_ended(&self) -> Result<bool> {
        match &*self.state.lock() {
            State::New | State::Open(_) => Ok(false),
            State::Failed(error) => Err(error.clone()),
            State::Lapsed(_) | State::Ended => Ok(true),
        }
    }

    pub fn end(&self) {
        *self.state.lock() = State::Ended;
    }

    /// Closes a session that has lapsed only here, which spares others the wait for its expiry.
    pub async fn close_if_lapsed(&self) {
        let State::Lapsed(session) = self.state.lock().clone() else { return };
        let dialer = &self.dialer;
        let patience = dialer.patience(session.ttl);
        let dial = async |address: Address| dialer.resume(&address, session.ttl, &session.info).await;
        if let Ok((_, Some(link))) = dialer.endpoints.connect(patience, Duration::MAX, dial).await {
            Arc::new(link).close(patience).await;
        }
    }

    /// Enters a state, unless the session was stopped meanwhile.
    fn enter(&self, next: State) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Ended) {
            *state = next;
        }
    }

    async fn open(&self) -> Result<Link> {
        let Dialer { endpoints, settings, .. } = &*self.dialer;
        let open = async |address: Address| {
            let link = self.dialer.new_session(&address.endpoint, address.socket, settings.ttl).await?;
            // A server before 3.6 would grant locks, and fail this request in every renewal.
            link.ask("/", Client::list_ephemerals).await?;
            Ok(link)
        };
        let opened = endpoints.connect(settings.request_timeout, Endpoints::HEAD_START, open).await;
        let (address, link) = opened.inspect_err(|error| self.enter(State::Failed(error.clone())))?;
        let info = link.client.session().clone();
        self.enter(State::Open(OpenSession {
            info,
            ttl: link.ttl(),
            address,
            leases_end: link.leases_end(),
        }));
        Ok(link)
    }

    /// Only one member is given the session, since each connection takes it from the one before.
    async fn resume(&self, session: OpenSession) -> Result<Link> {
        self.require_unlapsed(&session)?;
        // Even a refused login may be half-way through a rotation.
        let as_outage = |error: Error| {
            if error.kind() == ErrorKind::Unavailable { error } else { Error::unavailable(error) }
        };
        let address = self.find_member(session.ttl).await.map_err(as_outage)?;
        self.require_unlapsed(&session)?;
        match self.rejoin(&address, &session).await {
            Ok(Some(link)) => {
                self.enter(State::Open(OpenSession { address, ..session }));
                Ok(link)
            }
            Ok(None) => {
                self.end();
                Err(session_ended())
            }
            Err(error) => {
                self.dialer.endpoints.leave(&address);
                Err(Error::unavailable(format_args!("{address}: {error}")))
            }
        }
    }

    fn require_unlapsed(&self, session: &OpenSession) -> Result<()> {
        if self.dialer.runtime.now() < session.leases_end {
            return Ok(());
        }
        self.enter(State::Lapsed(session.clone()));
        Err(session_ended())
    }

    /// A member with other bounds changes a session's timeout as soon as it hears of it, whether or not its answer
    /// arrives. So members are first asked for a session that nothing depends on, and a slow one is not given up.
    async fn find_member(&self, ttl: Duration) -> Result<Address> {
        let dialer = &self.dialer;
        let ask = async |address: Address| {
            let trial = dialer.new_session(&address.endpoint, address.socket, ttl).await?;
            let granted = trial.ttl();
            // It is closed first, since neither this process nor the server may have room for a second connection.
            Arc::new(trial).close(Endpoints::HEAD_START.min(dialer.patience(ttl))).await;
            if granted < ttl {
                return Err(Error::unavailable(format_args!(
                    "it would shorten the session from {ttl:?} to {granted:?}; give every member the same maxSessionTimeout"
                )));
            }
            Ok(())
        };
        let limit = dialer.settings.request_timeout.min(ttl / 2);
        let (address, ()) = dialer.endpoints.connect(limit, Endpoints::HEAD_START, ask).await?;
        Ok(address)
    }

    /// Gives `None` if the session has expired.
    async fn rejoin(&self, address: &Address, session: &OpenSession) -> Result<Option<Link>> {
        let runtime = &self.dialer.runtime;
        let patience = self.dialer.patience(session.ttl);
        let dial = self.dialer.resume(address, session.ttl, &session.info);
        let Some(link) = runtime.timeout(patience, dial).await? else { return Ok(None) };
        // Behind a balancer, this may be another member than the one that was asked.
        if link.ttl() < session.ttl {
            return Ok(None);
        }
        let link = link.limited_to(session.ttl);
        // The member may lag behind the one before it. Any transaction makes it catch up, even one that is refused.
        runtime.timeout(patience, link.commit(&[Write::Check("/".into())])).await?;
        Ok(Some(link))
    }
}

impl Dial for SessionDialer {
    type Connection = Link;

    async fn dial(&self) -> Result<Link> {
        let state = self.state.lock().clone();
        match state {
            State::New => self.open().await,
            State::Open(session) => self.resume(session).await,
            State::Failed(error) => Err(error),
            State::Lapsed(_) | State::Ended => Err(session_ended()),
        }
    }

    fn is_usable(&self, link: &Link) -> bool {
        link.is_usable()
    }

    fn retire(&self, link: &Link) {
        link.halt();
        self.dialer.settings.signals.doubt();
        if let State::Open(session) = &mut *self.state.lock() {
            session.leases_end = link.leases_end();
            self.dialer.endpoints.leave(&session.address);
        }
        tracing::debug!(target: "leasehold", endpoint = %link.endpoint, "left a ZooKeeper connection");
    }
}

fn session_ended() -> Error {
    Error::unavailable("the ZooKeeper session has ended")
}
