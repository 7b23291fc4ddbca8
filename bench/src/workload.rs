//! Runs tasks that lock and release in a loop, and fails if two ever hold one name.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::future::try_join_all;

use crate::Result;
use crate::contender::{Contender, Locker, Lockers};
use crate::samples::Samples;
use crate::server::Server;

const HOT_HOLD: Duration = Duration::from_millis(1);

/// Who locks what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// 1 task on 1 name
    Solo,
    /// 64 tasks on 1 client, each with its own name
    Spread,
    /// 8 clients on 1 name, each holding for 1 ms
    Hot,
    /// 64 tasks on 1 client and 1 name
    HotLocal,
}

impl Workload {
    /// What it is called in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Solo => "solo",
            Self::Spread => "spread",
            Self::Hot => "hot",
            Self::HotLocal => "hot-local",
        }
    }

    /// Connects a contender's clients.
    pub async fn connect(self, contender: Contender, server: &Server) -> Result<Team> {
        let (clients, tasks) = match self {
            Self::Solo => (1, 1),
            Self::Spread | Self::HotLocal => (1, 64),
            Self::Hot => (8, 1),
        };
        let name = |task| format!("{}-{:02}", self.name(), if self == Self::Spread { task } else { 0 });
        let names: Vec<_> = (0..tasks).map(name).collect();
        let mut lockers = Lockers::new();
        for _ in 0..clients {
            lockers.extend(contender.connect(server, &names).await?);
        }
        Ok(Team { workload: self, lockers })
    }

    async fn hold(self) -> Result<()> {
        match self {
            Self::Solo | Self::Spread => {}
            // tokio's timer would round this up to its next tick, and so hide a slow hand-over.
            Self::Hot => tokio::task::spawn_blocking(|| std::thread::sleep(HOT_HOLD)).await?,
            // Lets a second holder show itself.
            Self::HotLocal => tokio::task::yield_now().await,
        }
        Ok(())
    }
}

/// One contender's tasks for one workload. They keep their connections and names from round to round.
pub struct Team {
    workload: Workload,
    lockers: Lockers,
}

/// What one round measured.
#[derive(Clone, Debug)]
pub struct Round {
    /// Grants a second.
    pub rate: f64,
    /// The time from each call to its grant, in milliseconds.
    pub waits: Samples,
    /// Jain's index of the tasks' grants.
    pub fairness: f64,
    /// How many cycles were made, with those that ended after the round.
    pub cycles: usize,
}

impl Team {
    /// Runs one round. A task that is waiting at its end completes that cycle, which counts as a wait only.
    pub async fn run(&mut self, length: Duration) -> Result<Round> {
        let (workload, end, shared) = (self.workload, Instant::now() + length, Arc::<AtomicBool>::default());
        let tasks = self.lockers.drain(..).map(|mut locker| {
            let held = if workload == Workload::Spread { Arc::default() } else { shared.clone() };
            let task = tokio::spawn(async move {
                let tally = cycle_until(end, workload, &mut *locker, &held).await?;
                Result::Ok((locker, tally))
            });
            async { task.await? }
        });
        let (lockers, tallies): (Lockers, Vec<Tally>) = try_join_all(tasks).await?.into_iter().unzip();
        self.lockers = lockers;
        let grants = || tallies.iter().map(|tally| f64::from(tally.timely_grants));
        Ok(Round {
            rate: grants().sum::<f64>() / length.as_secs_f64(),
            waits: tallies.iter().flat_map(|tally| tally.waits.iter().copied()).collect(),
            fairness: grants().collect::<Samples>().fairness(),
            cycles: tallies.iter().map(|tally| tally.waits.len()).sum(),
        })
    }
}

#[derive(Default)]
struct Tally {
    timely_grants: u32,
    waits: Vec<f64>,
}

async fn cycle_until(
    end: Instant,
    workload: Workload,
    locker: &mut dyn Locker,
    held: &AtomicBool,
) -> Result<Tally> {
    let mut tally = Tally::default();
    while let Some(asked) = Some(Instant::now()).filter(|now| *now < end) {
        locker.lock().await?;
        if held.swap(true, SeqCst) {
            return Err("two tasks held one lock at once".into());
        }
        let granted = Instant::now();
        tally.timely_grants += u32::from(granted < end);
        tally.waits.push((granted - asked).as_secs_f64() * 1000.0);
        workload.hold().await?;
        held.store(false, SeqCst);
        locker.unlock().await?;
    }
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct NoLock;

    #[async_trait::async_trait]
    impl Locker for NoLock {
        async fn lock(&mut self) -> Result<()> {
            Ok(())
        }

        async fn unlock(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_lock_that_excludes_nobody_fails_the_run() {
        for workload in [Workload::Hot, Workload::HotLocal] {
            let mut team = Team { workload, lockers: vec![Box::new(NoLock), Box::new(NoLock)] };
            let error = team.run(Duration::from_secs(60)).await.unwrap_err();
            assert_eq!(error.to_string(), "two tasks held one lock at once");
        }
    }
}
