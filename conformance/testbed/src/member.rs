//! One server process.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::port::loopback;
use crate::runtime::briefly;
use crate::sandbox::{Launch, set_children_frozen};
use crate::site::Site;
use crate::{Result, Store};

#[derive(Debug)]
struct Process {
    child: Child,
    frozen: bool,
}

/// One server of a [`Deployment`](crate::Deployment). It keeps its address across restarts.
#[derive(Debug)]
pub struct Member {
    pub(crate) site: Arc<Site>,
    index: usize,
    pub(crate) launch: Launch,
    process: Mutex<Option<Process>>,
}

impl Member {
    pub(crate) fn new(site: Arc<Site>, index: usize, launch: Launch) -> Self {
        Self { site, index, launch, process: Mutex::new(None) }
    }

    /// How it ended, if it did so by itself.
    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().as_mut()?.child.try_wait().ok()?
    }

    /// Starts the server if it was killed, and does not wait for it.
    pub fn spawn(&self) -> Result<()> {
        let mut process = self.process.lock();
        if process.is_none() {
            let child = self.site.sandbox.spawn(&self.launch, &self.log_file())?;
            *process = Some(Process { child, frozen: false });
        }
        Ok(())
    }

    /// Its position among the deployment's members.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.site.ports[self.index].client.number
    }

    /// The `host:port` that clients connect to.
    pub fn address(&self) -> String {
        loopback(self.port()).to_string()
    }

    /// A `host:port` without TLS. It differs from [`address`](Self::address) only in a topology with TLS.
    pub fn plain_address(&self) -> String {
        loopback(self.site.ports[self.index].plain()).to_string()
    }

    /// Where it keeps its settings and data.
    pub fn folder(&self) -> PathBuf {
        self.site.folder_of(self.index)
    }

    fn log_file(&self) -> PathBuf {
        self.folder().with_extension("log")
    }

    /// The last lines that it printed.
    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.log_file()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(25)..].join("\n")
    }

    /// Whether it is neither killed nor frozen.
    pub fn is_running(&self) -> bool {
        self.process.lock().as_ref().is_some_and(|process| !process.frozen)
    }

    /// Its process's id, unless it was killed.
    pub fn process_id(&self) -> Option<u32> {
        self.process.lock().as_ref().map(|process| process.child.id())
    }

    fn has_children(&self) -> bool {
        self.site.topology.store() == Store::Postgres && self.index < self.site.topology.data_members()
    }

    /// Ends it with KILL, and returns once it is gone. PostgreSQL gets QUIT: that is a crash too, after which
    /// none of its processes or shared memory is left.
    pub fn kill(&self) {
        if let Some(mut process) = self.process.lock().take() {
            while self.has_children() && matches!(process.child.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(&process.child), Signal::QUIT);
                if process.frozen {
                    self.stop_or_continue(&mut process, false);
                }
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            let _ = process.child.kill();
            let _ = process.child.wait();
        }
    }

    /// Stops it with STOP: its sockets stay open and nothing answers. A sentinel that was frozen for 2 s
    /// takes no part in failovers for the next 30 s.
    pub fn freeze(&self) {
        self.set_frozen(true);
    }

    /// Lets it run on after [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.set_frozen(false);
    }

    fn set_frozen(&self, frozen: bool) {
        // The id of a child that was waited for may be another process's by now.
        if let Some(process) = self.process.lock().as_mut()
            && matches!(process.child.try_wait(), Ok(None))
        {
            self.stop_or_continue(process, frozen);
        }
    }

    fn stop_or_continue(&self, process: &mut Process, frozen: bool) {
        let pid = Pid::from_child(&process.child);
        if self.has_children() {
            // While it is stopped, it neither starts nor reaps a child.
            let _ = kill_process(pid, Signal::STOP);
            set_children_frozen(pid, &self.folder(), frozen);
        }
        let _ = kill_process(pid, if frozen { Signal::STOP } else { Signal::CONT });
        process.frozen = frozen;
    }

    /// Sends raw text to the plain port, and returns all that comes back.
    pub(crate) async fn exchange(&self, request: &str) -> Result<String> {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        briefly(async {
            let mut stream = tokio::net::TcpStream::connect(self.plain_address()).await?;
            stream.write_all(request.as_bytes()).await?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await?;
            Ok(reply)
        })
        .await
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}
