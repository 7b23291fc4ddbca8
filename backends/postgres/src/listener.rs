//! Has the standing session `LISTEN` for grants, while a claim waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{ClaimId, Endpoint, Runtime};
use tokio::sync::watch;
use uuid::Uuid;

use crate::connection::{Dialer, Pool, Standing};
use crate::crowd::{self, Crowd};
use crate::inbox::Inbox;

/// How often the session must show that it works, and that it is needed.
const PULSE: Duration = Duration::from_secs(2);
/// The pause after an attempt to listen that failed.
const RETRY: Duration = Duration::from_millis(250);

/// Whether notifications arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hearing {
    /// Not now, but they should soon.
    Pending,
    /// They do, or will before a claim comes to the front.
    Listening,
    Deaf,
}

/// Where a client listens.
#[derive(PartialEq, Eq)]
pub(crate) enum Route {
    Nowhere,
    /// On its standing session, unless that leads to a pooler. There `LISTEN` would deliver nothing, and stay behind
    /// on a connection that others share.
    IfDirect,
    /// On its standing session in any case, because `listen_endpoints` names that.
    Standing,
    /// On a session of its own.
    Apart(Vec<Endpoint>),
}

impl Route {
    pub(crate) fn new(listen_endpoints: Option<Vec<Endpoint>>, endpoints: &[Endpoint]) -> Self {
        match listen_endpoints {
            None => Self::IfDirect,
            Some(listed) if listed.is_empty() => Self::Nowhere,
            Some(listed) if listed == endpoints => Self::Standing,
            Some(listed) => Self::Apart(listed),
        }
    }
}

pub(crate) struct Listener {
    /// Names this client, too.
    pub(crate) channel: String,
    route: Route,
    dialer: Arc<Dialer>,
    pool: Arc<Pool>,
    inbox: Arc<Inbox>,
    /// The claims that wait. Only a new one counts as a change.
    waiting: watch::Sender<HashSet<ClaimId>>,
    hearing: watch::Sender<Hearing>,
    runtime: Runtime,
}

/// Keeps a [`Listener`] listening.
pub(crate) struct Listening<'a> {
    listener: &'a Listener,
    id: ClaimId,
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.listener.waiting.send_if_modified(|waiting| {
            waiting.remove(&self.id);
            if waiting.is_empty() {
                waiting.shrink_to_fit();
            }
            false
        });
    }
}

impl Listener {
    pub(crate) fn new(
        route: Route,
        dialer: Arc<Dialer>,
        pool: Arc<Pool>,
        inbox: Arc<Inbox>,
        runtime: Runtime,
    ) -> Self {
        Self {
            channel: format!("leasehold_{}", Uuid::new_v4().simple()),
            hearing: watch::Sender::new(if route == Route::Nowhere {
                Hearing::Deaf
            } else {
                Hearing::Pending
            }),
            waiting: watch::Sender::default(),
            route,
            dialer,
            pool,
            inbox,
            runtime,
        }
    }

    pub(crate) fn hearing(&self) -> Hearing {
        *self.hearing.borrow()
    }

    /// Returns once it is known whether it listens.
    pub(crate) async fn is_listening(&self) -> bool {
        let mut hearing = self.hearing.subscribe();
        hearing.wait_for(|now| *now != Hearing::Pending).await.is_ok_and(|now| *now == Hearing::Listening)
    }

    pub(crate) fn listen_for(&self, id: ClaimId) -> Listening<'_> {
        self.waiting.send_if_modified(|waiting| waiting.insert(id));
        Listening { listener: self, id }
    }

    pub(crate) async fn run(&self) {
        let mut waiting = self.waiting.subscribe();
        while self.route != Route::Nowhere && waiting.wait_for(|claims| !claims.is_empty()).await.is_ok() {
            let served = self.serve().await;
            self.hearing.send_replace(Hearing::Pending);
            if let Err(cause) = served {
                tracing::debug!(%cause, "cannot listen for grants; waiters poll meanwhile");
                self.runtime.sleep(RETRY).await;
            }
        }
    }

    /// Returns when no claim waits, or a session has closed. Another server may then be the primary.
    async fn serve(&self) -> Result<()> {
        let main = self.pool.standing(self.dialer.limit).await?;
        if self.route == Route::IfDirect && !main.session.is_direct() {
            self.announce(Hearing::Deaf);
            main.session.closed().await;
            return Ok(());
        }
        let pool = match &self.route {
            Route::Apart(endpoints) => Pool::new(self.dialer.clone(), endpoints),
            _ => self.pool.clone(),
        };
        let standing = pool.standing(self.dialer.limit).await?;
        tokio::select! {
            biased;
            () = main.session.closed() => Ok(()),
            () = standing.session.closed() => Ok(()),
            ended = self.listen_while_needed(&pool, &standing) => ended,
        }
    }

    /// The waiters look at their queues, as a grant may have come before the change.
    fn announce(&self, hearing: Hearing) {
        self.hearing.send_replace(hearing);
        self.inbox.claims.missed();
    }

    async fn listen_while_needed(&self, pool: &Arc<Pool>, standing: &Arc<Standing>) -> Result<()> {
        let listen = format!("LISTEN {}; LISTEN {}", self.channel, crowd::CHANNEL);
        let mut crowd =
            Crowd::new(&self.pool, &self.inbox, self.waiting.subscribe(), &self.runtime, self.dialer.limit);
        while !self.waiting.borrow().is_empty() {
            pool.configure(standing, &listen, self.dialer.limit).await?;
            self.announce(Hearing::Listening);
            let place = tokio::select! {
                biased;
                () = self.until_idle(pool, standing) => None,
                place = crowd.until_in_the_way() => place,
            };
            pool.configure(standing, "UNLISTEN *", self.dialer.limit).await?;
            if let Some(place) = place {
                crowd.until_near_the_front(place).await;
            }
        }
        Ok(())
    }

    /// Returns once no claim has waited for a whole pulse. A client that waits again and again goes on listening.
    async fn until_idle(&self, pool: &Arc<Pool>, standing: &Arc<Standing>) {
        let mut waiting = self.waiting.subscribe();
        loop {
            self.runtime.sleep(PULSE).await;
            let claims = waiting.borrow_and_update();
            if !claims.is_empty() {
                pool.probe_if_idle(standing, self.dialer.limit);
            } else if !claims.has_changed() {
                return;
            }
        }
    }
}
