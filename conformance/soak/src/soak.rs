//! Rounds of faults, each followed by a heal, until the time is up.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::try_join_all;
use leasehold_testbed::Deployment;

use crate::faults::{Fault, Schedule, Stage};
use crate::{Fleet, Result, Summary, Target};

/// One run. As text, it is the command that repeats it.
#[derive(Clone, Copy, Debug)]
pub struct Soak {
    /// The servers.
    pub target: Target,
    /// Decides the faults and the clients' choices, though not how the processes interleave.
    pub seed: u64,
    /// No round begins after this long.
    pub duration: Duration,
}

impl Soak {
    /// Starts the servers, runs the rounds, and checks the history. `program` is the path of `leasehold-soak`.
    pub async fn run(self, program: PathBuf) -> Result<Summary> {
        let servers = Deployment::start(self.target.topology()).await?;
        let version = servers.version().await?;
        let fleet = Fleet::new(program);
        // What the clients did until the testbed failed is still worth checking.
        let trouble = self.rounds(&servers, &fleet).await.err();
        Ok(Summary::new(self.to_string(), self.target.ttl(), version, fleet.history(), trouble))
    }

    async fn rounds(self, servers: &Deployment, fleet: &Fleet) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let stage = Stage::set(self.target, servers, fleet, rng.u64(..))?;
        let mut schedule = Schedule::new(Fault::all_for(self.target), self.target.ttl(), rng);
        let began = Instant::now();
        while stage.recover().await? && began.elapsed() < self.duration {
            try_join_all(schedule.next_round().into_iter().map(|strike| stage.strike(strike))).await?;
        }
        stage.wind_down().await
    }
}

impl fmt::Display for Soak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = humantime::format_duration(self.duration).to_string().replace(' ', "");
        write!(f, "scripts/soak {} --seed {} --duration {duration}", self.target, self.seed)
    }
}
