//! Finds a process's descendants, and signals them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use super::clock;
use super::protocol::GUARDIAN_NAME;

/// How long processes get to vanish after KILL.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// How often to look whether they have.
const POLL: Duration = Duration::from_millis(2);

/// A process, which may have ended and not yet been reaped. What lies outside this PID namespace has no id.
#[derive(Clone, Copy)]
pub struct Process {
    pub id: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// When it started, in ticks since the machine did.
    pub started: u64,
}

/// The state of a pipe, as its reader finds it.
#[derive(PartialEq)]
pub enum Pipe {
    Open,
    /// Every writer has closed it.
    Closed,
}

impl Process {
    #[cfg(target_os = "linux")]
    pub fn read(id: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The program's name comes first, in parentheses, and may contain anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let [_state, parent, group, session, ..] = fields[..] else { return None };
        let started = fields.get(19)?.parse().ok()?;
        Some(Self {
            id,
            parent: parse_id(parent),
            group: parse_id(group),
            session: parse_id(session),
            started,
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn read(id: Pid) -> Option<Self> {
        all().into_iter().find(|process| process.id == id)
    }

    /// Whether it is a child of this process.
    pub fn is_child(&self) -> bool {
        self.parent == Some(getpid())
    }

    /// Whether it is the guardian of a nested command.
    pub fn is_guardian(&self) -> bool {
        let command_line = fs::read(format!("/proc/{}/cmdline", self.id));
        command_line.is_ok_and(|line| line.starts_with(GUARDIAN_NAME.as_bytes()))
    }

    /// The pipe that is its input, as with `gzip` in `seq 9 > >(gzip)`, unless that is this process's input too.
    pub fn input_pipe(&self) -> Option<Pipe> {
        let path = format!("/proc/{}/fd/0", self.id);
        let input = fs::read_link(&path).ok()?;
        let is_inherited = fs::read_link("/proc/self/fd/0").is_ok_and(|own| own == input);
        if is_inherited || !input.to_str()?.starts_with("pipe:") {
            return None;
        }
        let pipe = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).ok()?;
        let mut events = [PollFd::new(&pipe, PollFlags::IN)];
        poll(&mut events, Some(&Timespec::default())).ok()?;
        Some(if events[0].revents().contains(PollFlags::HUP) { Pipe::Closed } else { Pipe::Open })
    }
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&id| id > 0)?)
}

/// Has the orphans among this process's descendants become its children, so that none can leave its tree.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

#[cfg(target_os = "linux")]
fn all() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| parse_id(entry.file_name().to_str()?));
    ids.filter_map(Process::read).collect()
}

/// These systems have no `/proc`. Nor do they let a process adopt orphans, so one is known only by its group.
#[cfg(not(target_os = "linux"))]
fn all() -> Vec<Process> {
    use rustix::process::{getpgid, getsid};

    let listing = std::process::Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let parse = |line: &str| {
        let mut ids = line.split_whitespace().map(parse_id);
        let id = ids.next()??;
        let parent = ids.next()?;
        Some(Process {
            id,
            parent,
            group: Some(getpgid(Some(id)).ok()?),
            session: getsid(Some(id)).ok(),
            started: 0,
        })
    };
    String::from_utf8_lossy(&listing).lines().filter_map(parse).collect()
}

/// The processes that `is_root` picks and their descendants, each before its children. The children of a process
/// are left out unless `descends` holds for it.
pub fn trees(is_root: impl Fn(&Process) -> bool, descends: impl Fn(&Process) -> bool) -> Vec<Process> {
    let (mut found, others): (Vec<_>, Vec<_>) = all().into_iter().partition(is_root);
    let mut children = HashMap::<Option<Pid>, Vec<Process>>::new();
    for process in others {
        children.entry(process.parent).or_default().push(process);
    }
    let mut visited = 0;
    while let Some(process) = found.get(visited) {
        if descends(process) {
            found.extend(children.remove(&Some(process.id)).unwrap_or_default());
        }
        visited += 1;
    }
    found
}

/// Signals each process once. A group is signalled as one, which reaches a child that is forked meanwhile too,
/// unless it is `shared_group`, the supervisor's.
pub fn signal(processes: &[Process], signal: Signal, shared_group: Option<Pid>) {
    let mut signalled_groups = HashSet::new();
    for process in processes {
        // A signal to group 1 would go to every process. A failure shows in that the process stays.
        match process.group.filter(|&group| Some(group) != shared_group && !group.is_init()) {
            Some(group) => {
                if signalled_groups.insert(group) {
                    let _ = kill_process_group(group, signal);
                }
            }
            None => {
                let _ = kill_process(process.id, signal);
            }
        }
    }
}

/// Kills what `find` returns until that is nothing. Returns false if some of it does not die.
pub fn kill_all(shared_group: Option<Pid>, mut find: impl FnMut() -> Vec<Process>) -> bool {
    let limit = clock::now() + TIME_TO_DIE;
    loop {
        let is_last_look = clock::now() >= limit;
        let processes = find();
        if processes.is_empty() {
            return true;
        }
        signal(&processes, Signal::KILL, shared_group);
        if is_last_look {
            return false;
        }
        std::thread::sleep(POLL);
    }
}
