//! The task that carries a session from link to link, until it expires or is stopped.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{Moment, Remains};
use zookeeper_client::{Error as ZkError, SessionInfo};

use super::link::Link;
use super::session::{Phase, Session};
use crate::backend::{RENEWALS_PER_TTL, Store};
use crate::error::translate;
use crate::{batch, renew};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Keeper {
    store: Arc<Store>,
    session: Arc<Session>,
}

/// What it takes to go on with a session.
struct Ticket {
    info: SessionInfo,
    ttl: Duration,
    /// Every lease that was confirmed has ended by then.
    lapse: Moment,
}

impl Ticket {
    fn of(link: &Link) -> Self {
        Self { info: link.session().clone(), ttl: link.ttl(), lapse: link.heard() + link.ttl() }
    }
}

impl Keeper {
    pub async fn run(store: Arc<Store>, session: Arc<Session>) {
        let mut stop = session.stop.subscribe();
        let keeper = Self { store, session };
        let remains = tokio::select! {
            biased;
            remains = stop.wait_for(Option::is_some) => remains.ok().and_then(|remains| *remains),
            () = keeper.keep() => return,
        };
        if let Phase::Up(link) = keeper.session.phase.send_replace(Phase::Ended) {
            link.sever();
            if remains == Some(Remains::Free) {
                keeper.close(link).await;
            }
        }
    }

    async fn keep(&self) {
        let mut link = match self.store.dialer.open().await {
            Ok(link) => Arc::new(link),
            Err(error) => return self.enter(Phase::Unborn(error)),
        };
        loop {
            self.enter(Phase::Up(link.clone()));
            tokio::select! {
                biased;
                () = batch::send_all(&self.store, &link) => {}
                () = self.watch_over(&link) => {}
                () = link.run() => {}
            }
            link.sever();
            link.outbox.close();
            self.enter(Phase::Connecting);
            tracing::debug!(target: "leasehold", endpoint = %link.endpoint, "left a ZooKeeper connection");
            let ticket = Ticket::of(&link);
            drop(link);
            match self.resume(&ticket).await {
                Some(next) => link = next,
                None => return self.retire(&ticket).await,
            }
        }
    }

    fn enter(&self, phase: Phase) {
        self.session.phase.send_replace(phase);
    }

    /// Beats and sweeps while no renewal does. That keeps a lease ready for the next claim, and finds a silent link.
    async fn watch_over(&self, link: &Link) {
        let period = link.ttl() * 2 / RENEWALS_PER_TTL;
        loop {
            let due = self.session.swept().map_or(period, |swept| swept + period - self.store.runtime.now());
            let before = self.session.swept();
            self.store.runtime.sleep(due).await;
            if self.session.swept() == before {
                let beat = renew::beat(&self.store, &self.session, link);
                if !link.is_usable() || link.within(self.patience(link.ttl()), beat).await.is_err() {
                    return;
                }
            }
        }
    }

    /// How long a step may take. It must leave time for another endpoint, if there is one.
    fn patience(&self, ttl: Duration) -> Duration {
        let share = if self.store.dialer.endpoints().len() > 1 { ttl / 5 } else { ttl / 2 };
        self.store.request_timeout.min(share)
    }

    /// Tries the endpoints until one takes the session. Gives up once it has expired, there or here.
    async fn resume(&self, ticket: &Ticket) -> Option<Arc<Link>> {
        let Store { dialer, runtime, .. } = &*self.store;
        let patience = self.patience(ticket.ttl);
        loop {
            let mut failure = translate(ZkError::NoHosts);
            for endpoint in dialer.round() {
                if runtime.now() >= ticket.lapse {
                    return None;
                }
                failure = match dialer.dial(endpoint, Some(&ticket.info), patience).await {
                    // A member with other bounds would expire the session before its confirmed leases end.
                    Ok(link) if link.ttl() < ticket.ttl => return None,
                    Ok(link) => match self.catch_up(&link, patience).await {
                        Ok(()) => return Some(Arc::new(link)),
                        Err(error) => error,
                    },
                    Err(ZkError::SessionExpired) => return None,
                    Err(ZkError::NoHosts) => translate(ZkError::ConnectionLoss),
                    Err(error) => translate(error),
                };
            }
            self.enter(Phase::Down(failure));
            runtime.sleep(LONGEST_PAUSE.min(ticket.ttl / 30).mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
    }

    /// The member may lag behind the one before it, and requests that were cut off may have left orphans.
    async fn catch_up(&self, link: &Link, patience: Duration) -> Result<()> {
        let requests = link.within(patience, renew::beat(&self.store, &self.session, link));
        tokio::select! {
            biased;
            result = requests => result.map(drop),
            () = link.run() => Err(translate(ZkError::ConnectionLoss)),
        }
    }

    /// New claims get a new session. If this one has lapsed only here, closing it spares others the wait.
    async fn retire(&self, ticket: &Ticket) {
        self.enter(Phase::Ended);
        tracing::debug!(target: "leasehold", "a ZooKeeper session has ended");
        if self.store.runtime.now() < ticket.lapse {
            return;
        }
        for endpoint in self.store.dialer.endpoints() {
            match self.store.dialer.dial(endpoint, Some(&ticket.info), self.patience(ticket.ttl)).await {
                Ok(link) => return self.close(Arc::new(link)).await,
                Err(ZkError::SessionExpired) => return,
                Err(_) => {}
            }
        }
    }

    async fn close(&self, link: Arc<Link>) {
        let (pump, patience) = (link.take_pump(), self.patience(link.ttl()));
        link.outbox.close();
        drop(link);
        if let Some(pump) = pump {
            tokio::select! {
                () = pump => {}
                () = self.store.runtime.sleep(patience) => {}
            }
        }
    }
}
