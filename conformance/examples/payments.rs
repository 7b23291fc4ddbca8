//! Moves money between accounts in PostgreSQL, under locks on any CP store. See docs/money.md.
//!
//!     cargo run -p leasehold-conformance --example payments -- config/postgres.toml postgres://app@127.0.0.1/app
//!
//! The config file says where the locks are, and the URL where the money is. Each line of input is an order,
//! `KEY FROM TO AMOUNT`, such as `invoice-17 ann bob 30`, and is answered by one line. An order whose outcome is
//! unknown can be given again, to any process: its key lets it apply once.

use std::process::ExitCode;
use std::time::Duration;

use leasehold::{Locks, Tokens};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio_postgres::{Client, NoTls};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A real application has this, and the fence, in its migrations.
const BANK: &str = "
    CREATE TABLE accounts (name text PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE transfers (key text PRIMARY KEY, payer text NOT NULL, payee text NOT NULL, amount bigint NOT NULL);
    INSERT INTO accounts VALUES ('ann', 1000), ('bob', 1000);";

struct Order<'a> {
    key: &'a str,
    payer: &'a str,
    payee: &'a str,
    amount: i64,
}

impl<'a> Order<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [key, payer, payee, amount] = line.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
        let amount = amount.parse().ok().filter(|amount| *amount > 0 && payer != payee)?;
        Some(Self { key, payer, payee, amount })
    }
}

async fn transfer(locks: &Locks, bank: &mut Client, order: &Order<'_>) -> Result<&'static str> {
    let names = [order.payer, order.payee].map(|account| format!("payments/account/{account}"));
    let guard = locks.request_all(names).require_cp().wait(Duration::from_secs(10)).acquire().await?;
    let outcome = book(bank, &guard.tokens(), order).await;
    // The commit decides. A lock that turns out to be lost takes nothing back.
    let _ = guard.release().await;
    outcome
}

/// One transaction, which is rolled back on every early return.
async fn book(bank: &mut Client, tokens: &Tokens, order: &Order<'_>) -> Result<&'static str> {
    let Order { key, payer, payee, amount } = order;
    let transaction = bank.transaction().await?;
    // Or else this process, if it froze from here on, would hold up the next holder for as long as that lasts.
    transaction.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '2s'").await?;
    // Before any read. The tokens come in the order of their names, so two transfers cannot deadlock.
    for (name, token) in tokens.iter() {
        transaction.execute("SELECT leasehold_fence($1, $2)", &[&name, &i64::from(token)]).await?;
    }

    let record = "INSERT INTO transfers VALUES ($1, $2, $3, $4) ON CONFLICT (key) DO NOTHING";
    if transaction.execute(record, &[key, payer, payee, amount]).await? == 0 {
        return Ok("applied before");
    }
    let mut balances = Vec::new();
    for (account, change) in [(payer, -amount), (payee, *amount)] {
        let row = transaction.query_opt("SELECT balance FROM accounts WHERE name = $1", &[account]).await?;
        let Some(row) = row else { return Ok("declined: no such account") };
        match row.try_get::<_, i64>(0)?.checked_add(change) {
            Some(balance @ 0..) => balances.push((account, balance)),
            _ => return Ok("declined: the balance does not allow it"),
        }
    }
    balances.sort();
    for (account, balance) in balances {
        transaction.execute("UPDATE accounts SET balance = $2 WHERE name = $1", &[account, &balance]).await?;
    }
    transaction.commit().await?;
    Ok("applied")
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn serve() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [config, url] = &arguments[..] else {
        return Err("usage: payments LOCKS_CONFIG DATABASE_URL".into());
    };
    let (locks, mut bank) = (Locks::from_file(config).await?, connect(url).await?);
    if !locks.guarantees("payments/account/")?.is_cp() {
        return Err("money needs a CP store: etcd, ZooKeeper, or PostgreSQL with `failover` set".into());
    }
    if bank.query_one("SELECT to_regclass('accounts') IS NULL", &[]).await?.try_get(0)? {
        bank.batch_execute(&[BANK, leasehold::sql::FENCE].concat()).await?;
    }

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Some(order) = Order::parse(&line) else {
            println!("write KEY FROM TO AMOUNT, with two accounts and a positive amount");
            continue;
        };
        if bank.is_closed() {
            bank = connect(url).await?;
        }
        match transfer(&locks, &mut bank, &order).await {
            Ok(outcome) => println!("{} {outcome}", order.key),
            Err(error) => println!("{} unknown, give it again: {}", order.key, cause(&*error)),
        }
    }
    Ok(locks.close().await?)
}

fn cause(error: &dyn std::error::Error) -> String {
    error.source().unwrap_or(error).to_string().replace('\n', " ")
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve().await else { return ExitCode::SUCCESS };
    eprintln!("{}", cause(&*error));
    ExitCode::FAILURE
}
