//! The signals that this process catches, and what becomes of them in the programs that it starts.

use std::io;
use std::mem::zeroed;
use std::os::unix::net;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::failure::{Failure, Result, status};

/// Those that ask a process to end.
pub const ENDING: [Signal; 4] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Those that mean what a program makes of them, such as to reopen its log.
pub const USER: [Signal; 2] = [Signal::USR1, Signal::USR2];

/// A signal that has arrived.
#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// Whether a key such as Ctrl-C sent it, in which case all of this process's group has it.
    pub from_keyboard: bool,
}

/// Catches the [`ENDING`] and [`USER`] signals. A program that this process starts has their default actions.
/// One that the caller has ignored, as `nohup` does HUP, stays ignored here and there.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    last_ending: Option<Signal>,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let register = || {
            let (reader, writer) = net::UnixStream::pair()?;
            reader.set_nonblocking(true)?;
            let signals = ENDING.into_iter().chain(USER).filter(|&signal| !is_ignored(signal));
            let numbers = signals.map(Signal::as_raw);
            SignalDelivery::with_pipe(UnixStream::from_std(reader)?, writer, WithRawSiginfo, numbers)
        };
        let delivery = register().map_err(|cause: io::Error| Failure::system("catch signals", cause))?;
        Ok(Self { delivery, last_ending: None })
    }

    /// It is ready at the first poll after the signal's handler has run. Cancelling it loses no signal.
    pub async fn next(&mut self) -> Caught {
        loop {
            if let Some(info) = self.delivery.pending().next()
                && let Some(signal) = Signal::from_named_raw(info.si_signo)
            {
                if ENDING.contains(&signal) {
                    self.last_ending = Some(signal);
                }
                let has_key = signal == Signal::INT || signal == Signal::QUIT;
                return Caught { signal, from_keyboard: has_key && is_from_kernel(&info) };
            }
            // Both ends of the socket live as long as `delivery`, so the read cannot fail.
            let _ = self.delivery.get_read_mut().read_u8().await;
        }
    }

    pub async fn next_ending(&mut self) -> Signal {
        loop {
            let signal = self.next().await.signal;
            if ENDING.contains(&signal) {
                return signal;
            }
        }
    }

    /// The last of the [`ENDING`] signals that has been read.
    pub fn last_ending(&self) -> Option<Signal> {
        self.last_ending
    }

    /// Dies by the last [`ENDING`] signal if `exit_status` stands for it, and otherwise returns `exit_status`.
    /// A shell shows the same number for both, but Ctrl-C ends its loop or script only after a real death.
    pub fn die_or_return(self, exit_status: u8) -> u8 {
        if let Some(signal) = self.last_ending
            && status::of_signal(signal.as_raw()) == exit_status
        {
            // A core file from QUIT would hold the stores' passwords.
            let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            set_action(signal, Action::Default);
            // The first process of a container survives this.
            let _ = kill_process(getpid(), signal);
        }
        exit_status
    }
}

#[cfg(target_os = "linux")]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

#[cfg(not(target_os = "linux"))]
fn is_from_kernel(info: &libc::siginfo_t) -> bool {
    info.si_pid == 0
}

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "Rust sets PIPE to be ignored before `main`, so only earlier code sees its action"
)]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_pipe() {
        PIPE_WAS_IGNORED.store(is_ignored(Signal::PIPE), Ordering::Relaxed);
    }
    note_pipe
};

/// Whether the caller ignores PIPE, as systemd does by default. `Command` gives every program the default action.
pub fn caller_ignores_pipe() -> bool {
    PIPE_WAS_IGNORED.load(Ordering::Relaxed)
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

#[expect(unsafe_code, reason = "only libc sets a signal's action")]
pub fn set_action(signal: Signal, action: Action) {
    let handler = match action {
        Action::Default => libc::SIG_DFL,
        Action::Ignore => libc::SIG_IGN,
    };
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal.as_raw(), handler) };
}

/// The signals that a thread blocked before [`Mask::block`].
pub struct Mask(libc::sigset_t);

#[expect(unsafe_code, reason = "only libc blocks signals")]
impl Mask {
    /// Holds the [`ENDING`] and [`USER`] signals back from this thread.
    pub fn block() -> Self {
        // SAFETY: both sets are plain data, which the calls fill.
        unsafe {
            let mut blocked: libc::sigset_t = zeroed();
            let mut previous: libc::sigset_t = zeroed();
            libc::sigemptyset(&mut blocked);
            for signal in ENDING.into_iter().chain(USER) {
                libc::sigaddset(&mut blocked, signal.as_raw());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
            Self(previous)
        }
    }

    pub fn restore(&self) {
        // SAFETY: this puts back the set that the system reported.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}
