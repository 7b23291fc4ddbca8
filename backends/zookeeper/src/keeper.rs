//! The task that carries a session from link to link, until it expires or is stopped.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Moment, Remains, Settings};
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::SessionInfo;

use crate::connection::{Berth, Link, Phase, Session};
use crate::ensemble::Ensemble;
use crate::renew::{RENEWALS_PER_TTL, beat};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Reserves room for a node of `size` bytes, in a new session if need be.
pub fn berth(ensemble: &Arc<Ensemble>, size: usize) -> Result<Berth> {
    ensemble.sessions.berth(size, |session| Keeper { ensemble: ensemble.clone(), session }.run())
}

/// A link of any session.
pub async fn link(ensemble: &Arc<Ensemble>) -> Result<Arc<Link>> {
    loop {
        if let Some(link) = ensemble.sessions.link_of(&berth(ensemble, 0)?.session).await? {
            return Ok(link);
        }
    }
}

struct Keeper {
    ensemble: Arc<Ensemble>,
    session: Arc<Session>,
}

/// What it takes to go on with a session.
struct Ticket {
    info: SessionInfo,
    ttl: Duration,
    /// Every lease that was confirmed has ended by then.
    lapse: Moment,
}

impl Keeper {
    async fn run(self) {
        let mut stop = self.session.stop.subscribe();
        let remains = tokio::select! {
            biased;
            remains = stop.wait_for(Option::is_some) => remains.ok().and_then(|remains| *remains),
            () = self.keep() => return,
        };
        match (self.enter(Phase::Ended), remains) {
            (Phase::Up(link), Some(Remains::Free)) => {
                let patience = self.patience(link.ttl());
                link.close(patience).await;
            }
            (Phase::Up(link), _) => link.halt(),
            _ => {}
        }
    }

    async fn keep(&self) {
        let dialer = &self.ensemble.dialer;
        let Settings { ttl, request_timeout, .. } = dialer.settings;
        let open = async |address: Address| dialer.open(&address.endpoint, address.socket, ttl).await;
        let (mut address, mut link) =
            match dialer.endpoints.connect(request_timeout, Endpoints::HEAD_START, open).await {
                Ok((address, link)) => (address, Arc::new(link)),
                Err(error) => return drop(self.enter(Phase::Unborn(error))),
            };
        // A new leader restarts the session with the timeout that it was opened with, so that one is kept.
        let (info, ttl) = (link.client.session().clone(), link.ttl());
        loop {
            self.enter(Phase::Up(link.clone()));
            link.broken.run_until_cancelled(self.watch_over(&link)).await;
            link.halt();
            self.enter(Phase::Connecting);
            dialer.endpoints.leave(&address);
            tracing::debug!(target: "leasehold", endpoint = %address, "left a ZooKeeper connection");
            let ticket = Ticket { info: info.clone(), ttl, lapse: link.lease.lock().heard + ttl };
            drop(link);
            match self.resume(&ticket).await {
                Some((at, next)) => (address, link) = (at, Arc::new(next)),
                None => return self.retire(&ticket).await,
            }
        }
    }

    fn enter(&self, phase: Phase) -> Phase {
        self.session.phase.send_replace(phase)
    }

    /// Beats while no renewal does. That keeps a lease ready for the next claim, sweeps orphans, and finds a silent
    /// link. A link that is denied is left too, as the next may have a new password.
    async fn watch_over(&self, link: &Link) {
        let (runtime, period) = (&self.ensemble.runtime, link.ttl() * 2 / RENEWALS_PER_TTL);
        loop {
            let due = link.lease.lock().beaten + period - runtime.now();
            if !due.is_zero() {
                runtime.sleep(due).await;
            } else if !link.is_usable()
                || beat(&self.ensemble, &self.session, link, self.patience(link.ttl())).await.is_err()
            {
                return;
            }
        }
    }

    /// How long a step may take. It must leave time for another endpoint, if there is one.
    fn patience(&self, ttl: Duration) -> Duration {
        let settings = &self.ensemble.dialer.settings;
        settings.request_timeout.min(if settings.endpoints.len() > 1 { ttl / 5 } else { ttl / 2 })
    }

    /// Tries the endpoints until one takes the session. Gives up once it has expired, there or here.
    async fn resume(&self, ticket: &Ticket) -> Option<(Address, Link)> {
        let Ensemble { dialer, runtime, .. } = &*self.ensemble;
        while runtime.now() < ticket.lapse {
            // Only one is given the session, since each connection takes it from the one before.
            let error = match self.find_member(ticket.ttl).await {
                Ok(address) => match self.rejoin(&address, ticket).await {
                    Ok(link) => return Some((address, link?)),
                    Err(error) => {
                        dialer.endpoints.leave(&address);
                        Error::unavailable(format_args!("{address}: {error}"))
                    }
                },
                // Even a refused login may be half-way through a rotation.
                Err(error) => Error::unavailable(error),
            };
            self.enter(Phase::Down(error));
            runtime.sleep(LONGEST_PAUSE.min(ticket.ttl / 30).mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
        None
    }

    /// A member with other bounds changes a session's timeout as soon as it hears of it, whether or not its answer
    /// arrives. So members are first asked for a session that nothing depends on, and a slow one is not given up.
    async fn find_member(&self, ttl: Duration) -> Result<Address> {
        let Ensemble { dialer, runtime, .. } = &*self.ensemble;
        let ask = async |address: Address| {
            let trial = dialer.new_session(&address.endpoint, address.socket, ttl).await?;
            let granted = trial.ttl();
            runtime.spawn(Arc::new(trial).close(self.patience(ttl)));
            if granted < ttl {
                return Err(Error::unavailable(format_args!(
                    "it would shorten the session from {ttl:?} to {granted:?}; give every member the same maxSessionTimeout"
                )));
            }
            Ok(())
        };
        let (limit, head_start) = (dialer.settings.request_timeout.min(ttl / 2), Endpoints::HEAD_START);
        Ok(dialer.endpoints.connect(limit, head_start, ask).await?.0)
    }

    async fn rejoin(&self, address: &Address, ticket: &Ticket) -> Result<Option<Link>> {
        let (Ensemble { dialer, runtime, .. }, patience) = (&*self.ensemble, self.patience(ticket.ttl));
        let (Address { endpoint, socket, .. }, Ticket { info, ttl, lapse }) = (address, ticket);
        if runtime.now() >= *lapse {
            return Ok(None);
        }
        let link = runtime.timeout(patience, dialer.dial(endpoint, *socket, *ttl, Some(info))).await?;
        // Behind a balancer, this may be another member.
        let Some(link) = link.filter(|link| link.ttl() >= *ttl).map(|link| link.limited_to(*ttl)) else {
            return Ok(None);
        };
        // The member may lag behind the one before it, and requests that were cut off may have left orphans.
        match beat(&self.ensemble, &self.session, &link, patience).await {
            // Calls are to hear of a denial, and not of an outage.
            Err(error) if error.kind() != ErrorKind::Denied => Err(error),
            _ => Ok(Some(link)),
        }
    }

    /// New claims get a new session. If this one has lapsed only here, closing it spares others the wait.
    async fn retire(&self, ticket: &Ticket) {
        let (Ensemble { dialer, runtime, .. }, patience) = (&*self.ensemble, self.patience(ticket.ttl));
        self.enter(Phase::Ended);
        tracing::debug!(target: "leasehold", "a ZooKeeper session has ended");
        let dial =
            async |at: Address| dialer.dial(&at.endpoint, at.socket, ticket.ttl, Some(&ticket.info)).await;
        if runtime.now() >= ticket.lapse
            && let Ok((_, Some(link))) = dialer.endpoints.connect(patience, Duration::MAX, dial).await
        {
            Arc::new(link).close(patience).await;
        }
    }
}
