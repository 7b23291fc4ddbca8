//! The guardian: the parent of a command, which sees to it that none of the command's processes outlives the lock.
//!
//! It is this program under another name. It adopts the command's orphans, so every descendant stays below it,
//! whatever group or session that joins. It kills them all if the supervisor dies, or is frozen past the deadline.
//! It prints nothing while the command runs, since a full pipe would hold it up.

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::processes::{self, Pipe, Process};
use super::protocol::{Channel, GUARDIAN_NAME, Launch, Order, Remains, Report};
use super::{clock, launch};
use crate::failure::{Failure, Result, status};
use crate::signals::Mask;

/// How long the processes that a command leaves behind get to end by themselves.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

/// The most time from TERM to KILL for those that have not.
const LEFTOVER_GRACE: Duration = Duration::from_secs(1);

/// How often to look at them, since only the end of a child is signalled.
const LEFTOVER_POLL: Duration = Duration::from_millis(100);

/// The number of the socket, if this process was started as a guardian.
pub fn own_socket() -> Option<RawFd> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == GUARDIAN_NAME)?;
    arguments.next()?.to_str()?.parse().ok().filter(|&number| number > 2)
}

/// The guardian's whole life.
pub async fn serve(socket: RawFd) -> Result<u8> {
    guard(socket).await.map_err(|cause| Failure::system("start the command", cause))?;
    Ok(0)
}

#[expect(unsafe_code, reason = "an inherited descriptor is only a number")]
async fn guard(socket: RawFd) -> io::Result<()> {
    // A service manager sends signals to every process of a unit, and the command may outlast them.
    let mask = Mask::block();
    // SAFETY: the supervisor left this descriptor open for the guardian, and nothing else here uses it.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    let mut channel = Channel::new(socket)?;
    let mut child_ended = signal(SignalKind::child())?;
    processes::adopt_orphans();

    let Some(launch) = channel.receive::<Launch>().await else { return Ok(()) };
    let mut command = Command::start(&launch, &mask)?;
    let report = loop {
        if let Some(report) = command.advance() {
            break report;
        }
        tokio::select! {
            biased;
            order = channel.receive() => match order {
                Some(order) => command.follow(order),
                None => break command.kill(),
            },
            _ = child_ended.recv() => {}
            () = tokio::time::sleep(command.next_look()) => {}
        }
    };
    // The supervisor may be dead.
    let _ = channel.send(&report).await;
    Ok(())
}

/// A command that has been started.
struct Command {
    first: Pid,
    /// The guardian as it was before it left the supervisor's group and session.
    origin: Process,
    kill_after: Duration,
    /// The lock's deadline.
    kill_time: Duration,
    /// When the time from TERM to KILL ends, once it has begun.
    grace_end: Option<Duration>,
    /// When what the first process left behind gets TERM.
    finish_by: Option<Duration>,
    /// Whether that time has come.
    stopped_leftovers: bool,
    /// The exit status of the first process, once it has ended.
    status: Option<u8>,
    /// Whether it was asked to end.
    interrupted: bool,
    /// Whether it has had TERM. Many programs take a second one for an order to skip their clean-up.
    terminated: bool,
}

impl Command {
    fn start(launch: &Launch, mask: &Mask) -> io::Result<Self> {
        let origin =
            Process::read(getpid()).ok_or_else(|| io::Error::other("/proc does not show this process"))?;
        Ok(Self {
            first: launch::start(launch, mask)?,
            origin,
            kill_after: launch.kill_after,
            kill_time: launch.kill_time,
            grace_end: None,
            finish_by: None,
            stopped_leftovers: false,
            status: None,
            interrupted: false,
            terminated: false,
        })
    }

    fn follow(&mut self, order: Order) {
        match order {
            Order::KillAt(moment) => self.kill_time = moment,
            Order::Stop(grace) => {
                self.interrupted = true;
                self.terminate(grace);
            }
            Order::SignalAll(number) => {
                self.interrupted = true;
                self.ask(number, |_| true);
            }
            Order::SignalOutsiders(number) => {
                self.interrupted = true;
                let shared_group = self.origin.group;
                self.ask(number, |process| process.group != shared_group);
            }
            Order::SignalFirst(number) => {
                if let Some(signal) = Signal::from_named_raw(number)
                    && self.status.is_none()
                {
                    let _ = kill_process(self.first, signal);
                }
            }
        }
    }

    /// Does what is due, and returns the report once the command is over.
    fn advance(&mut self) -> Option<Report> {
        let has_children = self.reap();
        let now = clock::now();
        if now >= self.kill_time {
            return Some(Report { overdue: true, ..self.kill() });
        }
        if self.grace_end.is_some_and(|end| now >= end) {
            return Some(self.kill());
        }
        self.status?;
        // Where orphans are adopted, a guardian without children has no descendants, and need not search.
        let leftovers =
            if has_children || cfg!(not(target_os = "linux")) { self.processes() } else { Vec::new() };
        if leftovers.is_empty() {
            return Some(self.report(if has_children { Remains::Daemons } else { Remains::Nothing }));
        }
        self.attend_to(&leftovers);
        None
    }

    /// Lets what the first process left behind finish, or begins to stop it.
    fn attend_to(&mut self, leftovers: &[Process]) {
        // The end of the command's output is on its way for as long as such a process works.
        let is_draining = leftovers.iter().any(|process| process.input_pipe() == Some(Pipe::Closed));
        let now = clock::now();
        if self.interrupted {
            self.grace_end.get_or_insert(now + self.kill_after);
            if !is_draining {
                self.terminate(self.kill_after);
            }
        } else if is_draining || self.finish_by.is_none() {
            self.finish_by = Some(now + TIME_TO_FINISH);
        } else if self.finish_by <= Some(now) && self.grace_end.is_none() {
            self.stop_leftovers(leftovers);
        }
    }

    /// Those that read a pipe come last, since they finish by themselves once nobody keeps it open.
    fn stop_leftovers(&mut self, leftovers: &[Process]) {
        let writers: Vec<_> = leftovers.iter().filter(|process| process.input_pipe().is_none()).collect();
        let grace = self.kill_after.min(LEFTOVER_GRACE);
        if self.stopped_leftovers || writers.len() == leftovers.len() {
            self.terminate(grace);
        } else {
            for writer in writers {
                let _ = kill_process(writer.id, Signal::TERM);
            }
            self.finish_by = Some(clock::now() + grace);
        }
        self.stopped_leftovers = true;
    }

    fn next_look(&self) -> Duration {
        let interval = if self.status.is_some() { LEFTOVER_POLL } else { clock::LONGEST_SLEEP };
        let due = self.grace_end.map_or(self.kill_time, |end| end.min(self.kill_time));
        clock::until(due).min(interval)
    }

    fn terminate(&mut self, grace: Duration) {
        let end = clock::now() + grace;
        self.grace_end = Some(self.grace_end.map_or(end, |earlier| earlier.min(end)));
        if !self.terminated {
            self.ask(Signal::TERM.as_raw(), |_| true);
        }
    }

    /// Sends a signal that the processes should act on, which they cannot while they are stopped.
    fn ask(&mut self, number: i32, is_meant: impl Fn(&Process) -> bool) {
        let Some(signal) = Signal::from_named_raw(number) else { return };
        // A command that was frozen past its time must not run again, even to clean up.
        if clock::now() >= self.kill_time {
            return;
        }
        self.terminated |= signal == Signal::TERM;
        // A nested command gets the signal from its own supervisor.
        let mut processes =
            processes::trees(|process| self.is_root(process), |process| !process.is_guardian());
        processes.retain(is_meant);
        processes::signal(&processes, signal, self.origin.group);
        processes::signal(&processes, Signal::CONT, self.origin.group);
    }

    fn kill(&mut self) -> Report {
        let all_died = processes::kill_all(self.origin.group, || {
            self.reap();
            self.processes()
        });
        let remains = match all_died {
            false => Remains::Survivors,
            true if self.reap() => Remains::Daemons,
            true => Remains::Nothing,
        };
        self.report(remains)
    }

    fn report(&self, remains: Remains) -> Report {
        let status = self.status.unwrap_or(status::of_signal(Signal::KILL.as_raw()));
        Report { status, overdue: false, stopped_leftovers: self.stopped_leftovers, remains }
    }

    /// Those that must end before the lock is freed.
    fn processes(&self) -> Vec<Process> {
        processes::trees(|process| self.is_root(process), |_| true)
    }

    /// A command that has succeeded, unasked, may leave daemons: processes in sessions of their own.
    fn is_root(&self, process: &Process) -> bool {
        if process.session == self.origin.session {
            return process.is_child()
                || (cfg!(not(target_os = "linux")) && process.group == Some(self.first));
        }
        let has_succeeded = self.status == Some(0) && !self.interrupted;
        process.is_child() && (!has_succeeded || process.is_guardian())
    }

    /// Collects the children that have ended. Returns whether others are left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((child, ended))) if child == self.first && self.status.is_none() => {
                    let by_signal = ended.terminating_signal().map(status::of_signal);
                    self.status = ended.exit_status().map(|code| code as u8).or(by_signal);
                }
                Ok(Some(_)) => {}
                other => return !matches!(other, Err(Errno::CHILD)),
            }
        }
    }
}
