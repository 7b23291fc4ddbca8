//! Starts the command, and sees to it that none of its group outlives the lock.

use std::io;
use std::process::Command;
use std::time::Duration;

use leasehold::{Guard, Loss};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::clock;
use super::group::{DEATH, Group};
use super::guardian::{self, Guardian};
use super::terminal::Terminal;
use super::timing::Timing;
use crate::arguments::Terms;
use crate::failure::{Failure, Result, status};
use crate::signals::{Signals, USER};

/// The most time from TERM to KILL for processes that the command leaves behind.
const LEFTOVER_GRACE: Duration = Duration::from_secs(1);

/// How the command ended.
pub struct Ending {
    /// Its exit status, if it ran and the lock was held throughout.
    pub outcome: Result<u8>,
    /// Whether someone asked it to end.
    pub interrupted: bool,
    /// Whether some of its processes may still be running.
    pub survivors: bool,
}

pub async fn supervise(
    terms: &Terms,
    guard: &Guard,
    timing: &Timing,
    guardian: Guardian,
    signals: &mut Signals,
) -> Ending {
    let kill_time = timing.kill_time(guard);
    let group = match start(terms, guard, &guardian, kill_time, signals) {
        Ok(group) => group,
        Err(failure) => {
            guardian.dismiss();
            return Ending { outcome: Err(failure), interrupted: false, survivors: false };
        }
    };
    let terminal = Terminal::open(group);
    if terminal.is_some() {
        // Without this, Ctrl-Z in a pipeline stops `run` alone, and the guardian still keeps the deadline.
        let _ = signals.catch(Signal::TSTP);
    }
    let mut job = Job {
        guard,
        timing,
        guardian,
        signals,
        group,
        terminal,
        kill_time,
        status: None,
        interrupted: false,
    };

    let mut outcome = job.follow().await;
    let grace = match &outcome {
        Ok(_) => timing.kill_after.min(LEFTOVER_GRACE),
        Err(_) if guard.is_held() => timing.kill_after,
        Err(_) => timing.short_grace(),
    };
    let survivors = !job.end(grace).await;
    if let Some(loss) = guard.loss() {
        outcome = outcome.and(Err(explain(guard, loss)));
    }
    let outcome = outcome.map_err(|cause| {
        Failure::new(
            status::LOST,
            format_args!("lock {:?} was lost, and the command stopped: {cause}", terms.name),
        )
    });
    Ending { outcome, interrupted: job.interrupted, survivors }
}

fn explain(guard: &Guard, loss: Loss) -> String {
    match guard.renewal_error().filter(|_| loss == Loss::Expired) {
        Some(error) => format!("{loss}: {error}"),
        None => loss.to_string(),
    }
}

fn start(
    terms: &Terms,
    guard: &Guard,
    guardian: &Guardian,
    kill_time: Duration,
    signals: &mut Signals,
) -> Result<Group> {
    let (program, arguments) =
        terms.command.split_first().ok_or_else(|| Failure::new(status::USAGE, "give a command after --"))?;
    signals.catch(Signal::CHILD)?;
    // Orphans that nobody reaps, as in many containers, would make the group seem alive for ever.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));

    let mut command = Command::new(program);
    command.args(arguments);
    command.env("LEASEHOLD_NAME", guard.name()).env("LEASEHOLD_FENCING_TOKEN", guard.token().to_string());
    match guardian.cover(&mut command, kill_time).and_then(|()| command.spawn()) {
        Ok(child) => Ok(Group::led_by(Pid::from_child(&child))),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Err(Failure::new(
            status::SYSTEM,
            "the guardian process was killed, so the command was not started",
        )),
        Err(cause) => {
            let missing = cause.kind() == io::ErrorKind::NotFound;
            let status = if missing { status::NOT_FOUND } else { status::CANNOT_RUN };
            Err(Failure::new(status, format_args!("cannot run {program:?}: {cause}")))
        }
    }
}

struct Job<'a> {
    guard: &'a Guard,
    timing: &'a Timing,
    guardian: Guardian,
    signals: &'a mut Signals,
    group: Group,
    terminal: Option<Terminal>,
    /// When the guardian kills the group.
    kill_time: Duration,
    /// The exit status of the command's first process.
    status: Option<u8>,
    interrupted: bool,
}

impl Job<'_> {
    /// Returns the command's exit status, or why it must be stopped.
    async fn follow(&mut self) -> std::result::Result<u8, String> {
        loop {
            self.reap();
            if let Some(loss) = self.guard.loss() {
                return Err(explain(self.guard, loss));
            }
            // Once the time has passed the guardian may have struck, whatever renewal came since.
            if clock::now() >= self.kill_time {
                return Err(self.cause());
            }
            if let Some(status) = self.status {
                return Ok(status);
            }
            self.kill_time = self.kill_time.max(self.timing.kill_time(self.guard));
            self.guardian.reschedule(self.group, self.kill_time);
            let left = clock::until(self.kill_time.saturating_sub(self.timing.kill_after));
            if left.is_zero() {
                return Err(self.cause());
            }
            if let Some(terminal) = &mut self.terminal {
                terminal.attend();
            }
            let guard = self.guard;
            tokio::select! {
                () = self.relay(left.min(self.timing.tick())) => {}
                _ = guard.lost() => {}
            }
        }
    }

    /// Why the deadline is near. A guard that is not lost yet does not say.
    fn cause(&self) -> String {
        self.timing
            .limit_reached(self.kill_time)
            .map_or_else(|| explain(self.guard, Loss::Expired), Into::into)
    }

    /// Ends what is left of the group. Returns whether it is gone.
    async fn end(&mut self, grace: Duration) -> bool {
        let kill_time = self.kill_time.min(clock::now() + grace);
        // A group that was frozen past its time must not run again, even to clean up.
        if self.group.exists() && clock::now() < kill_time {
            self.guardian.reschedule(self.group, kill_time);
            self.group.ask(Signal::TERM);
            self.outlast(kill_time, |job| job.group.exists()).await;
        }
        if self.group.exists() {
            self.group.signal(Signal::KILL);
        }
        let limit = clock::now() + DEATH;
        if !self.outlast(limit, |job| job.group.exists()).await {
            return false;
        }
        self.guardian.dismiss();
        self.outlast(limit, |job| guardian::has_adopted_another(&job.guardian)).await
    }

    /// Waits while `lasts` holds. Returns whether it ended before `limit`.
    async fn outlast(&mut self, limit: Duration, lasts: impl Fn(&Self) -> bool) -> bool {
        while lasts(self) {
            if clock::now() >= limit {
                return false;
            }
            self.relay(clock::POLL).await;
            self.reap();
        }
        true
    }

    /// Waits up to `limit` for a signal, and forwards it.
    async fn relay(&mut self, limit: Duration) {
        match tokio::time::timeout(limit, self.signals.next()).await {
            Err(_) | Ok(Signal::CHILD) => {}
            Ok(Signal::TSTP) => self.group.signal(Signal::TSTP),
            // These would kill each child of the command that does not expect them.
            Ok(signal) if USER.contains(&signal) => {
                if self.status.is_none() {
                    let _ = kill_process(self.group.id(), signal);
                }
            }
            Ok(signal) => {
                // To many programs HUP means to reload.
                self.interrupted |= signal != Signal::HUP;
                if clock::now() < self.kill_time {
                    self.group.ask(signal);
                }
            }
        }
    }

    /// Collects the news of every child, adopted ones included.
    fn reap(&mut self) {
        while let Ok(Some((child, news))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if child != self.group.id() {
                continue;
            }
            if let Some(code) = news.exit_status() {
                self.status = Some(code as u8);
            } else if let Some(signal) = news.terminating_signal() {
                self.status = Some(status::of_signal(signal));
                self.interrupted |= signal == Signal::INT.as_raw();
            } else if let Some((signal, terminal)) = news.stopping_signal().zip(self.terminal.as_mut()) {
                terminal.command_stopped(signal);
            }
        }
    }
}
