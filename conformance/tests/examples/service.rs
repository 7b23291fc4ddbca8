//! Three replicas of the service go through a rolling deploy, a kill, a freeze and an outage of the store.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use leasehold_testbed::{Deployment, Topology, block_on, unique_namespace};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{BUILT, TTL};

const PARTITIONS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE_MS: u64 = 500;

/// A line that a replica has printed.
#[derive(Clone, Debug)]
struct Line {
    replica: usize,
    millis: u64,
    job: String,
    token: u64,
    event: String,
}

impl Line {
    fn read(replica: usize, text: &str) -> Self {
        let [millis, job, token, event] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text:?}") };
        let (millis, token) = (millis.parse().unwrap(), token.parse().unwrap());
        Self { replica, millis, job: job.into(), token, event: event.into() }
    }
}

struct Fleet {
    config: NamedTempFile,
    replicas: Vec<Child>,
    printed: (Sender<Line>, Receiver<Line>),
    lines: Vec<Line>,
}

impl Fleet {
    fn new(store_table: &str) -> Self {
        let config = NamedTempFile::with_suffix(".toml").unwrap();
        std::fs::write(&config, format!("[stores.default]\n{store_table}")).unwrap();
        Self { config, replicas: Vec::new(), printed: channel(), lines: Vec::new() }
    }

    /// Replicas are numbered from 0, in the order of their starts.
    fn start(&mut self) {
        let mut child = Command::new(BUILT.join("service"))
            .arg(self.config.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (replica, sender) = (self.replicas.len(), self.printed.0.clone());
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).all(|text| sender.send(Line::read(replica, &text)).is_ok())
        });
        self.replicas.push(child);
    }

    fn signal(&self, replica: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.replicas[replica]), signal).unwrap();
    }

    fn until(&mut self, what: &str, holds: impl Fn(&[Line]) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds(&self.lines) {
            let line = self.printed.1.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            self.lines.push(line.unwrap_or_else(|_| panic!("waited in vain for {what}: {:#?}", self.lines)));
        }
    }

    /// Waits until these replicas do all the work in even shares, in terms that began after line `from`.
    fn settles_on(&mut self, replicas: &[usize], from: usize) {
        self.until(&format!("replicas {replicas:?} to share the work"), |lines| {
            let mut latest = BTreeMap::new();
            for line in lines[from..].iter().filter(|line| line.job != "report") {
                let known = latest.entry(line.job.as_str()).or_insert(line);
                *known = if line.token >= known.token { line } else { known };
            }
            latest.retain(|_, line| line.event == "begins" && replicas.contains(&line.replica));
            let has_relay = latest.remove("relay").is_some();
            let share = |replica: &usize| latest.values().filter(|line| line.replica == *replica).count();
            let even = PARTITIONS / replicas.len()..=PARTITIONS.div_ceil(replicas.len());
            has_relay
                && latest.len() == PARTITIONS
                && replicas.iter().all(|replica| even.contains(&share(replica)))
        });
    }

    fn reports_again(&mut self) {
        let from = self.lines.len();
        self.until("a report", |lines| lines[from..].iter().any(|line| line.job == "report"));
    }

    /// A job's lines, by token.
    fn lines_of(&self, job: &str) -> Vec<&Line> {
        let mut lines: Vec<_> = self.lines.iter().filter(|line| line.job == job).collect();
        lines.sort_by_key(|line| line.token);
        lines
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for child in &mut self.replicas {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

fn standing_jobs() -> impl Iterator<Item = String> {
    (0..PARTITIONS).map(|index| format!("partition-{index}")).chain(["relay".into()])
}

fn deploy(fleet: &mut Fleet) {
    for old in 0..3 {
        fleet.start();
        fleet.settles_on(&[old, old + 1, old + 2, old + 3], 0);
        fleet.signal(old, Signal::TERM);
        assert!(fleet.replicas[old].wait().unwrap().success());
        fleet.settles_on(&[old + 1, old + 2, old + 3], 0);
    }
    fleet.reports_again();
    for job in standing_jobs() {
        for pair in fleet.lines_of(&job)[1..].chunks(2) {
            let [stop, next] = pair else { panic!("{job} has no successor: {pair:?}") };
            assert!(stop.event == "stops" && next.event == "begins", "{pair:?}");
            assert!((stop.millis..=stop.millis + LONGEST_PAUSE_MS).contains(&next.millis), "{pair:?}");
        }
    }
    let reports = fleet.lines_of("report");
    let ticks: Vec<_> = reports.iter().map(|line| &line.event).collect();
    assert!(ticks.windows(2).all(|pair| pair[0] != pair[1]), "a tick ran twice: {ticks:?}");
}

fn goes_through_it_all(topology: Topology) {
    let servers = block_on(Deployment::start(topology)).unwrap();
    let mut fleet = Fleet::new(&servers.store_table(&unique_namespace(), TTL));
    for started in [&[0][..], &[0, 1], &[0, 1, 2]] {
        fleet.start();
        fleet.settles_on(started, 0);
    }
    deploy(&mut fleet);

    fleet.signal(3, Signal::KILL);
    fleet.settles_on(&[4, 5], 0);
    fleet.start();
    fleet.settles_on(&[4, 5, 6], 0);

    fleet.signal(4, Signal::STOP);
    fleet.settles_on(&[5, 6], 0);
    fleet.reports_again();
    fleet.signal(4, Signal::CONT);
    fleet.settles_on(&[4, 5, 6], 0);

    servers.member(0).freeze();
    std::thread::sleep(TTL + TTL / 3);
    fleet.lines.extend(fleet.printed.1.try_iter());
    servers.member(0).thaw();
    fleet.settles_on(&[4, 5, 6], fleet.lines.len());
    fleet.reports_again();

    for job in standing_jobs() {
        let mut begins = fleet.lines_of(&job);
        begins.retain(|line| line.event == "begins");
        let rises = |pair: &[&Line]| pair[0].token < pair[1].token && pair[0].millis <= pair[1].millis;
        assert!(begins.windows(2).all(rises), "{job} was not fenced: {begins:#?}");
    }
}

#[test]
fn on_redis() {
    goes_through_it_all(Topology::redis());
}

#[test]
fn on_etcd() {
    goes_through_it_all(Topology::etcd(1));
}
