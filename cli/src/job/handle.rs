//! A supervisor's handle on one of its guardians.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait, waitpid};
use serde::Serialize;

use super::processes::{self, Process};
use super::protocol::{Channel, GUARDIAN_NAME, Report};
use crate::failure::{Failure, Result};

/// The ids of this process's guardians. Its other children were left to it by a guardian, or by its caller.
static GUARDIANS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

fn guardians() -> MutexGuard<'static, BTreeSet<i32>> {
    GUARDIANS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it has the guardian kill its command, and blocks until that is done.
pub struct Guardian {
    /// It is dropped first, which is what ends the guardian.
    channel: Channel,
    child: Child,
    /// As [`Process::started`].
    started: u64,
}

/// A guardian's process. Dropping this waits for it to exit.
struct Child(Pid);

impl Guardian {
    /// The guardian inherits this process's descriptors, environment and ignored signals, for its command.
    pub fn start(input: Stdio) -> Result<Self> {
        Self::spawn(input).map_err(|cause| Failure::system("start the guardian process", cause))
    }

    #[expect(unsafe_code, reason = "`Command` passes on no descriptor but the standard streams")]
    fn spawn(input: Stdio) -> io::Result<Self> {
        // If a guardian is killed, its command's processes come to this one.
        processes::adopt_orphans();
        // On Linux this also works after an upgrade has replaced the file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Channel::new(ours)?;
        let mut command = Command::new(program);
        command.arg0(GUARDIAN_NAME).arg(theirs.as_raw_fd().to_string()).stdin(input);
        // SAFETY: the closure makes one `fcntl` call, which is async-signal-safe.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };

        let mut guardians = guardians();
        let id = Pid::from_child(&command.spawn()?);
        guardians.insert(id.as_raw_pid());
        let started = Process::read(id).map_or(0, |process| process.started);
        Ok(Self { channel, child: Child(id), started })
    }

    /// A guardian that is gone shows in [`report`](Self::report).
    pub async fn send(&mut self, message: &impl Serialize) {
        self.child.wake();
        let _ = self.channel.send(message).await;
    }

    /// Waits for the guardian's last word, or for its death without one. Cancelling it loses nothing.
    pub async fn report(&mut self) -> Option<Report> {
        self.channel.receive().await
    }

    /// Waits for the guardian to exit, and kills what it leaves to this process. Returns whether all of that died.
    pub fn kill_remains(self) -> bool {
        let started = self.started;
        drop(self);
        let Some(own) = Process::read(getpid()) else { return false };
        let is_remnant = |process: &Process| {
            process.is_child()
                && process.started >= started
                && !guardians().contains(&process.id.as_raw_pid())
        };
        processes::kill_all(own.group, || {
            reap_children();
            processes::trees(is_remnant, |_| true)
        })
    }
}

impl Child {
    /// Undoes a STOP, under which the guardian would keep no deadline.
    fn wake(&self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.wake();
        // It fails if `reap_children` came first.
        let _ = retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()));
        guardians().remove(&self.0.as_raw_pid());
    }
}

/// Collects the children that have ended, such as the daemons of earlier commands.
pub fn reap_children() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}
