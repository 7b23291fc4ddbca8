//! The servers, links and clients of a soak.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use leasehold_testbed::{Deployment, Link, unique_namespace};

use super::address::Address;
use super::password::Password;
use crate::check::laggards;
use crate::client::{Job, Plan, busy_names};
use crate::history::{ClientId, Event};
use crate::{Fleet, Result, Target};

const SEATS: usize = 4;
const PREFIX: &str = "stock/";
/// Each client's first jobs. They never hold a lock for long, so they show progress.
const BRISK_JOBS: usize = 2;
const REST: Duration = Duration::from_millis(80);

/// The name that every client queues for, so that a waiter is there when its holder dies.
pub(super) const QUEUED_NAME: &str = "report";

/// A link and the client on it. A killed client's successor takes its seat.
#[derive(Debug)]
pub(super) struct Seat {
    pub link: Link,
    client: AtomicU32,
}

impl Seat {
    pub fn client(&self) -> ClientId {
        self.client.load(Relaxed)
    }
}

#[derive(Debug)]
pub(crate) struct Stage<'a> {
    pub(super) target: Target,
    pub(super) servers: &'a Deployment,
    pub(super) fleet: &'a Fleet,
    pub(super) seats: Vec<Seat>,
    pub(super) address: Address,
    pub(super) password: Password,
    namespace: String,
    next_seed: AtomicU64,
}

impl<'a> Stage<'a> {
    pub fn set(target: Target, servers: &'a Deployment, fleet: &'a Fleet, seed: u64) -> Result<Self> {
        let seats = (0..SEATS).map(|_| Ok(Seat { link: servers.link()?, client: AtomicU32::new(0) }));
        let (seats, namespace) = (seats.collect::<Result<_>>()?, unique_namespace());
        let (address, password) = (Address::new()?, Password::new()?);
        let stage =
            Self { target, servers, fleet, seats, address, password, namespace, next_seed: seed.into() };
        stage.address.advance(stage.seats.iter().map(|seat| &seat.link))?;
        stage.seats.iter().try_for_each(|seat| stage.fill(seat))?;
        Ok(stage)
    }

    pub(super) fn fill(&self, seat: &Seat) -> Result<()> {
        let ttl = self.target.ttl();
        let mut jobs = vec![Job::Mix { prefix: PREFIX.into() }; BRISK_JOBS];
        jobs.push(Job::Queue { name: QUEUED_NAME.into(), longest: ttl });
        // Long holds with no queue behind them: the ones that a lost write gives a second holder.
        let names = (0..SEATS + 2).map(|index| format!("batch/{index}")).collect();
        jobs.extend(vec![Job::Grab { names, longest: ttl * 2 }; 2]);
        jobs.push(Job::Serve { prefix: "service/".into() });
        let table = self.password.in_table(&Address::in_table(&seat.link.store_table(&self.namespace, ttl)));
        let config = format!("[stores.default]\n{table}");
        let plan = Plan { config, jobs, rest: REST, seed: self.next_seed.fetch_add(1, Relaxed) };
        seat.client.store(self.fleet.start_with(&plan, &self.address.variables())?, Relaxed);
        Ok(())
    }

    /// Waits for the servers and then for the clients, once a round's faults are over. Returns whether the
    /// clients made progress.
    pub async fn recover(&self) -> Result<bool> {
        if self.target.has_sentinels() {
            // Sentinels make a server save its settings, so one may have restarted with replication still broken.
            for member in 0..self.servers.topology().data_members() {
                self.servers.member(member).wait_ready().await?;
                self.servers.rejoin(member).await?;
            }
        }
        self.servers.wait_ready().await?;
        let jobs =
            self.seats.iter().flat_map(|seat| (0..BRISK_JOBS).map(|job| (seat.client(), job))).collect();
        let names = busy_names(PREFIX).into_iter().chain([QUEUED_NAME.into()]).collect();
        let heal = self.fleet.record(Event::Healed { jobs, names });
        let progress =
            self.fleet.until("progress", |entries| laggards(&entries[heal], &entries[heal..]).is_empty());
        Ok(progress.await.is_ok())
    }

    pub async fn wind_down(&self) -> Result<()> {
        self.fleet.wind_down(&[self.servers], &self.namespace).await
    }
}
