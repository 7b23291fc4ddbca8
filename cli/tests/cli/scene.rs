//! A folder with a config, and the program's processes in it.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use leasehold_testbed::{Deployment, Link, Topology, block_on, unique_namespace};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold");

/// For a claim that is to expire.
pub const SHORT: Duration = Duration::from_secs(3);
/// Beyond [`PATIENCE`], so a lock that is free in time was released.
pub const LONG: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(40);

pub static REDIS: LazyLock<Deployment> = LazyLock::new(|| start(Topology::redis()));
pub static ETCD: LazyLock<Deployment> = LazyLock::new(|| start(Topology::etcd(1)));
pub static ZOOKEEPER: LazyLock<Deployment> = LazyLock::new(|| start(Topology::zookeeper(1)));

pub fn start(topology: Topology) -> Deployment {
    block_on(Deployment::start(topology)).unwrap()
}

/// Runs a test on the three stores at once, each in a thread of its name.
pub fn on_each_store(ttl: Duration, test: impl Fn(&Scene) + Sync) {
    std::thread::scope(|scope| {
        for (name, store) in [("redis", &REDIS), ("etcd", &ETCD), ("zookeeper", &ZOOKEEPER)] {
            let thread = std::thread::Builder::new().name(name.into());
            thread.spawn_scoped(scope, || test(&Scene::new(store, ttl))).unwrap();
        }
    });
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// `locks.toml` leads straight to the store, and `linked.toml` over the link.
pub struct Scene<'a> {
    pub store: &'a Deployment,
    pub namespace: String,
    pub link: Link,
    folder: TempDir,
    processes: AtomicUsize,
}

impl<'a> Scene<'a> {
    pub fn new(store: &'a Deployment, ttl: Duration) -> Self {
        let (namespace, link, folder) = (unique_namespace(), store.link().unwrap(), TempDir::new().unwrap());
        let scene = Self { store, namespace, link, folder, processes: 0.into() };
        let impatient = "request_timeout = '1s'\nretry_attempts = 1";
        scene.write("locks.toml", format!("[stores.default]\n{}", store.store_table(&scene.namespace, ttl)));
        let linked = scene.link.store_table(&scene.namespace, ttl);
        scene.write("linked.toml", format!("[stores.default]\n{linked}{impatient}"));
        scene
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_exists(&self, file: &str) {
        until(file, || self.path(file).exists());
    }

    /// Any program in the folder, with `leasehold` on its path and `locks.toml` as the config. It ignores no
    /// signal, though the tests do under `nohup` or in the background.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("env");
        command.args(["--default-signal", program]);
        let path = format!("{}:/usr/bin:/bin", Path::new(PROGRAM).parent().unwrap().display());
        command.current_dir(&self.folder).env("PATH", path).env("LEASEHOLD_CONFIG", "locks.toml");
        command
    }

    /// Starts one line of shell. Its first command takes the shell's place, and so gets the signals.
    pub fn start(&self, line: &str) -> Process {
        let output = self.path(&format!("output-{}", self.processes.fetch_add(1, Ordering::Relaxed)));
        let (out, err) = (output.with_extension("out"), output.with_extension("err"));
        let mut shell = self.command("sh");
        shell.arg("-c").arg(format!("exec {line}")).stdin(Stdio::null());
        shell.stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap());
        Process { child: shell.spawn().unwrap(), out, err }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ended {
        self.start(line).wait()
    }

    pub fn claims(&self) -> Vec<Value> {
        serde_json::from_str(&self.run("leasehold list --json").expect(0).out).unwrap()
    }

    /// Starts a `run` of `options`, and returns once its claim is in the store. It holds until it gets a signal.
    pub fn claim(&self, options: &str) -> Process {
        let before = self.claims().len();
        let process = self.start(&format!("leasehold run {options} -- sleep 600"));
        until("a claim", || self.claims().len() > before);
        process
    }
}

/// It is killed when this is dropped.
pub struct Process {
    child: Child,
    out: PathBuf,
    err: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.err).unwrap()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        until("a process to end", || !self.is_running());
        let status = self.child.wait().unwrap();
        Ended { status, out: fs::read_to_string(&self.out).unwrap(), err: self.said() }
    }

    #[track_caller]
    pub fn end(self, signal: Signal) -> Ended {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn expect_death(self, signal: Signal) {
        assert_eq!(self.status.signal(), Some(signal.as_raw()), "{self:?}");
    }

    #[track_caller]
    pub fn saying(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "{words:?} in {}{}",
            self.out,
            self.err
        );
        self
    }
}
