//! `leasehold keep` and `leasehold schedule`: the library's singleton, partitions and schedule, for a command.

use std::cell::OnceCell;
use std::io;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use leasehold::{Guard, Locks, Term};
use rustix::process::Signal;
use tokio::sync::{Notify, broadcast};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::arguments::JobOptions;
use crate::failure::{Failure, Result, status};
use crate::job::{Command, Ending, Guardian, Job, Timing, nesting};
use crate::output;
use crate::signals::{Caught, Signals, USER};
use crate::stores::Stores;

/// The time that closing gives the commands. Their own `--kill-after` ends them long before.
const CLOSING_GRACE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How many signals a job may be behind with.
const SIGNAL_BACKLOG: usize = 16;

pub async fn keep(stores: &Stores, partitions: Option<u32>, options: &JobOptions) -> Result<u8> {
    let service = &Service::new(stores, options)?;
    let label = options.label_or_default("keep");
    match partitions {
        None => {
            let singleton = service.locks.singleton(&options.name).label(label).stops_by_itself();
            service.run_until_signal(singleton.run(|term| service.work(term, None))).await
        }
        Some(count) => {
            let partitions = service.locks.partitions(&options.name, count).label(label).stops_by_itself();
            let work =
                |index: u32, term| service.work(term, Some(("LEASEHOLD_PARTITION", index.to_string())));
            service.run_until_signal(partitions.run(work)).await
        }
    }
}

pub async fn schedule(stores: &Stores, cron: &str, zone: &str, options: &JobOptions) -> Result<u8> {
    let service = &Service::new(stores, options)?;
    let schedule = service.locks.schedule(&options.name, cron)?.zone(zone)?;
    let schedule = schedule.label(options.label_or_default("schedule")).stops_by_itself();
    let rehearse_and_run = async {
        // What would keep the command from starting should show now, and not at the first tick.
        if let Ok(Some(guard)) = service.locks.try_lock(&options.name).await {
            let _ = service.prepare(&guard).await;
            let _ = guard.release().await;
        }
        schedule.run(|tick, term| service.work(term, Some(("LEASEHOLD_TICK", tick.to_string())))).await
    };
    service.run_until_signal(rehearse_and_run).await
}

/// What the jobs of one `keep` or `schedule` share.
struct Service<'a> {
    stores: &'a Stores,
    options: &'a JobOptions,
    locks: Locks,
    /// Brings each signal to every job.
    signals: broadcast::Sender<Caught>,
    /// A failure that every further attempt would have too, and the news of it.
    fatal: OnceCell<Failure>,
    has_failed: Notify,
}

impl<'a> Service<'a> {
    fn new(stores: &'a Stores, options: &'a JobOptions) -> Result<Self> {
        log_to_standard_error();
        Ok(Self {
            stores,
            options,
            locks: stores.client()?,
            signals: broadcast::Sender::new(SIGNAL_BACKLOG),
            fatal: OnceCell::new(),
            has_failed: Notify::new(),
        })
    }

    /// Drives one of the library's loops. On a signal or a fatal failure it closes the client, which asks every
    /// job to stop, and ends the loop once they have.
    async fn run_until_signal(&self, run: impl Future<Output = leasehold::Result<()>>) -> Result<u8> {
        let mut signals = Signals::catch()?;
        if nesting::enclosing_claims(&self.locks, &self.options.name).await.is_ok_and(|held| !held.is_empty())
        {
            return Err(Failure::new(status::USAGE, nesting::refusal(&self.options.name)));
        }
        let mut run = pin!(run);
        let ended = loop {
            tokio::select! {
                // A signal that made a command exit must be seen before that exit.
                biased;
                caught = signals.next() => {
                    // There may be no job to hear it.
                    let _ = self.signals.send(caught);
                    if signals.last_ending().is_some() {
                        break None;
                    }
                }
                () = self.has_failed.notified() => break None,
                ended = &mut run => break Some(ended),
            }
        };
        // A lock whose release goes unanswered expires.
        let close = self.locks.close_within(CLOSING_GRACE);
        let (ended, _) = match ended {
            Some(ended) => (ended, close.await),
            None => tokio::join!(run, close),
        };
        if let Some(failure) = self.fatal.get() {
            return Err(failure.clone());
        }
        ended?;
        match signals.last_ending() {
            None | Some(Signal::TERM) => Ok(0),
            Some(signal) => Ok(signals.die_or_return(status::of_signal(signal.as_raw()))),
        }
    }

    /// Makes sure that a command can run under this lock, and ends the service if none ever could.
    async fn prepare(&self, guard: &Guard) -> Result<Timing> {
        let prepare = async {
            self.stores.refuse_memory(&self.locks, guard.name()).await?;
            Timing::settle(guard, self.options.kill_after, None).await
        };
        prepare.await.inspect_err(|failure| {
            if matches!(failure.status, status::USAGE | status::CONFIG) {
                self.fatal.get_or_init(|| failure.clone());
                self.has_failed.notify_one();
            }
        })
    }

    /// Runs the command for one term. The library logs a failure, and tries again.
    async fn work(&self, term: Term, variable: Option<(&str, String)>) -> std::result::Result<(), String> {
        let ending = self.supervise(&term, variable).await.map_err(|failure| failure.message)?;
        if ending.survivors {
            output::say("some of the command's processes could not be killed, so the lock is kept for a TTL");
            tokio::time::sleep(term.guard().ttl()).await;
        }
        match ending.outcome {
            Err(failure) => Err(failure.message),
            // Work that has seen this resolve counts neither as a success nor as a failure.
            Ok(_) if ending.interrupted => {
                term.stopping().await;
                Ok(())
            }
            Ok(0) => Ok(()),
            Ok(exit_status) => Err(format!("the command exited with status {exit_status}")),
        }
    }

    async fn supervise(&self, term: &Term, variable: Option<(&str, String)>) -> Result<Ending> {
        let mut signals = self.signals.subscribe();
        let timing = self.prepare(term.guard()).await?;
        if term.is_stopping() {
            return Ok(Ending { outcome: Ok(0), interrupted: true, survivors: false });
        }
        // Several commands cannot share one input, and each start would find less of it.
        let guardian = Guardian::start(Stdio::null())?;
        let variables = Vec::from_iter(variable.map(|(name, value)| (name.into(), value)));
        let command = Command { words: &self.options.command, variables, leads_group: true };
        let mut job = Job::start(guardian, command, term.guard(), &timing).await;
        loop {
            tokio::select! {
                biased;
                Ok(caught) = signals.recv() => {
                    if USER.contains(&caught.signal) { job.forward(caught).await } else { job.stop().await }
                }
                () = term.stopping(), if !job.is_interrupted() => job.stop().await,
                () = job.ended() => return Ok(job.finish()),
            }
        }
    }
}

/// A service runs unattended, so the library's log events are its only account of outages and failed commands.
fn log_to_standard_error() {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let own_events = Targets::new().with_target("leasehold", Level::INFO);
    // A program that embeds the command may have installed a subscriber of its own.
    let _ = tracing_subscriber::registry().with(lines).with(own_events).try_init();
}
