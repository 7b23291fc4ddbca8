//! What a holder can do to its own process on Unix.
#![allow(unsafe_code, reason = "there is no safe call for fork, alarm or _exit")]

use std::fs::File;
use std::io::PipeWriter;

use leasehold::{Guard, Locks};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

use super::messages::Forked;
use crate::Result;

/// After this many seconds the system ends a forked child, which nobody else could if it hung.
const CHILD_LIMIT: u32 = 10;

/// Opens files until the process may open no more, and never closes them.
pub(super) fn use_up_descriptors() -> Result<()> {
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })?;
    while let Ok(file) = File::open("/dev/null") {
        std::mem::forget(file);
    }
    Ok(())
}

/// Where [`fork`] returns.
pub(super) enum Side {
    /// In the parent, once the child has ended.
    Parent(Forked),
    Child(ForkedChild),
}

pub(super) struct ForkedChild {
    to_parent: PipeWriter,
}

pub(super) fn fork() -> Result<Side> {
    let (from_child, to_parent) = std::io::pipe()?;
    // SAFETY: The child does what an application's would. Of what other threads may have held, it needs only the
    // allocator, which the C library makes usable after a fork, and the client, which is under test.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    if pid == 0 {
        // SAFETY: It only sets a timer.
        unsafe { libc::alarm(CHILD_LIMIT) };
        return Ok(Side::Child(ForkedChild { to_parent }));
    }
    drop(to_parent);
    let report = serde_json::from_reader(from_child);
    waitpid(Pid::from_raw(pid), WaitOptions::empty())?;
    Ok(Side::Parent(report.map_err(|_| "its forked child hung or crashed in the inherited client")?))
}

impl ForkedChild {
    pub(super) fn use_and_exit(self, locks: Locks, guard: Guard) -> ! {
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() {
            let release = runtime.block_on(guard.release()).map_err(|error| error.to_string());
            let acquire = runtime.block_on(locks.lock("other")).map(drop).map_err(|error| error.to_string());
            drop(locks);
            // The parent takes a missing report for a failure.
            let _ = serde_json::to_writer(self.to_parent, &Forked { release, acquire });
        }
        // SAFETY: It ends the process, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
}
