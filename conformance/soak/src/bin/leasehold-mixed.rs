//! Has two builds of the `leasehold` command contend for the same locks. `scripts/compat` runs it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use clap::Parser;
use futures_util::future::try_join_all;
use leasehold_testbed::{Deployment, Result, Store, Topology, eventually, unique_namespace};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// So long that no lock is freed by expiry, and no waiter finds its turn by looking again.
const TTL: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(12);
const BUSY: i32 = 75;
const LOST: i32 = 76;
const MISCONFIGURED: i32 = 78;

/// Each mode's flags, and how many may hold a lock in it.
type Mode = (&'static [&'static str], usize);
const MODES: [Mode; 3] = [(&[], 1), (&["--shared"], usize::MAX), (&["--permits", "2"], 2)];

/// Has two builds of the `leasehold` command contend in every mode, on servers that it starts.
#[derive(Parser)]
struct Arguments {
    /// The released command
    old: PathBuf,
    /// Today's
    new: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { old, new } = Arguments::parse();
    let (old, new) = (old.canonicalize()?, new.canonicalize()?);
    let mut stores = vec![
        ("Redis", Topology::redis(), &MODES[..]),
        ("Redis Cluster", Topology::redis_cluster(0), &MODES),
        ("Redlock", Topology::redlock(3), &MODES[..1]),
        ("etcd", Topology::etcd(1), &MODES),
        ("ZooKeeper", Topology::zookeeper(1), &MODES),
    ];
    // The first release has neither this command nor that store.
    if Command::new(&old).args(["sql", "postgres"]).output().await?.status.success() {
        stores.push(("PostgreSQL", Topology::postgres(), &MODES));
    }
    for (name, topology, modes) in stores {
        let servers = Deployment::start(topology).await?;
        let trials = async {
            in_a_released_namespace(&servers, &old, &new, modes).await?;
            in_a_new_namespace(&servers, &old, &new, modes).await
        };
        trials.await.map_err(|cause| format!("{name}: {cause}"))?;
        println!("{name}: passed in {} modes, both ways", modes.len());
    }
    Ok(())
}

/// Both builds share a namespace that the release made, until it is upgraded.
async fn in_a_released_namespace(servers: &Deployment, old: &Path, new: &Path, modes: &[Mode]) -> Result<()> {
    let pair = Pair::new(servers, old, new)?;
    pair.old().lock_once().await?;
    pair.contend(modes).await.map_err(|cause| format!("before the upgrade: {cause}"))?;
    let before = pair.old().lock_once().await?;
    pair.today().expect(0, &["upgrade"]).await?;
    ensure(pair.today().lock_once().await? > before, "the token fell at the upgrade")?;
    pair.in_todays_layout(&modes[..1]).await.map_err(|cause| format!("after the upgrade: {cause}").into())
}

async fn in_a_new_namespace(servers: &Deployment, old: &Path, new: &Path, modes: &[Mode]) -> Result<()> {
    let pair = Pair::new(servers, old, new)?;
    pair.today().lock_once().await?;
    pair.in_todays_layout(modes).await.map_err(|cause| format!("in a new namespace: {cause}").into())
}

/// The two builds, with a config of a namespace of their own.
struct Pair<'a> {
    servers: &'a Deployment,
    old: &'a Path,
    new: &'a Path,
    namespace: String,
    folder: TempDir,
}

impl<'a> Pair<'a> {
    fn new(servers: &'a Deployment, old: &'a Path, new: &'a Path) -> Result<Self> {
        let pair = Self { servers, old, new, namespace: unique_namespace(), folder: TempDir::new()? };
        let config = format!("[stores.default]\n{}", servers.store_table(&pair.namespace, TTL));
        std::fs::write(pair.folder.path().join("locks.toml"), config)?;
        Ok(pair)
    }

    fn old(&self) -> Build<'_> {
        Build { program: self.old, folder: &self.folder, evicts_at_once: &["evict"] }
    }

    fn today(&self) -> Build<'_> {
        Build { program: self.new, folder: &self.folder, evicts_at_once: &["evict", "--now"] }
    }

    /// Each build is once the holder, and once the one that asks.
    async fn contend(&self, modes: &[Mode]) -> Result<()> {
        for builds in [[self.old(), self.today()], [self.today(), self.old()]] {
            let outcome = contend(&builds, &self.today(), modes).await;
            outcome.map_err(|cause| format!("with {} holding: {cause}", builds[0].program.display()))?;
        }
        let clean = async || Ok(self.servers.residue(&self.namespace).await?.is_empty().then_some(()));
        eventually("the store to be clean", PATIENCE, clean).await
    }

    /// On etcd and ZooKeeper a release would give out lower tokens there, so it must be refused.
    async fn in_todays_layout(&self, modes: &[Mode]) -> Result<()> {
        if matches!(self.servers.store(), Store::Etcd | Store::ZooKeeper) {
            self.old().expect(MISCONFIGURED, &["run", "job", "--", "true"]).await.map(drop)
        } else {
            self.contend(modes).await
        }
    }
}

struct Build<'a> {
    program: &'a Path,
    folder: &'a TempDir,
    evicts_at_once: &'static [&'static str],
}

/// A `run` whose command prints its token, and ends with its input.
struct Run(Child);

impl Build<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.program);
        command.args(["--config", "locks.toml"]).args(arguments).current_dir(self.folder).kill_on_drop(true);
        command
    }

    /// Returns what it printed.
    async fn expect(&self, status: i32, arguments: &[&str]) -> Result<String> {
        let output = timeout(PATIENCE * 5, self.command(arguments).output()).await??;
        if output.status.code() != Some(status) {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(
                format!("{arguments:?} ended with {}, not {status}: {complaint}", output.status).into()
            );
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    fn start(&self, (flags, _): Mode) -> Result<Run> {
        let script = ["job", "--", "sh", "-c", "echo $LEASEHOLD_FENCING_TOKEN; exec cat"];
        let mut command = self.command(&[&["run"], flags, &script].concat());
        Ok(Run(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    /// Takes the lock and releases it, and returns its token.
    async fn lock_once(&self) -> Result<u64> {
        let mut run = self.start(MODES[0])?;
        let token = run.token().await?;
        run.end(0).await?;
        Ok(token)
    }

    /// The tokens of the holders and waiters.
    async fn list(&self) -> Result<Vec<u64>> {
        let claims: Vec<serde_json::Value> =
            serde_json::from_str(&self.expect(0, &["list", "--json"]).await?)?;
        claims.iter().map(|claim| Ok(claim["token"].as_str().ok_or("no token is listed")?.parse()?)).collect()
    }
}

impl Run {
    async fn token(&mut self) -> Result<u64> {
        let mut lines = BufReader::new(self.0.stdout.take().ok_or("no output")?).lines();
        let line = timeout(PATIENCE, lines.next_line()).await.map_err(|_| "a run was not granted")??;
        Ok(line.ok_or("a run ended without its lock")?.parse()?)
    }

    async fn end(mut self, expected: i32) -> Result<()> {
        let status = timeout(PATIENCE, self.0.wait()).await??;
        ensure(status.code() == Some(expected), &format!("a run ended with {status}, not {expected}"))
    }
}

fn ensure(holds: bool, complaint: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

async fn contend([first, second]: &[Build<'_>; 2], today: &Build<'_>, modes: &[Mode]) -> Result<()> {
    for held in modes {
        for asked in modes {
            let outcome = hand_over(first, second, (*held, *asked), modes.len() > 1).await;
            outcome.map_err(|cause| format!("{:?} behind {:?}: {cause}", asked.0, held.0))?;
        }
    }

    let mut evicted = first.start(MODES[0])?;
    let token = evicted.token().await?.to_string();
    second.expect(0, &[second.evicts_at_once, &["job", "--token", &token]].concat()).await?;
    evicted.end(LOST).await?;
    // A release records no eviction, so today's holder takes it for a loss of data.
    today.expect(0, &["resume"]).await?;

    let counter = first.folder.path().join("count");
    std::fs::write(&counter, "0")?;
    let add = ["run", "job", "--", "sh", "-c", "n=$(cat count); sleep 0.02; echo $((n + 1)) >count"];
    try_join_all([first, second].repeat(8).into_iter().map(|build| build.expect(0, &add))).await?;
    ensure(std::fs::read_to_string(counter)?.trim() == "16", "a mixed crowd lost an update")?;

    first.expect(0, &["check"]).await?;
    second.expect(0, &["check"]).await?;
    ensure(first.list().await?.is_empty() && second.list().await?.is_empty(), "claims are left")
}

/// `first` takes the lock until `second` has to wait, or twice if it never would, and then lets it go.
async fn hand_over(
    first: &Build<'_>,
    second: &Build<'_>,
    (held, asked): (Mode, Mode),
    queues: bool,
) -> Result<()> {
    let room = held.1.min(asked.1);
    let (mut holders, mut tokens) = (Vec::new(), Vec::new());
    let attempt = [&["run", "--no-wait"], asked.0, &["job", "--", "true"]].concat();
    for count in 1..=room.min(2) {
        let mut holder = first.start(held)?;
        tokens.push(holder.token().await?);
        holders.push(holder);
        second.expect(if count < room { 0 } else { BUSY }, &attempt).await?;
    }
    ensure(second.list().await? == tokens, "the other build lists other holders")?;

    let mut next = second.start(asked)?;
    let queued = async || Ok((!queues || first.list().await?.len() > tokens.len()).then_some(()));
    eventually("the other build's claim", PATIENCE, queued).await?;
    try_join_all(holders.into_iter().map(|holder| holder.end(0))).await?;
    let token = next.token().await?;
    ensure(room > 1 || tokens.iter().all(|earlier| token > *earlier), "the token fell")?;
    next.end(0).await
}
