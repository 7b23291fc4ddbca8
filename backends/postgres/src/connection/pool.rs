//! Lends sessions to requests. A server has few connections to give, so a client keeps one *standing* session, and
//! opens *spare* ones only for as long as that is not enough.
//!
//! A request takes whichever is free first. So a server that refuses a spare, or a process that has no descriptor for
//! one, only makes requests take turns.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bb8::{ManageConnection, PooledConnection, QueueStrategy};
use leasehold_core::backend::kit::{Address, Dial, Endpoints, Reconnecting};
use leasehold_core::backend::{Endpoint, Moment, Runtime};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_postgres::Row;

use super::dial::Dialer;
use super::request::Request;
use super::session::Session;
use crate::error::Failure;
use crate::layout::Tables;
use crate::options::is_socket;

/// After this long without a request, a firewall may have forgotten a connection. It must answer before it is used.
/// A waiter's looks come sooner than that.
const TRUSTED: Duration = Duration::from_millis(1250);

const MOST_SPARES: u32 = 4;
/// How long a spare is kept without a request, and how long a server that has refused one is not asked again.
const SPARE_LIFE: Duration = Duration::from_secs(1);
/// A client is busy once this many requests within [`SPARE_LIFE`] have found the standing session in use.
const BUSY: u32 = 16;

pub(crate) struct Pool {
    standing: Reconnecting<Primary>,
    runtime: Runtime,
}

/// Dials whichever of the endpoints is the primary.
#[derive(Clone)]
struct Primary {
    dialer: Arc<Dialer>,
    endpoints: Arc<Endpoints>,
    /// Set if the one endpoint is a Unix socket.
    socket: Option<Endpoint>,
}

/// The session that a client keeps. The spares go with it, as they lead to the same server.
pub(crate) struct Standing {
    pub(crate) session: Session,
    address: Option<Address>,
    /// Held by the request that has the session. It holds the time of the session's last answer.
    turn: Arc<tokio::sync::Mutex<Moment>>,
    spares: OnceLock<bb8::Pool<Primary>>,
    /// When a spare was last dialled beside the pool's own dial.
    redialled: Mutex<Moment>,
    /// Since when the requests that found the session in use are counted, and their count.
    collisions: Mutex<(Moment, u32)>,
}

/// A session, for one request.
enum Loan {
    Standing(Arc<Standing>, OwnedMutexGuard<Moment>),
    Spare(Box<PooledConnection<'static, Primary>>),
}

impl Pool {
    pub(crate) fn new(dialer: Arc<Dialer>, endpoints: &[Endpoint]) -> Arc<Self> {
        let runtime = dialer.context.runtime.clone();
        let primary = Primary {
            dialer,
            endpoints: Arc::new(Endpoints::new(endpoints.iter().cloned(), runtime.clone())),
            socket: endpoints.first().filter(|endpoint| is_socket(endpoint)).cloned(),
        };
        Arc::new(Self { standing: Reconnecting::new(primary, runtime.clone()), runtime })
    }

    pub(crate) async fn run(self: &Arc<Self>, request: Request<'_>) -> Result<Vec<Row>, Failure> {
        let loan = self.borrow(request.limit).await?;
        let outcome = self.answer(request.limit, request.run(loan.session())).await;
        self.settle(loan, outcome, request.limit)
    }

    /// Looks for the tables anew.
    pub(crate) async fn tables(self: &Arc<Self>, limit: Duration) -> Result<Option<Tables>> {
        let loan = self.borrow(limit).await?;
        let located = self.answer(limit, loan.session().locate()).await.map(|_| loan.session().tables());
        Ok(self.settle(loan, located, limit)?)
    }

    /// The standing session, which is dialled if there is none.
    pub(crate) async fn standing(&self, limit: Duration) -> Result<Arc<Standing>> {
        self.standing.get(limit).await
    }

    /// Runs statements that change the state of the standing session itself.
    pub(crate) async fn configure(
        self: &Arc<Self>,
        standing: &Arc<Standing>,
        script: &str,
        limit: Duration,
    ) -> Result<()> {
        let loan = Loan::Standing(standing.clone(), standing.turn.clone().lock_owned().await);
        let outcome = self.answer(limit, standing.session.script(script)).await;
        Ok(self.settle(loan, outcome, limit)?)
    }

    pub(crate) fn probe_if_idle(self: &Arc<Self>, standing: &Arc<Standing>, limit: Duration) {
        if let Ok(last_answer) = standing.turn.clone().try_lock_owned()
            && self.runtime.now() - *last_answer >= TRUSTED
        {
            self.probe(standing.clone(), last_answer, limit);
        }
    }

    /// Has the session show that it still works, or else gives it up. Requests wait for that as for any other, and so
    /// turn to a spare if it takes long.
    fn probe(
        self: &Arc<Self>,
        standing: Arc<Standing>,
        mut last_answer: OwnedMutexGuard<Moment>,
        limit: Duration,
    ) {
        let pool = self.clone();
        self.runtime.spawn(async move {
            if pool.answer(limit, standing.session.ping()).await.is_ok() {
                *last_answer = pool.runtime.now();
            } else {
                pool.standing.discard(&standing);
            }
        });
    }

    pub(crate) fn close(&self) {
        if let Some(standing) = self.standing.current() {
            standing.session.close();
        }
        self.standing.close();
    }

    async fn borrow(self: &Arc<Self>, limit: Duration) -> Result<Loan> {
        let deadline = self.runtime.now() + limit;
        loop {
            let standing = self.standing.get(limit).await?;
            self.probe_if_idle(&standing, limit);
            let first_free = async {
                tokio::select! {
                    biased;
                    turn = standing.turn.clone().lock_owned() => Ok(Loan::Standing(standing.clone(), turn)),
                    Some(spare) = self.spare(&standing, limit) => Ok(Loan::Spare(Box::new(spare))),
                }
            };
            let Ok(loan) = self.runtime.timeout(deadline - self.runtime.now(), first_free).await else {
                self.redial_spare(&standing);
                return Err(Error::unavailable(format_args!("no answer within {limit:?}")));
            };
            // The request that had the session before may have broken it.
            if !loan.session().is_closed() {
                return Ok(loan);
            }
        }
    }

    /// A client that is not busy opens a spare only if the standing session seems stuck.
    async fn spare(
        &self,
        standing: &Standing,
        limit: Duration,
    ) -> Option<PooledConnection<'static, Primary>> {
        let is_busy = standing.count_collision(self.runtime.now());
        let has_idle = standing.spares.get().is_some_and(|spares| spares.state().idle_connections > 0);
        if !is_busy && !has_idle {
            self.runtime.sleep(Endpoints::HEAD_START.min(limit / 4)).await;
        }
        let new_pool = || {
            bb8::Pool::builder()
                .max_size(MOST_SPARES)
                .queue_strategy(QueueStrategy::Lifo)
                .idle_timeout(SPARE_LIFE)
                .reaper_rate(SPARE_LIFE / 2)
                .max_lifetime(None)
                .retry_connection(false)
                .build_unchecked(self.standing.dialer().clone())
        };
        standing.spares.get_or_init(new_pool).get_owned().await.ok()
    }

    /// A request got no session in time. The dial for a spare may have lost a packet, so another is started beside it.
    /// Both go on, as the server may only be slower than a renewal can wait.
    fn redial_spare(&self, standing: &Standing) {
        let Some(spares) = standing.spares.get().cloned() else { return };
        let now = self.runtime.now();
        let mut redialled = standing.redialled.lock();
        if spares.state().connections > 0 || now - *redialled < Endpoints::HEAD_START {
            return;
        }
        *redialled = now;
        self.runtime.spawn(async move {
            if let Ok(session) = spares.dedicated_connection().await {
                // A pool that is full by now has no need of it.
                let _ = spares.add(session);
            }
        });
    }

    async fn answer<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.runtime.timeout(limit, async { Ok(work.await) }).await.map_err(Failure::Silent)?
    }

    /// Takes a session back, and gives it up if it broke.
    fn settle<T>(
        self: &Arc<Self>,
        loan: Loan,
        outcome: Result<T, Failure>,
        limit: Duration,
    ) -> Result<T, Failure> {
        match (loan, outcome) {
            (Loan::Standing(standing, _turn), Err(Failure::Broken(cause))) => {
                self.standing.discard(&standing);
                Err(Failure::Broken(standing.blame(cause)))
            }
            // A server that is only slow gets slower still if it has to start a process for each retry, and one that
            // is full would give this connection's place to another client.
            (Loan::Standing(standing, turn), Err(Failure::Silent(cause))) => {
                self.standing.dialer().leave(&standing);
                self.probe(standing.clone(), turn, limit);
                Err(Failure::Silent(standing.blame(cause)))
            }
            (Loan::Spare(session), failed @ Err(Failure::Broken(_) | Failure::Silent(_))) => {
                session.close();
                failed
            }
            (Loan::Standing(_, mut last_answer), outcome) => {
                *last_answer = self.runtime.now();
                outcome
            }
            (Loan::Spare(_), outcome) => outcome,
        }
    }
}

impl Standing {
    fn blame(&self, cause: Error) -> Error {
        match &self.address {
            Some(address) => Error::unavailable(format_args!("{address}: {cause}")).with_source(cause),
            None => cause,
        }
    }

    /// Returns whether the client is busy.
    fn count_collision(&self, now: Moment) -> bool {
        let (since, count) = &mut *self.collisions.lock();
        if now - *since > SPARE_LIFE {
            *since = now;
            *count = 0;
        }
        *count += 1;
        *count >= BUSY
    }
}

impl Loan {
    fn session(&self) -> &Session {
        match self {
            Self::Standing(standing, _) => &standing.session,
            Self::Spare(session) => session,
        }
    }
}

impl Primary {
    /// Has the next dial try this session's address last.
    fn leave(&self, standing: &Standing) {
        if let Some(address) = &standing.address {
            self.endpoints.leave(address);
        }
    }

    async fn open(&self, limit: Duration) -> Result<(Option<Address>, Session)> {
        let dialer = &self.dialer;
        if let Some(socket) = &self.socket {
            let login = async { dialer.dial(socket, None).await?.on_primary().await };
            return Ok((None, dialer.context.runtime.timeout(limit, login).await?));
        }
        let login =
            |to: Address| async move { dialer.dial(&to.endpoint, Some(to.socket)).await?.on_primary().await };
        let (address, session) = self.endpoints.connect(limit, Endpoints::HEAD_START, login).await?;
        Ok((Some(address), session))
    }
}

impl Dial for Primary {
    type Connection = Standing;

    async fn dial(&self) -> Result<Standing> {
        let (address, session) = self.open(self.dialer.limit).await?;
        let now = self.dialer.context.runtime.now();
        Ok(Standing {
            session,
            address,
            turn: Arc::new(tokio::sync::Mutex::new(now)),
            spares: OnceLock::new(),
            redialled: Mutex::new(now),
            collisions: Mutex::new((now, 0)),
        })
    }

    fn is_usable(&self, standing: &Standing) -> bool {
        !standing.session.is_closed()
    }

    fn retire(&self, standing: &Standing) {
        standing.session.close();
        self.leave(standing);
        self.dialer.context.signals.disconnected();
    }
}

impl ManageConnection for Primary {
    type Connection = Session;
    type Error = Error;

    async fn connect(&self) -> Result<Session> {
        // No request depends on this dial, and a spare is most needed where the network is slow.
        let opened = self.open(self.dialer.limit.saturating_mul(2)).await;
        if opened.is_err() {
            // The pool starts no other dial for a request while this one lasts.
            self.dialer.context.runtime.sleep(SPARE_LIFE).await;
        }
        Ok(opened?.1)
    }

    async fn is_valid(&self, session: &mut Session) -> Result<()> {
        if session.is_closed() { Err(Error::unavailable("the connection closed")) } else { Ok(()) }
    }

    fn has_broken(&self, session: &mut Session) -> bool {
        session.is_closed()
    }
}
