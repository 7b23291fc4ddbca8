//! The signals that ask this process to end, and the settings of signals that neither std nor rustix offers.

use std::future::poll_fn;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Failure, Result};

pub const ENDING: [Signal; 4] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Those that mean what a program makes of them, such as to reopen its log.
pub const USER: [Signal; 2] = [Signal::USR1, Signal::USR2];

/// Signals that are caught. A program that this process starts has their default actions again.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches the [`ENDING`] signals and the [`USER`] ones. If one of the latter is ignored, or HUP is, as under
    /// `nohup`, it stays so, here and in a command.
    pub fn ending() -> Result<Self> {
        let mut signals = Self(Vec::new());
        let stays_ignored = |signal| (signal == Signal::HUP || USER.contains(&signal)) && is_ignored(signal);
        for signal in ENDING.into_iter().chain(USER).filter(|&signal| !stays_ignored(signal)) {
            signals.catch(signal)?;
        }
        Ok(signals)
    }

    pub fn catch(&mut self, signal: Signal) -> Result<()> {
        let stream = unix::signal(SignalKind::from_raw(signal.as_raw()));
        self.0.push((signal, stream.map_err(|cause| Failure::system("catch signals", cause))?));
        Ok(())
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let arrived =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn next_ending(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if ENDING.contains(&signal) {
                return signal;
            }
        }
    }
}

#[expect(unsafe_code, reason = "only libc reads a signal's action")]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal.as_raw(), null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// What a signal does while no handler catches it.
#[derive(Clone, Copy)]
pub enum Action {
    Default,
    Ignore,
}

/// Gives a signal an action until this is dropped.
#[must_use]
pub struct Override(Signal, libc::sigaction);

#[expect(unsafe_code, reason = "only libc sets a signal's action")]
impl Override {
    pub fn new(signal: Signal, action: Action) -> Self {
        // SAFETY: all zeros is a valid `sigaction`, and neither action runs any code.
        unsafe {
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
            new.sa_sigaction = match action {
                Action::Default => libc::SIG_DFL,
                Action::Ignore => libc::SIG_IGN,
            };
            libc::sigaction(signal.as_raw(), &new, &mut old);
            Self(signal, old)
        }
    }
}

#[expect(unsafe_code, reason = "only libc sets a signal's action")]
impl Drop for Override {
    fn drop(&mut self) {
        // SAFETY: this puts back the action that the system reported.
        unsafe { libc::sigaction(self.0.as_raw(), &self.1, null_mut()) };
    }
}
