//! What can strike, and the seeded choice of it.

mod address;
mod password;
mod stage;
mod strike;

use std::time::Duration;

use fastrand::Rng;

pub(crate) use self::stage::Stage;
use crate::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    KillClient,
    KillHolder,
    FreezeClient,
    FreezeHolder,
    CutLink,
    SilenceLink,
    DelayReplies,
    DropReplies,
    /// Holds requests back while new connections work, so that they arrive after their retries.
    DelayRequests,
    /// Silences a link's open connections for good, and those that fall idle for a while.
    ForgetConnections,
    /// Changes the clients' password in the store and in their file, and closes their connections.
    RotatePassword,
    /// Gives the servers' host name another address, and closes the old one.
    MoveName,
    KillServer,
    FreezeServer,
    KillLeader,
    FreezeLeader,
    RestartAll,
    RestartEmpty,
    /// Breaks replication, and then kills the primary.
    LossyCrash,
    /// Breaks replication, and then has the sentinels promote a replica beside the live primary.
    LossySwitch,
    /// Promotes the standby, beside a primary that is dead, frozen or alive, and makes that the standby.
    Promote,
}

impl Fault {
    /// The faults to draw from. One that is listed twice is twice as likely.
    pub fn all_for(target: Target) -> Vec<Self> {
        use Fault::*;
        let servers: &[Fault] = match target {
            Target::Etcd | Target::Zookeeper => {
                &[KillServer, FreezeServer, KillLeader, FreezeLeader, RestartAll]
            }
            Target::Redis | Target::RedisUnsaved | Target::Postgres | Target::PostgresPooled => {
                &[KillServer, KillServer, FreezeServer, RestartAll]
            }
            Target::PostgresStandby => &[KillServer, FreezeServer, RestartAll, Promote, Promote, Promote],
            Target::RedisFailover | Target::RedisMinReplicas => &[
                KillServer,
                KillLeader,
                FreezeLeader,
                LossyCrash,
                LossyCrash,
                LossyCrash,
                LossySwitch,
                LossySwitch,
            ],
            Target::Redlock => {
                &[KillServer, FreezeServer, RestartAll, RestartEmpty, RestartEmpty, RestartEmpty]
            }
        };
        let clients = [KillClient, KillHolder, FreezeClient, FreezeHolder];
        let links =
            [CutLink, SilenceLink, DelayReplies, DropReplies, DelayRequests, ForgetConnections, MoveName];
        let logins = target.rotates_passwords().then_some(RotatePassword);
        [&clients, &links[..], logins.as_slice(), servers].concat()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KillClient => "kill client",
            Self::KillHolder => "kill holder",
            Self::FreezeClient => "freeze client",
            Self::FreezeHolder => "freeze holder",
            Self::CutLink => "cut link",
            Self::SilenceLink => "silence link",
            Self::DelayReplies => "delay replies",
            Self::DropReplies => "drop replies",
            Self::DelayRequests => "delay requests",
            Self::ForgetConnections => "forget connections",
            Self::RotatePassword => "rotate password",
            Self::MoveName => "move name",
            Self::KillServer => "kill server",
            Self::FreezeServer => "freeze server",
            Self::KillLeader => "kill leader",
            Self::FreezeLeader => "freeze leader",
            Self::RestartAll => "restart all servers",
            Self::RestartEmpty => "restart server empty",
            Self::LossyCrash => "lossy crash",
            Self::LossySwitch => "lossy switchover",
            Self::Promote => "promote standby",
        }
    }

    fn fails_over(self) -> bool {
        matches!(self, Self::LossyCrash | Self::LossySwitch | Self::Promote)
    }
}

/// One fault of a round.
#[derive(Debug)]
pub(crate) struct Strike {
    fault: Fault,
    /// From the start of the round.
    after: Duration,
    length: Duration,
    /// Picks the victim.
    rng: Rng,
}

/// An endless series of rounds, which depends on the seed alone.
#[derive(Debug)]
pub(crate) struct Schedule {
    faults: Vec<Fault>,
    /// Each round's first fault is dealt from here, so that every kind comes up before any comes again.
    deck: Vec<Fault>,
    ttl: Duration,
    rng: Rng,
}

impl Schedule {
    pub fn new(faults: Vec<Fault>, ttl: Duration, rng: Rng) -> Self {
        Self { faults, deck: Vec::new(), ttl, rng }
    }

    /// One to three faults, which may overlap.
    pub fn next_round(&mut self) -> Vec<Strike> {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.faults);
            self.rng.shuffle(&mut self.deck);
        }
        let mut faults: Vec<_> = self.deck.pop().into_iter().collect();
        // Alone, a holder's death shows how long recovery takes. A rotation must reach every server.
        if faults != [Fault::KillHolder] && faults != [Fault::RotatePassword] {
            // Two failovers at once would each undo the other's broken replication.
            let mixes = |fault: &&Fault| !fault.fails_over() && **fault != Fault::RotatePassword;
            let further: Vec<_> = self.faults.iter().filter(mixes).collect();
            faults
                .extend((0..self.rng.u8(..3)).filter_map(|_| self.rng.choice(&further).map(|fault| **fault)));
        }
        let strikes = faults.into_iter().map(|fault| Strike {
            fault,
            after: self.ttl.mul_f64(self.rng.f64() / 2.0),
            // On both sides of the TTL, and often close to it.
            length: self.ttl.mul_f64(self.rng.f64() + self.rng.f64()),
            rng: self.rng.fork(),
        });
        strikes.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seed: u64) -> Vec<Vec<Strike>> {
        let faults = Fault::all_for(Target::Etcd);
        let mut schedule = Schedule::new(faults.clone(), Target::Etcd.ttl(), Rng::with_seed(seed));
        faults.iter().map(|_| schedule.next_round()).collect()
    }

    #[test]
    fn the_seed_decides_the_faults() {
        assert_eq!(format!("{:?}", rounds(1)), format!("{:?}", rounds(1)));
        assert_ne!(format!("{:?}", rounds(1)), format!("{:?}", rounds(2)));
    }

    #[test]
    fn every_kind_leads_a_round_before_any_does_twice() {
        let first: Vec<_> = rounds(3).iter().map(|round| round[0].fault).collect();
        assert!(Fault::all_for(Target::Etcd).iter().all(|fault| first.contains(fault)));
    }
}
