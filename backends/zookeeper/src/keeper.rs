//! The task that carries a session from link to link, until it expires or is stopped.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Moment, Remains};
use leasehold_core::{Error, Result};
use zookeeper_client::{Error as ZkError, SessionInfo};

use crate::connection::{Berth, Link, Phase, Session};
use crate::ensemble::Ensemble;
use crate::error::translate;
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
        if let Phase::Up(link) = self.enter(Phase::Ended) {
            link.broken.cancel();
            if remains == Some(Remains::Free) {
                self.close(link).await;
            }
        }
    }

    async fn keep(&self) {
        let dialer = &self.ensemble.dialer;
        let open =
            async |address| dialer.dial(address, None).await?.ok_or_else(|| Error::unavailable("no session"));
        let mut link = match dialer
            .endpoints
            .connect(dialer.settings.request_timeout, Endpoints::HEAD_START, open)
            .await
        {
            Ok((_, link)) => Arc::new(link),
            Err(error) => return drop(self.enter(Phase::Unborn(error))),
        };
        loop {
            self.enter(Phase::Up(link.clone()));
            tokio::select! {
                biased;
                () = self.watch_over(&link) => link.broken.cancel(),
                () = link.run() => {}
            }
            self.enter(Phase::Connecting);
            dialer.endpoints.leave(&link.address);
            tracing::debug!(target: "leasehold", endpoint = %link.address, "left a ZooKeeper connection");
            let lapse = link.lease.lock().heard + link.ttl();
            let ticket = Ticket { info: link.client.session().clone(), ttl: link.ttl(), lapse };
            drop(link);
            match self.resume(&ticket).await {
                Some(next) => link = Arc::new(next),
                None => return self.retire(&ticket).await,
            }
        }
    }

    fn enter(&self, phase: Phase) -> Phase {
        self.session.phase.send_replace(phase)
    }

    /// Beats while nothing else is committed. That keeps a lease ready for the next claim, and finds a silent link.
    async fn watch_over(&self, link: &Link) {
        let (runtime, period) = (&self.ensemble.runtime, link.ttl() * 2 / RENEWALS_PER_TTL);
        loop {
            let due = link.lease.lock().committed() + period - runtime.now();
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
    async fn resume(&self, ticket: &Ticket) -> Option<Link> {
        let Ensemble { dialer, runtime, .. } = &*self.ensemble;
        let limit = self.patience(ticket.ttl) * 2;
        loop {
            // One at a time, since each connection takes the session from the one before.
            match dialer.endpoints.connect(limit, Duration::MAX, |address| self.rejoin(address, ticket)).await
            {
                Ok((_, link)) => return link,
                Err(_) if runtime.now() >= ticket.lapse => return None,
                Err(error) => self.enter(Phase::Down(error)),
            };
            runtime.sleep(LONGEST_PAUSE.min(ticket.ttl / 30).mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
    }

    async fn rejoin(&self, address: Address, ticket: &Ticket) -> Result<Option<Link>> {
        let (Ensemble { dialer, runtime, .. }, patience) = (&*self.ensemble, self.patience(ticket.ttl));
        if runtime.now() >= ticket.lapse {
            return Ok(None);
        }
        let link = runtime.timeout(patience, dialer.dial(address, Some(&ticket.info))).await?;
        // A member with other bounds would expire the session before its confirmed leases end.
        let Some(link) = link.filter(|link| link.ttl() >= ticket.ttl) else { return Ok(None) };
        // The member may lag behind the one before it, and requests that were cut off may have left orphans.
        tokio::select! {
            biased;
            caught_up = beat(&self.ensemble, &self.session, &link, patience) => caught_up?,
            () = link.run() => return Err(translate(ZkError::ConnectionLoss)),
        };
        Ok(Some(link))
    }

    /// New claims get a new session. If this one has lapsed only here, closing it spares others the wait.
    async fn retire(&self, ticket: &Ticket) {
        let Ensemble { dialer, runtime, .. } = &*self.ensemble;
        self.enter(Phase::Ended);
        tracing::debug!(target: "leasehold", "a ZooKeeper session has ended");
        let dial = |address| dialer.dial(address, Some(&ticket.info));
        if runtime.now() >= ticket.lapse
            && let Ok((_, Some(link))) =
                dialer.endpoints.connect(self.patience(ticket.ttl), Duration::MAX, dial).await
        {
            self.close(Arc::new(link)).await;
        }
    }

    /// The pump closes the session once the link has been dropped.
    async fn close(&self, link: Arc<Link>) {
        let (Some(pump), patience) = (link.pump.lock().take(), self.patience(link.ttl())) else { return };
        drop(link);
        tokio::select! {
            () = pump => {}
            () = self.ensemble.runtime.sleep(patience) => {}
        }
    }
}
