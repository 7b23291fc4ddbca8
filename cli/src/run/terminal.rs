//! Lends the terminal to the command's group, and passes job control between it and the shell.

use std::fs::File;
use std::io::{self, IsTerminal};

use rustix::process::{Pid, Signal, getpgrp, getpid, kill_current_process_group, kill_process};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::group::Group;
use crate::signals::{Action, Override};

/// The controlling terminal. Dropping this takes it back from the command.
pub struct Terminal {
    device: File,
    group: Group,
    /// Whether the command gets the terminal whenever `run` has it.
    wanted: bool,
    stop: Option<Stop>,
}

/// What a stopped command is waiting for.
#[derive(Clone, Copy)]
enum Stop {
    Resumption,
    Foreground,
}

impl Terminal {
    pub fn open(group: Group) -> Option<Self> {
        // In a pipeline a neighbour such as a pager may need the terminal, so the command must ask for it.
        let wanted = io::stdin().is_terminal() && io::stdout().is_terminal();
        Some(Self { device: File::open("/dev/tty").ok()?, group, wanted, stop: None })
    }

    /// Lends the terminal and wakes the command as need be. Call it only while the command may run.
    pub fn attend(&mut self) {
        if self.wanted && self.belongs_to(getpgrp()) {
            self.give_to(self.group.id());
        }
        let wakes = self.stop.take_if(|stop| match stop {
            Stop::Resumption => true,
            Stop::Foreground => tcgetpgrp(&self.device) == Ok(self.group.id()),
        });
        if wakes.is_some() {
            self.group.signal(Signal::CONT);
        }
    }

    /// Answers a stop of the command. It may stop this process too, and then returns after `fg` or `bg`.
    pub fn command_stopped(&mut self, number: i32) {
        let lent = self.belongs_to(self.group.id());
        match Signal::from_named_raw(number) {
            Some(signal @ (Signal::TTIN | Signal::TTOU)) => {
                (self.wanted, self.stop) = (true, Some(Stop::Foreground));
                if !lent && !self.belongs_to(getpgrp()) {
                    suspend(signal, true);
                }
            }
            signal if lent || signal == Some(Signal::TSTP) => {
                self.stop = Some(Stop::Resumption);
                self.take_back();
                // Ctrl-Z missed the rest of the shell's job if the command had the terminal.
                suspend(Signal::TSTP, lent);
            }
            // Whoever sent STOP will send CONT, and the lock is kept meanwhile.
            _ => {}
        }
    }

    fn belongs_to(&self, group: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(group)
    }

    fn take_back(&self) {
        if self.belongs_to(self.group.id()) {
            self.give_to(getpgrp());
        }
    }

    fn give_to(&self, group: Pid) {
        // From the background, the call would stop this process.
        let _undisturbed = Override::new(Signal::TTOU, Action::Ignore);
        // It fails only if the group or the terminal is gone.
        let _ = tcsetpgrp(&self.device, group);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}

/// Unlike STOP, the terminal's own signals stop nothing where no shell is left to resume it.
fn suspend(signal: Signal, whole_job: bool) {
    let _uncaught = Override::new(signal, Action::Default);
    let _ = if whole_job { kill_current_process_group(signal) } else { kill_process(getpid(), signal) };
}
