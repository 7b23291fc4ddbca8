//! A command that runs under a lock.
//!
//! Two processes see to it. The *supervisor* is this one: it holds the lock, and follows its deadline in a [`Job`].
//! The [`guardian`] is the command's parent, and stops it when it is told to or hears nothing more. Either kills
//! the command if the other dies. A supervisor may have many jobs, each with a guardian of its own.

mod clock;
pub mod guardian;
mod handle;
mod launch;
pub mod nesting;
mod processes;
mod protocol;
mod timing;

use std::ffi::OsString;
use std::time::Duration;

use leasehold::{Guard, Loss};

pub use self::handle::Guardian;
use self::protocol::{Launch, Order, Remains, Report};
pub use self::timing::Timing;
use crate::failure::{Failure, Result, status};
use crate::output;
use crate::signals::{self, Caught, USER};

/// What to run.
pub struct Command<'a> {
    /// The program and its arguments.
    pub words: &'a [OsString],
    /// For its environment, beside the lock's name and token.
    pub variables: Vec<(String, String)>,
    /// Whether it leads a process group, or stays in the supervisor's.
    pub leads_group: bool,
}

/// How a command ended.
pub struct Ending {
    /// Its exit status, if the lock was held throughout.
    pub outcome: Result<u8>,
    /// Whether it was asked to end, so that even a status of 0 does not show that its work is done.
    pub interrupted: bool,
    /// Whether some of its processes may still be running.
    pub survivors: bool,
}

/// A running command. Poll [`ended`](Self::ended) until it returns, or the command is killed at the deadline.
pub struct Job<'a> {
    guard: &'a Guard,
    timing: &'a Timing,
    guardian: Guardian,
    leads_group: bool,
    /// When the guardian kills the command.
    kill_time: Duration,
    /// Why the command is being stopped for the lock's sake, if it is.
    loss: Option<String>,
    interrupted: bool,
    report: Option<Report>,
}

impl<'a> Job<'a> {
    pub async fn start(
        mut guardian: Guardian,
        command: Command<'_>,
        guard: &'a Guard,
        timing: &'a Timing,
    ) -> Self {
        let Command { words, mut variables, leads_group } = command;
        variables.push(("LEASEHOLD_NAME".into(), guard.name().into()));
        variables.push(("LEASEHOLD_FENCING_TOKEN".into(), guard.token().to_string()));
        variables.push(nesting::variable(guard));
        let kill_time = timing.kill_time(guard);
        let launch = Launch {
            program: words.first().cloned().unwrap_or_default(),
            arguments: words.iter().skip(1).cloned().collect(),
            variables,
            leads_group,
            ignores_pipe: signals::caller_ignores_pipe(),
            kill_time,
            kill_after: timing.kill_after,
        };
        guardian.send(&launch).await;
        Self { guard, timing, guardian, leads_group, kill_time, loss: None, interrupted: false, report: None }
    }

    /// Gives the command a signal that this process got.
    pub async fn forward(&mut self, caught: Caught) {
        let number = caught.signal.as_raw();
        // These would kill each child of the command that does not expect them.
        if USER.contains(&caught.signal) {
            return self.guardian.send(&Order::SignalFirst(number)).await;
        }
        self.interrupted = true;
        let group_has_it = caught.from_keyboard && !self.leads_group;
        let order = if group_has_it { Order::SignalOutsiders(number) } else { Order::SignalAll(number) };
        self.guardian.send(&order).await;
    }

    /// Sends the command TERM, and KILL after `--kill-after`.
    pub async fn stop(&mut self) {
        self.interrupted = true;
        self.guardian.send(&Order::Stop(self.timing.kill_after)).await;
    }

    /// Whether the command has been asked to end.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Follows the lock's deadline until the command is over. It may be cancelled, and called again.
    pub async fn ended(&mut self) {
        loop {
            let next_look = self.keep_deadline().await;
            handle::reap_children();
            tokio::select! {
                biased;
                report = self.guardian.report() => {
                    self.report = report;
                    return;
                }
                _ = self.guard.lost(), if self.loss.is_none() => {}
                () = tokio::time::sleep(next_look) => {}
            }
        }
    }

    /// Passes a renewal on to the guardian, or has the command stopped. Returns how soon to do so again.
    async fn keep_deadline(&mut self) -> Duration {
        if let Some(loss) = self.guard.loss() {
            self.guardian.send(&Order::Stop(self.timing.short_grace())).await;
            self.loss.get_or_insert_with(|| explain(self.guard, loss));
            return self.timing.tick();
        }
        self.kill_time = self.kill_time.max(self.timing.kill_time(self.guard));
        self.guardian.send(&Order::KillAt(self.kill_time)).await;
        let until_term = clock::until(self.kill_time.saturating_sub(self.timing.kill_after));
        if !until_term.is_zero() {
            return until_term.min(self.timing.tick());
        }
        self.guardian.send(&Order::Stop(self.timing.kill_after)).await;
        if self.loss.is_none() {
            self.loss = Some(self.deadline_cause());
        }
        self.timing.tick()
    }

    /// Why the deadline is near. A guard that is not lost yet does not say.
    fn deadline_cause(&self) -> String {
        match self.timing.limit_reached(self.kill_time) {
            Some(words) => words.into(),
            None => explain(self.guard, Loss::Expired),
        }
    }

    /// Call it after [`ended`](Self::ended). Unless it reports survivors, the lock may then be freed.
    pub fn finish(mut self) -> Ending {
        if self.report.as_ref().is_some_and(|report| report.stopped_leftovers) {
            output::say("the command left processes behind, which were stopped");
        }
        let is_overdue = self.report.as_ref().is_some_and(|report| report.overdue);
        let loss = self.loss.take().or_else(|| is_overdue.then(|| self.deadline_cause()));
        let loss = loss.or_else(|| self.guard.loss().map(|loss| explain(self.guard, loss)));
        let was_stopped = self.interrupted || loss.is_some();
        let survivors = match self.report.as_ref().map(|report| report.remains) {
            Some(Remains::Nothing) => false,
            Some(Remains::Survivors) => true,
            // The command may have exited 0 at a signal before its guardian heard of that signal.
            Some(Remains::Daemons) => was_stopped && !self.guardian.kill_remains(),
            None => !self.guardian.kill_remains(),
        };
        let outcome = match (loss, self.report) {
            (Some(cause), _) => {
                let message =
                    format!("lock {:?} was lost, and the command stopped: {cause}", self.guard.name());
                Err(Failure::new(status::LOST, message))
            }
            (None, Some(report)) => Ok(report.status),
            (None, None) => {
                Err(Failure::new(status::SYSTEM, "the guardian process died, so the command was killed"))
            }
        };
        Ending { outcome, interrupted: self.interrupted, survivors }
    }
}

fn explain(guard: &Guard, loss: Loss) -> String {
    match guard.renewal_error().filter(|_| loss == Loss::Expired) {
        Some(error) => format!("{loss}: {error}"),
        None => loss.to_string(),
    }
}
