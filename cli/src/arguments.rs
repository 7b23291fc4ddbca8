//! The command line and its help.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand, ValueHint, value_parser};
use clap_complete::Shell;
use leasehold::{MAX_LABEL_BYTES, MAX_NAME_BYTES, MAX_PARTITIONS, MAX_PERMITS, Mode, Token};

use crate::failure::status;

/// Keeps sums of times far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The most characters of an argument that an error repeats.
const LONGEST_QUOTE: usize = 80;

/// flock for a cluster: run a command under a lock in Redis, etcd, ZooKeeper or PostgreSQL
#[derive(Parser)]
#[command(
    name = "leasehold",
    version,
    after_help = "\
Examples:
  leasehold --url redis://localhost check
  leasehold --url redis://localhost run --no-wait backup -- ./backup.sh
  leasehold --config locks.toml list

Exit status:
  2   bad usage          75  busy                 77  credentials refused
  69  store unavailable  76  the lock was lost    78  bad config"
)]
pub struct Arguments {
    #[command(flatten)]
    pub source: Source,
    #[command(subcommand)]
    pub action: Action,
}

/// Where the config is. The variables are read later, since a flag beats both of them.
#[derive(Args)]
pub struct Source {
    /// The config file, TOML or YAML [env: LEASEHOLD_CONFIG]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 101)]
    pub config: Option<PathBuf>,
    /// The store, in place of a file, such as redis://localhost [env: LEASEHOLD_URL]
    #[arg(long, global = true, display_order = 100)]
    pub url: Option<OsString>,
    /// The part of the file that is the config, such as app.locks [env: LEASEHOLD_SECTION]
    #[arg(long, global = true, value_name = "KEY", display_order = 102)]
    pub section: Option<String>,
}

impl Arguments {
    /// Exits on bad usage. What it then quotes of the arguments is short, and no URL: that may hold a password.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
                let Some(ContextValue::String(text)) = error.get(kind) else { continue };
                let end = text.find("://").or(text.char_indices().nth(LONGEST_QUOTE).map(|(end, _)| end));
                if let Some(start) = end.map(|end| format!("{}…", &text[..end])) {
                    error.insert(kind, ContextValue::String(start));
                    error.remove(ContextKind::Suggested);
                }
            }
            error.exit()
        })
    }
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock, and stop it before the lock can be lost
    #[command(after_help = "\
The command also gets LEASEHOLD_NAME and LEASEHOLD_FENCING_TOKEN in its environment.

Examples:
  leasehold run migrate -- ./migrate up                        wait for the lock, then run
  leasehold run --once-per 24h nightly -- ./report             run on one host of many
  leasehold run --permits 3 --wait 10m exports -- ./export     at most three at a time

Exit status: the command's, or 128 + its signal; 126 or 127 if it could not be run;
75 busy, 76 lock lost, 69 store unavailable, 77 credentials refused, 78 bad config, 2 bad usage.")]
    Run(RunOptions),
    /// Keep a command running on one host, or one for each partition across the hosts, until TERM
    #[command(after_help = "\
A command that ends is started again, here or elsewhere. It gets LEASEHOLD_NAME and
LEASEHOLD_FENCING_TOKEN, and with --partitions LEASEHOLD_PARTITION, from 0.

Examples:
  leasehold keep outbox -- ./relay
  leasehold keep --partitions 16 orders -- ./consume")]
    Keep {
        /// Share this many commands evenly among the hosts
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
        partitions: Option<u32>,
        #[command(flatten)]
        job: JobOptions,
    },
    /// Run a command on one host at each tick of a cron expression, until TERM
    #[command(after_help = "\
A tick that fails is tried again until the next is due. The command gets LEASEHOLD_NAME,
LEASEHOLD_FENCING_TOKEN, and LEASEHOLD_TICK in RFC 3339.

Examples:
  leasehold schedule --zone Europe/Berlin '30 2 * * *' report -- ./report")]
    Schedule {
        /// The time zone that CRON is read in
        #[arg(long, default_value = "UTC")]
        zone: String,
        /// Five fields, or six with seconds first
        cron: String,
        #[command(flatten)]
        job: JobOptions,
    },
    /// Show who holds and who awaits locks, and marks, schedules and pauses
    #[command(after_help = "\
Examples:
  leasehold list payments/
  leasehold list --json | jq -r '.[] | select(.granted) | .host'")]
    List {
        /// Only names that start with this
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
        /// Print a JSON array instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Remove one claim, such as that of a stuck holder, or the mark of --once-per
    #[command(after_help = "\
It waits until the holder has stopped and the claim is gone, which takes up to a TTL.
Exits 1 if the lock has no claim with that token, or no mark.

Examples:
  leasehold list import/3
  leasehold evict import/3 --token 4711
  leasehold evict nightly --mark")]
    Evict {
        /// The lock
        #[arg(value_parser = name)]
        name: String,
        /// The claim's token, as `list` shows it
        #[arg(long, required_unless_present = "mark")]
        token: Option<Token>,
        /// Remove the claim at once. If its holder is alive, the lock has two until that one notices
        #[arg(long, conflicts_with = "mark")]
        now: bool,
        /// Remove the mark instead, so that the next run is not skipped
        #[arg(long, conflicts_with = "token")]
        mark: bool,
    },
    /// End the pause of each store that has lost data
    #[command(after_help = "\
Such a store grants nothing until every lease that it may have lost has ended. End that
sooner only if no holder of a lost lock can still be working.

Examples:
  leasehold resume")]
    Resume,
    /// Give each namespace the layout whose tokens rise through a restore or a change of store
    #[command(after_help = "\
`check` says when it is due. It cannot be undone, and shuts clients of earlier releases out.

Examples:
  leasehold --config locks.toml upgrade")]
    Upgrade,
    /// Finish moving a prefix to another store, once every client has the route with `from`
    #[command(after_help = "\
It shuts clients of the old config out, and waits for their claims to end. It is safe to
interrupt and to repeat.

Examples:
  leasehold --config moving.toml cutover payments/
  leasehold --config moving.toml cutover --wait 5m ''    the route with an empty prefix
  leasehold --config moving.toml cutover --abandon payments/")]
    Cutover {
        /// Exit 75, naming those left, if the old config still has claims after this long
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        wait: Option<Duration>,
        /// Give the move up, and leave the locks in the old store
        #[arg(long, conflicts_with = "wait")]
        abandon: bool,
        /// The prefix of a route with `from`
        prefix: String,
    },
    /// Validate the config, take a scratch lock in each store, and report what endangers locks
    #[command(after_help = "\
Exits 0 if locks work, even with warnings; otherwise 69, 77 or 78.

Examples:
  leasehold --config locks.toml check && ./deploy
  leasehold --config locks.toml check --json | jq '.stores[].findings'")]
    Check {
        /// Print one JSON object, whatever the outcome
        #[arg(long)]
        json: bool,
    },
    /// Test each store against the promises, in throwaway namespaces
    #[command(after_help = "\
It runs the conformance cases that need no control of the server, and touches none of your locks.
Exits 1 if a promise was broken.

Examples:
  leasehold --config locks.toml verify")]
    Verify,
    /// Print SQL to run in PostgreSQL. It needs no config
    #[command(after_help = "\
Examples:
  leasehold sql fence | psql \"$DATABASE_URL\"
  leasehold sql postgres > migrations/leasehold.sql")]
    Sql {
        /// What it makes
        script: crate::sql::Script,
    },
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  leasehold completions bash > ~/.local/share/bash-completion/completions/leasehold")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// The options of `run`.
#[derive(Args)]
pub struct RunOptions {
    /// Give up if the lock is not granted within this long, such as 30s [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// Give up at once if the lock is busy. A pause after lost data is waited out
    #[arg(short, long, conflicts_with = "wait")]
    no_wait: bool,
    /// Share the lock with other readers
    #[arg(long)]
    shared: bool,
    /// Take one of N permits
    #[arg(long, value_name = "N", conflicts_with = "shared")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_PERMITS)))]
    permits: Option<u32>,
    /// Have the command stopped by this long after the grant, and exit 76
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub max_hold: Option<Duration>,
    /// Keep the lock until this long after the grant, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub at_least: Option<Duration>,
    /// Skip the command, as if the lock were busy, if it succeeded within this period, less a tenth or 5m
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    #[arg(conflicts_with_all = ["shared", "permits", "at_least"])]
    pub once_per: Option<Duration>,
    /// The exit status if the lock is busy; 0 also silences the message
    #[arg(long, value_name = "N", default_value_t = status::BUSY)]
    pub busy_exit_code: u8,
    #[command(flatten)]
    pub job: JobOptions,
}

/// What `run`, `keep` and `schedule` have in common.
#[derive(Args)]
pub struct JobOptions {
    /// The time from TERM to KILL, up to a third of the TTL [default: a tenth]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub kill_after: Option<Duration>,
    /// What `list` shows beside the claim [default: this action and the program's name]
    #[arg(long, value_name = "TEXT", value_parser = label)]
    label: Option<String>,
    /// The lock: any text of 1 to 512 bytes
    #[arg(value_parser = name)]
    pub name: String,
    /// The program and its arguments
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

impl JobOptions {
    /// The default has only the program's file name. Its arguments may be secret, and stay out of the store.
    pub fn label_or_default(&self, action: &str) -> String {
        if let Some(label) = &self.label {
            return label.clone();
        }
        let program = self.command.first().and_then(|program| Path::new(program).file_name());
        let mut label = format!("{action} {}", program.unwrap_or_default().display());
        while label.len() > MAX_LABEL_BYTES {
            label.pop();
        }
        label
    }
}

impl RunOptions {
    pub fn wait(&self) -> Option<Duration> {
        self.wait.or(self.no_wait.then_some(Duration::ZERO))
    }

    pub fn mode(&self) -> Mode {
        match self.permits {
            Some(count) => Mode::Permits(count),
            None if self.shared => Mode::Shared,
            None => Mode::Exclusive,
        }
    }
}

fn name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=MAX_NAME_BYTES => Ok(text.into()),
        bytes => Err(format!("a lock's name is 1 to {MAX_NAME_BYTES} bytes, not {bytes}")),
    }
}

fn label(text: &str) -> Result<String, String> {
    match text.len() {
        ..=MAX_LABEL_BYTES => Ok(text.into()),
        bytes => Err(format!("a label is at most {MAX_LABEL_BYTES} bytes, not {bytes}")),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    match leasehold::parse_duration(text) {
        Ok(duration) if duration > LONGEST => Err("it must be under 100 years".into()),
        parsed => parsed.map_err(|cause| cause.to_string().chars().take(2 * LONGEST_QUOTE).collect()),
    }
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "it must be above zero".into())
}
