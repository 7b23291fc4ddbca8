//! The command's process group.

use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// How long a group gets to vanish after KILL. What outlasts it is stuck in the kernel, or is another user's.
pub const DEATH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Group(Pid);

impl Group {
    pub fn led_by(leader: Pid) -> Self {
        Self(leader)
    }

    pub fn id(self) -> Pid {
        self.0
    }

    /// It fails only for a group that is gone or out of reach, and [`exists`](Self::exists) tells which.
    pub fn signal(self, signal: Signal) {
        let _ = kill_process_group(self.0, signal);
    }

    /// Sends a signal that the group should act on, which a stopped process cannot.
    pub fn ask(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::CONT);
    }

    /// Processes that have ended count until they are reaped.
    pub fn exists(self) -> bool {
        test_kill_process_group(self.0) != Err(Errno::SRCH)
    }
}
