//! The payments example in several processes, which are frozen and killed, and whose locks are evicted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Locks;
use leasehold_testbed::{Deployment, Result, Topology};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

const ACCOUNTS: [&str; 4] = ["ann", "bob", "cy", "di"];
const OPENING: i64 = 1_000_000;
const WORKERS: usize = 3;
const TTL: Duration = Duration::from_secs(2);
const ROUNDS: usize = 24;

struct Run {
    config: PathBuf,
    url: String,
    bank: Client,
    operator: Locks,
    workers: [RefCell<Option<Child>>; WORKERS],
    /// The balances if each order that has been given applies once.
    expected: RefCell<BTreeMap<String, i64>>,
    retries: Cell<usize>,
    over: Cell<bool>,
}

impl Run {
    /// Gives one worker orders, each until its outcome is known, and replaces the worker when it is killed.
    async fn feed(&self, seat: usize) -> Result<()> {
        let (mut rng, mut pending) = (fastrand::Rng::with_seed(seat as u64), None);
        loop {
            let mut command = Command::new(crate::BUILT.join("payments"));
            command.arg(&self.config).arg(&self.url).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut worker = command.kill_on_drop(true).spawn()?;
            let mut orders = worker.stdin.take().ok_or("no pipe")?;
            let mut answers = BufReader::new(worker.stdout.take().ok_or("no pipe")?).lines();
            self.workers[seat].replace(Some(worker));
            loop {
                match pending {
                    Some(_) => self.retries.update(|retries| retries + 1),
                    None if self.over.get() => return Ok(()),
                    None => {}
                }
                let order: &String = pending.get_or_insert_with(|| self.order(&mut rng));
                let _ = orders.write_all(order.as_bytes()).await;
                let Some(answer) = answers.next_line().await? else { break };
                match answer.split(' ').nth(1) {
                    Some("applied") => pending = None,
                    Some("unknown,") => {}
                    _ => return Err(format!("a worker said {answer:?}").into()),
                }
            }
        }
    }

    fn order(&self, rng: &mut fastrand::Rng) -> String {
        let mut accounts = ACCOUNTS;
        rng.shuffle(&mut accounts);
        let ([payer, payee, ..], amount) = (accounts, rng.i64(1..100));
        for (account, change) in [(payer, -amount), (payee, amount)] {
            *self.expected.borrow_mut().entry(account.into()).or_insert(OPENING) += change;
        }
        format!("{:x} {payer} {payee} {amount}\n", rng.u64(..))
    }

    fn signal(&self, seat: usize, signal: Signal) -> Result<()> {
        let id = self.workers[seat].borrow().as_ref().and_then(Child::id);
        Ok(kill_process(id.and_then(|id| Pid::from_raw(id.cast_signed())).ok_or("no worker")?, signal)?)
    }

    async fn balances(&self) -> Result<BTreeMap<String, i64>> {
        let rows = self.bank.query("SELECT name, balance FROM accounts", &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn booked(&self) -> Result<i64> {
        Ok(self.bank.query_one("SELECT count(*) FROM transfers", &[]).await?.get(0))
    }

    async fn evict_holders(&self) -> Result<()> {
        for claim in self.operator.list("payments/").next_page().await?.into_iter().flatten() {
            if claim.granted {
                self.operator.evict_now(&claim.name, claim.token).await?;
            }
        }
        Ok(())
    }

    /// Freezes a worker and evicts the holders. Now and then the worker is killed, or stays frozen past its lease.
    async fn strike(&self, rounds: usize) -> Result<()> {
        for round in 0..rounds {
            let (seat, booked) = (round % WORKERS, self.booked().await?);
            while self.booked().await? < booked + 3 {
                sleep(Duration::from_millis(10)).await;
            }
            self.signal(seat, Signal::STOP)?;
            self.evict_holders().await?;
            sleep(if round % ROUNDS == 4 { TTL + TTL / 4 } else { Duration::from_millis(60) }).await;
            self.signal(seat, if round % 8 == 7 { Signal::KILL } else { Signal::CONT })?;
            let total: i64 = self.balances().await?.values().sum();
            if total != OPENING * 4 {
                return Err(format!("the total has changed to {total}").into());
            }
        }
        self.over.set(true);
        Ok(())
    }
}

/// With the locks on these servers, or else beside the money. `alteration` runs after the fence is made.
async fn transfer_under_faults(locks: Option<Topology>, alteration: &str, rounds: usize) -> Result<()> {
    std::sync::LazyLock::force(&crate::BUILT);
    let money = Deployment::start(Topology::postgres()).await?;
    let locks = if let Some(topology) = locks { Some(Deployment::start(topology).await?) } else { None };
    let config = money.member(0).folder().join("locks.toml");
    let store = locks.as_ref().unwrap_or(&money).store_table("bank", TTL);
    std::fs::write(&config, format!("[stores.default]\n{store}"))?;
    let url = format!("postgres://app@{}/app", money.member(0).address());

    let mut first = Command::new(crate::BUILT.join("payments"));
    crate::printed(first.arg(&config).arg(&url).stdin(Stdio::null()).output().await?);
    let bank = money.member(0).postgres().await?;
    bank.batch_execute(&format!("TRUNCATE accounts; {alteration}")).await?;
    bank.execute("INSERT INTO accounts SELECT unnest($1::text[]), $2", &[&&ACCOUNTS[..], &OPENING]).await?;

    let (operator, workers, expected) =
        (Locks::from_file(&config).await?, Default::default(), RefCell::default());
    let run = Run { config, url, bank, operator, workers, expected, retries: 0.into(), over: false.into() };
    let work =
        async { tokio::try_join!(try_join_all((0..WORKERS).map(|seat| run.feed(seat))), run.strike(rounds)) };
    timeout(Duration::from_secs(120), work).await??;
    println!("{} transfers, {} retries", run.booked().await?, run.retries.get());
    assert_eq!(run.balances().await?, run.expected.take(), "each order applies once");
    assert!(run.retries.get() > 0, "no outcome was unknown");
    Ok(())
}

#[tokio::test]
async fn money_is_safe_under_locks_on_every_cp_store() -> Result<()> {
    let stores = [None, Some(Topology::etcd(1)), Some(Topology::zookeeper(1))];
    try_join_all(stores.map(|locks| transfer_under_faults(locks, "", ROUNDS))).await.map(drop)
}

#[tokio::test]
async fn without_the_fence_the_total_changes() {
    let no_fence = "CREATE OR REPLACE FUNCTION leasehold_fence(name text, token bigint) RETURNS void
                    LANGUAGE sql AS 'SELECT'";
    let failure = transfer_under_faults(None, no_fence, usize::MAX).await.unwrap_err().to_string();
    assert!(failure.contains("the total has changed"), "{failure}");
}
