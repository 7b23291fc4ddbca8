//! A temporary folder and a process group that outlive neither their owner nor this process.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

/// Leads the servers' group, and kills it when its input closes. The kernel sends HUP to a group that is
/// orphaned with a frozen member, which must not end the reaper first.
const REAPER: &str = "trap '' HUP; read -r _; kill -s KILL 0";
/// Its input closes when the reaper has died, and the servers with it. Files named `*.frozen` list the stopped
/// processes outside that group, which cannot end by themselves.
const SWEEPER: &str =
    r#"read -r _; kill -s KILL $(cat "$1"/*.frozen); rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

#[derive(Debug)]
pub(crate) struct Sandbox {
    pub folder: PathBuf,
    reaper: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("leasehold-testbed-").tempdir()?.keep();
        let shell = |script| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script, "testbed"]).stderr(Stdio::null()).process_group(0);
            shell
        };
        let mut reaper = shell(REAPER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let reaped = reaper.stdout.take().ok_or("the reaper has no output")?;
        let sweeper = shell(SWEEPER).arg(&folder).stdin(reaped).stdout(Stdio::null()).spawn()?;
        Ok(Self { folder, reaper, sweeper })
    }

    pub fn spawn(&self, launch: &Launch, log: &Path) -> Result<Child> {
        let log = File::options().create(true).append(true).open(log)?;
        let mut command = Command::new(&launch.program);
        command.args(&launch.args).current_dir(&self.folder).process_group(self.reaper.id().try_into()?);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.spawn().map_err(|error| missing(&launch.program, launch.package, &error))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the reaper's input.
        let _ = self.reaper.wait();
        let _ = self.sweeper.wait();
    }
}

/// How to start one server.
#[derive(Debug)]
pub(crate) struct Launch {
    pub program: String,
    pub package: &'static str,
    pub args: Vec<String>,
    /// Names and contents of the files that its folder starts with.
    pub files: Vec<(&'static str, String)>,
}

pub(crate) fn missing(what: &str, package: &str, cause: &std::io::Error) -> crate::Error {
    format!("cannot use {what} ({cause}): install the package `{package}`, or run scripts/test, which does")
        .into()
}

/// Stops a server's other processes, or lets them run on. Each leads a process group, so those that are stopped
/// are written down for the sandbox to end.
pub(crate) fn set_children_frozen(server: Pid, folder: &Path, frozen: bool) {
    let children = Command::new("pgrep").args(["-P", &server.as_raw_nonzero().to_string()]).output();
    let children =
        children.map(|found| String::from_utf8_lossy(&found.stdout).into_owned()).unwrap_or_default();
    let _ = std::fs::write(folder.with_extension("frozen"), if frozen { &children } else { "" });
    for child in children.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        let _ = kill_process(child, if frozen { Signal::STOP } else { Signal::CONT });
    }
}
