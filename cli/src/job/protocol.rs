//! What a supervisor and a guardian say to each other over their socket, as lines of JSON.
//!
//! The supervisor sends one [`Launch`] and then [`Order`]s. The guardian sends one [`Report`], and exits.
//! Moments are those of [`clock`](super::clock).

use std::ffi::OsString;
use std::io;
use std::os::unix::net;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

/// The guardian's `argv[0]`. Its one argument is the number of its end of the socket.
pub const GUARDIAN_NAME: &str = "leasehold-guardian";

/// The command to start. It is not among the guardian's arguments, where `pkill -f` would find it.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, String)>,
    /// Whether it leads a process group, or stays in the supervisor's.
    pub leads_group: bool,
    pub ignores_pipe: bool,
    /// The first [`Order::KillAt`].
    pub kill_time: Duration,
    /// The time from TERM to KILL for processes that outlive the first.
    pub kill_after: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Kill the command at this moment, unless a later one is named before.
    KillAt(Duration),
    /// Send TERM to all of its processes, and KILL this much later.
    Stop(Duration),
    /// Send this signal to all of its processes. The first may take any time to end.
    SignalAll(i32),
    /// Send this signal to its first process.
    SignalFirst(i32),
    /// Send this signal to those outside the supervisor's group. A terminal has sent it to the others.
    SignalOutsiders(i32),
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The exit status of the first process, as a shell gives it.
    pub status: u8,
    /// Whether it was killed because the moment of the last [`Order::KillAt`] had come.
    pub overdue: bool,
    /// Whether it ended by itself, and left processes that had to be stopped.
    pub stopped_leftovers: bool,
    pub remains: Remains,
}

/// What is left of a command when its guardian exits.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Remains {
    Nothing,
    /// The daemons of a command that succeeded.
    Daemons,
    /// Processes that KILL did not end: they are stuck in the kernel, or are another user's.
    Survivors,
}

/// One end of the socket.
pub struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    pub fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(socket)?).lines()))
    }

    /// All but a [`Launch`] are short enough to be written whole or not at all.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.get_mut().write_all(line.as_bytes()).await
    }

    /// Returns `None` once the other end is gone. Cancelling it loses no message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let line = self.0.next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    }
}
