//! How a guardian starts the command, with all that it would have inherited from the supervisor's caller.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, setsid};

use super::protocol::Launch;
use crate::failure::status;
use crate::output;
use crate::signals::{self, Action, Mask};

/// Starts the command in this process's group and session, and leaves both before the command runs.
///
/// A signal to that group, be it KILL or a terminal's stop, then misses the guardian. A new group alone would not
/// do: with a parent elsewhere in the session, the command would change the job control of its whole group.
#[expect(unsafe_code, reason = "`Command::spawn` returns only when the command already runs")]
pub fn start(launch: &Launch, mask: &Mask) -> io::Result<Pid> {
    let (gate, mut opener) = io::pipe()?;
    // SAFETY: the guardian has a single thread, so its child may do all that it could.
    let id = unsafe { libc::fork() };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(id) else {
        drop(opener);
        std::process::exit(become_command(launch, mask, gate).into());
    };
    setsid()?;
    // It fails only if the child has been killed, which its status will show.
    let _ = opener.write_all(&[0]);
    Ok(child)
}

/// Returns only if the program cannot be run, with the status to exit with.
#[expect(unsafe_code, reason = "`Command` resets the action of PIPE, and only `pre_exec` comes later")]
fn become_command(launch: &Launch, mask: &Mask, mut gate: PipeReader) -> u8 {
    // If the supervisor and the guardian are killed together, at least this process goes with them.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    if gate.read_exact(&mut [0]).is_err() {
        return status::SYSTEM;
    }
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).envs(launch.variables.iter().cloned());
    if launch.leads_group {
        command.process_group(0);
    }
    if launch.ignores_pipe {
        let ignore_pipe = || {
            signals::set_action(Signal::PIPE, Action::Ignore);
            Ok(())
        };
        // SAFETY: `exec` does not fork, so this runs in an ordinary process.
        unsafe { command.pre_exec(ignore_pipe) };
    }
    mask.restore();
    let cause = command.exec();
    output::say(format_args!("cannot run {:?}: {cause}", launch.program));
    if cause.kind() == io::ErrorKind::NotFound { status::NOT_FOUND } else { status::CANNOT_RUN }
}
