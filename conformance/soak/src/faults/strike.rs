//! Brings each fault about, and ends it.

use std::fmt::Display;
use std::time::Duration;

use leasehold_testbed::{Link, Member};
use tokio::time::{sleep, timeout};

use super::stage::{QUEUED_NAME, Seat};
use super::{Fault, Stage, Strike};
use crate::history::Event;
use crate::{Result, Target};

/// The round's other faults may leave no leader to find, or no quorum to choose one.
const LEADER_SEARCH: Duration = Duration::from_secs(2);
const FAILOVER_LIMIT: Duration = Duration::from_secs(15);
/// Longer than it takes a client from reading its password to connecting.
const LOGIN: Duration = Duration::from_millis(400);

impl Stage<'_> {
    /// Returns when the fault is over. Servers that it killed have been started, and may not be ready yet.
    pub async fn strike(&self, mut strike: Strike) -> Result<()> {
        sleep(strike.after).await;
        let seat = &self.seats[strike.rng.usize(..self.seats.len())];
        let member = self.servers.member(strike.rng.usize(..self.servers.members().len()));
        match strike.fault {
            Fault::KillClient => self.kill_client(&strike, seat).await?,
            Fault::KillHolder => self.kill_client(&strike, self.holder().unwrap_or(seat)).await?,
            Fault::FreezeClient => self.freeze_client(&strike, seat).await,
            Fault::FreezeHolder => self.freeze_client(&strike, self.holder().unwrap_or(seat)).await,
            Fault::CutLink => self.break_link(strike, seat, Link::cut).await,
            Fault::SilenceLink => self.break_link(strike, seat, Link::silence).await,
            Fault::DropReplies => self.break_link(strike, seat, Link::drop_replies).await,
            Fault::DelayReplies => {
                let delay = strike.length.mul_f64(strike.rng.f64());
                self.break_link(strike, seat, |link| link.delay_replies(delay)).await;
            }
            Fault::DelayRequests => {
                let overtake = |link: &Link| {
                    link.hold_requests();
                    link.spare_new_connections();
                };
                self.break_link(strike, seat, overtake).await;
            }
            Fault::ForgetConnections => {
                let limit = self.target.ttl().mul_f64(0.1 + strike.rng.f64() / 2.0);
                let forget = |link: &Link| {
                    link.forget_connections();
                    link.forget_idle(limit);
                };
                self.break_link(strike, seat, forget).await;
            }
            Fault::RotatePassword => {
                self.announce(&strike, "every client");
                // A login between the two changes would rightly be denied, so none gets through then.
                self.links().for_each(Link::cut);
                self.password.rotate(self.servers).await?;
                sleep(LOGIN).await;
                self.links().for_each(Link::heal);
            }
            Fault::MoveName => {
                let address = self.address.advance(self.links())?;
                self.announce(&strike, format_args!("every client, to {address}"));
            }
            Fault::KillServer => self.kill_server(&strike, member).await?,
            Fault::FreezeServer => self.freeze_server(&strike, member).await,
            Fault::RestartAll => {
                self.announce(&strike, "every member");
                self.servers.members().iter().for_each(|member| self.kill(member));
                self.servers.members().iter().try_for_each(Member::spawn)?;
            }
            Fault::RestartEmpty => {
                self.announce(&strike, format_args!("member {}", member.index()));
                member.kill();
                std::fs::remove_dir_all(member.folder().join("appendonlydir")).or_else(absent)?;
                member.spawn()?;
            }
            Fault::KillLeader
            | Fault::FreezeLeader
            | Fault::LossyCrash
            | Fault::LossySwitch
            | Fault::Promote => {
                let Ok(leader) = timeout(LEADER_SEARCH, self.servers.leader()).await else { return Ok(()) };
                let leader = self.servers.member(leader?);
                match strike.fault {
                    Fault::KillLeader => self.kill_server(&strike, leader).await?,
                    Fault::FreezeLeader => self.freeze_server(&strike, leader).await,
                    Fault::Promote => self.promote(strike, leader).await?,
                    _ => self.lose_writes(strike, leader).await?,
                }
            }
        }
        Ok(())
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.seats.iter().map(|seat| &seat.link)
    }

    fn announce(&self, strike: &Strike, victim: impl Display) {
        self.fleet.record(Event::Struck { fault: strike.fault.name().into(), victim: victim.to_string() });
    }

    /// The seat of the client that was last granted the name that all queue for.
    fn holder(&self) -> Option<&Seat> {
        let client = self.fleet.read(|entries| {
            let grant = entries.iter().rfind(|entry| {
                matches!(&entry.event, Event::Granted { locks, .. } if locks.iter().any(|lock| lock.name == QUEUED_NAME))
            });
            grant.map(|entry| entry.client)
        })?;
        self.seats.iter().find(|seat| seat.client() == client)
    }

    async fn kill_client(&self, strike: &Strike, seat: &Seat) -> Result<()> {
        let client = seat.client();
        self.announce(strike, format_args!("client {client}"));
        // The seat changes hands first, so that no other strike can fill it a second time.
        self.fill(seat)?;
        self.fleet.kill(client).await;
        Ok(())
    }

    async fn freeze_client(&self, strike: &Strike, seat: &Seat) {
        let client = seat.client();
        self.announce(strike, format_args!("client {client} for {:.2?}", strike.length));
        self.fleet.freeze(client);
        sleep(strike.length).await;
        self.fleet.thaw(client);
    }

    async fn break_link(&self, mut strike: Strike, seat: &Seat, harm: impl FnOnce(&Link)) {
        let member = strike.rng.usize(..self.servers.members().len());
        let (link, end) = match strike.rng.u8(..3) {
            0 => (seat.link.member(member), format!("member {member}")),
            _ => (seat.link.clone(), "every member".into()),
        };
        self.announce(&strike, format_args!("client {} to {end} for {:.2?}", seat.client(), strike.length));
        harm(&link);
        sleep(strike.length).await;
        link.heal();
    }

    async fn kill_server(&self, strike: &Strike, member: &Member) -> Result<()> {
        self.announce(strike, format_args!("member {} for {:.2?}", member.index(), strike.length));
        self.kill(member);
        sleep(strike.length).await;
        member.spawn()
    }

    fn kill(&self, member: &Member) {
        member.kill();
        if self.target == Target::RedisUnsaved {
            self.fleet.record(Event::Emptied { ttl: self.target.ttl() });
        }
    }

    async fn freeze_server(&self, strike: &Strike, member: &Member) {
        self.announce(strike, format_args!("member {} for {:.2?}", member.index(), strike.length));
        member.freeze();
        sleep(strike.length).await;
        member.thaw();
    }

    async fn promote(&self, mut strike: Strike, primary: &Member) -> Result<()> {
        let fates: [(_, fn(&Member)); 3] =
            [("dead", Member::kill), ("frozen", Member::freeze), ("live", |_| {})];
        let (state, harm) = fates[strike.rng.usize(..fates.len())];
        self.announce(&strike, format_args!("beside {state} member {}", primary.index()));
        harm(primary);
        self.servers.promote(1 - primary.index()).await?;
        sleep(strike.length / 4).await;
        self.servers.demote(primary.index()).await
    }

    /// Lets the primary take writes that no replica gets, and then replaces it.
    async fn lose_writes(&self, mut strike: Strike, primary: &Member) -> Result<()> {
        let replicas = (0..self.servers.topology().data_members()).filter(|index| *index != primary.index());
        for replica in replicas.clone() {
            // It fails on a replica that another fault has struck, which gets no writes either.
            let _ = timeout(LEADER_SEARCH, self.servers.isolate(replica)).await;
        }
        let gap = self.target.ttl().mul_f64(0.1 + strike.rng.f64() / 2.0);
        self.announce(&strike, format_args!("member {}, after {gap:.2?} without replicas", primary.index()));
        sleep(gap).await;
        // The other faults can keep a failover from happening. The round then ends without one.
        if strike.fault == Fault::LossyCrash {
            primary.kill();
            let _ = timeout(FAILOVER_LIMIT, self.servers.leader()).await;
        } else {
            let _ = timeout(FAILOVER_LIMIT, self.servers.fail_over()).await;
        }
        for replica in replicas {
            let _ = timeout(LEADER_SEARCH, self.servers.rejoin(replica)).await;
        }
        sleep(strike.length / 2).await;
        primary.spawn()
    }
}

/// A server that was emptied a moment ago has made no data folder yet.
fn absent(error: std::io::Error) -> std::io::Result<()> {
    if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
