//! Moves money between two accounts in SQLite, under two locks on a CP store. A holder is paused past its lease,
//! and the database refuses its late write by its token. On a store that is not CP, the request is refused.
//!
//!     cargo run --example transfer --features etcd -- config/etcd.toml

use std::env;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use leasehold::{ErrorKind, Locks, MultiGuard};
use rusqlite::{Connection, OptionalExtension};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

type Error = Box<dyn std::error::Error>;

const ANN: &str = "payments/account/ann";
const BOB: &str = "payments/account/bob";

/// Takes `amount` from Ann and gives it to Bob. Returns `false` if a later holder has been at either account.
fn transfer(
    bank: &mut Connection,
    guard: &MultiGuard,
    amount: i64,
    between: impl FnOnce(),
) -> Result<bool, Error> {
    let mut balances = Vec::new();
    for (account, change) in [(ANN, -amount), (BOB, amount)] {
        let token = i64::from(guard.token(account).ok_or("the account is not locked")?);
        // The read records the token too, so that no earlier holder can write between it and the write.
        let read = "UPDATE accounts SET token = ?2 WHERE name = ?1 AND token <= ?2 RETURNING balance";
        match bank.query_row(read, (account, token), |row| row.get::<_, i64>(0)).optional()? {
            Some(balance) => balances.push((account, token, balance + change)),
            None => return Ok(false),
        }
    }
    between();
    let transaction = bank.transaction()?;
    for row in balances {
        if transaction.execute("UPDATE accounts SET balance = ?3 WHERE name = ?1 AND token = ?2", row)? == 0 {
            return Ok(false);
        }
    }
    transaction.commit()?;
    Ok(true)
}

async fn lock_accounts(locks: &Locks) -> leasehold::Result<MultiGuard> {
    locks.request_all([ANN, BOB]).require_cp().acquire().await
}

/// The second process. It stops dead between its read and its write, as in a long pause of its machine.
async fn paused_holder(locks: &Locks, database: &Path) -> Result<(), Error> {
    let guard = lock_accounts(locks).await?;
    let written = transfer(&mut Connection::open(database)?, &guard, 100, || {
        println!("pausing");
        let _ = kill_process(getpid(), Signal::STOP);
    })?;
    println!("written: {written}, held: {}", guard.is_held());
    Ok(())
}

async fn demonstrate(locks: &Locks, config: &Path) -> Result<(), Error> {
    match lock_accounts(locks).await {
        Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {
            println!("no money is moved: {refusal}");
            return Ok(());
        }
        guard => guard?.release().await?,
    }
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("bank.db");
    let mut bank = Connection::open(&database)?;
    bank.execute("CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INTEGER, token INTEGER)", ())?;
    bank.execute("INSERT INTO accounts VALUES (?1, 1000, 0), (?2, 0, 0)", (ANN, BOB))?;

    let mut command = Command::new(env::current_exe()?);
    let mut holder = command.arg(config).arg(&database).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut says = BufReader::new(holder.stdout.take().ok_or("no pipe")?).lines();
    says.next_line().await?.ok_or("the first holder ended early")?;
    println!("the first holder has read the balances and is paused; waiting for its lease to end");

    let guard = lock_accounts(locks).await?;
    let written = transfer(&mut bank, &guard, 30, || {})?;
    guard.release().await?;
    println!("the second holder moves 30; written: {written}");

    kill_process(
        holder.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or("no process")?,
        Signal::CONT,
    )?;
    let late = says.next_line().await?.unwrap_or_default();
    println!("the first holder wakes and moves 100; {late}");
    holder.wait().await?;

    let balance =
        |account| bank.query_row("SELECT balance FROM accounts WHERE name = ?1", [account], |row| row.get(0));
    let balances: (i64, i64) = (balance(ANN)?, balance(BOB)?);
    println!("the balances are {balances:?}");
    if balances == (970, 30) && late == "written: false, held: false" {
        Ok(())
    } else {
        Err("money went astray".into())
    }
}

async fn run() -> Result<(), Error> {
    let config = env::args_os().nth(1).unwrap_or("config/memory.toml".into());
    let locks = Locks::from_file(&config).await?;
    match env::args_os().nth(2) {
        Some(database) => paused_holder(&locks, database.as_ref()).await,
        None => demonstrate(&locks, config.as_ref()).await,
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    run().await.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
