//! The process that kills the command's group if `run` dies, or is frozen past the lock's deadline.
//!
//! It is this program under another name, in a process group of its own, so that a signal to the group of
//! `run` or of the command misses it. It reads orders from a pipe, which closes however `run` ends.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, read, write};
use rustix::process::{Pid, Signal, getpid};

use super::clock;
use super::group::{DEATH, Group};
use crate::failure::{Failure, Result};
use crate::signals::{Action, ENDING, Override, USER};

/// The guardian's `argv[0]`.
pub const NAME: &str = "leasehold-guardian";

/// Kill this group at this time, unless another order follows. Without a group, stand down.
///
/// Orders are far shorter than `PIPE_BUF`, so each is written and read whole.
struct Order(Option<Group>, Duration);

impl Order {
    fn encode(&self) -> [u8; 16] {
        let group = self.0.map_or(0, |group| group.id().as_raw_pid().cast_unsigned());
        (self.1.as_nanos() << 32 | u128::from(group)).to_ne_bytes()
    }

    fn decode(bytes: [u8; 16]) -> Self {
        let number = u128::from_ne_bytes(bytes);
        // A signal to group 1 would go to every process.
        let leader = Some(number as i32).filter(|&id| id > 1).and_then(Pid::from_raw);
        Self(leader.map(Group::led_by), Duration::from_nanos((number >> 32) as u64))
    }
}

/// The end of the pipe that `run` keeps.
pub struct Guardian {
    orders: PipeWriter,
    pid: u32,
}

impl Guardian {
    pub fn start() -> Result<Self> {
        let start = || {
            // On Linux this also works after an upgrade has replaced the file.
            let program =
                if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
            let (reader, orders) = io::pipe()?;
            // A guardian that is stuck must not hold `run` up.
            ioctl_fionbio(&orders, true)?;
            let mut command = Command::new(program);
            command.arg0(NAME).process_group(0).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
            io::Result::Ok(Self { orders, pid: command.spawn()?.id() })
        };
        start().map_err(|cause| Failure::system("start the guardian process", cause))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Has a command lead a new group, and report it before its program starts. However early `run` is killed,
    /// no program runs that the guardian does not know of. If the guardian is gone, the command fails to start.
    #[expect(unsafe_code, reason = "only the child can report its id before it runs")]
    pub fn cover(&self, command: &mut Command, kill_time: Duration) -> io::Result<()> {
        let orders = self.orders.try_clone()?;
        let report = move || {
            let _no_silent_death = Override::new(Signal::PIPE, Action::Ignore);
            write(&orders, &Order(Some(Group::led_by(getpid())), kill_time).encode())?;
            Ok(())
        };
        // SAFETY: `report` neither allocates nor locks, and `sigaction`, `getpid` and `write` are async-signal-safe.
        unsafe { command.process_group(0).pre_exec(report) };
        Ok(())
    }

    /// If the order is not delivered, the guardian is dead or keeps to the last one.
    pub fn reschedule(&self, group: Group, kill_time: Duration) {
        let _ = write(&self.orders, &Order(Some(group), kill_time).encode());
    }

    /// For a group that is gone, whose id may be used again.
    pub fn dismiss(&self) {
        let _ = write(&self.orders, &Order(None, Duration::ZERO).encode());
    }
}

/// The guardian's whole life.
pub fn serve() {
    // A service manager sends these to every process of a unit, and the command may outlast them.
    let _ignored =
        Vec::from_iter(ENDING.into_iter().chain(USER).map(|signal| Override::new(signal, Action::Ignore)));
    let Some(group) = await_doom(io::stdin()) else { return };
    group.signal(Signal::KILL);
    // An outer `run` takes this process's exit to mean that the group is gone.
    let limit = clock::now() + DEATH;
    while group.exists() && clock::now() < limit {
        std::thread::sleep(clock::POLL);
    }
}

/// Follows orders until the pipe closes or the time of the last has come. Returns the group to kill.
fn await_doom(orders: impl AsFd) -> Option<Group> {
    let mut order = Order(None, Duration::ZERO);
    loop {
        let left = order.0.map(|_| clock::until(order.1).min(clock::LONGEST_SLEEP));
        let timeout = left.map(|left| Timespec::try_from(left).unwrap_or_default());
        let mut bytes = [0; 16];
        match poll(&mut [PollFd::new(&orders, PollFlags::IN)], timeout.as_ref()) {
            Ok(0) if clock::now() >= order.1 => return order.0,
            Ok(0) | Err(Errno::INTR) => {}
            Ok(_) if read(&orders, &mut bytes) == Ok(bytes.len()) => order = Order::decode(bytes),
            _ => return order.0,
        }
    }
}

/// Whether this process has adopted the guardian of a nested `run`, whose command may then still be alive.
pub fn has_adopted_another(own: &Guardian) -> bool {
    let children = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    let is_guardian = |child: &str| {
        std::fs::read(format!("/proc/{child}/cmdline")).is_ok_and(|line| line.starts_with(NAME.as_bytes()))
    };
    children
        .unwrap_or_default()
        .split_whitespace()
        .any(|child| child.parse() != Ok(own.pid()) && is_guardian(child))
}
