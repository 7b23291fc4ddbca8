//! Moves money between accounts in PostgreSQL, under locks on any CP store. See docs/money.md.
//!
//!     cargo run -p leasehold-conformance --example payments -- config/postgres.toml postgres://app@127.0.0.1/app
//!
//! The config file says where the locks are, and the URL where the money is. Each line of input is an order,
//! `KEY FROM TO AMOUNT`, such as `invoice-17 ann bob 30`, and is answered by one line. An order whose outcome is
//! unknown can be given again, to any process: its key lets it apply once.

mod transfer;

use std::process::ExitCode;

use leasehold::Locks;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio_postgres::{Client, NoTls};
use transfer::{Order, Outcome, Result, transfer};

/// A real application has this, and the fence, in its migrations.
const BANK: &str = "
    CREATE TABLE accounts (name text PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE transfers (key text PRIMARY KEY, payer text NOT NULL, payee text NOT NULL, amount bigint NOT NULL);
    INSERT INTO accounts VALUES ('ann', 1000), ('bob', 1000);";

fn parse(line: &str) -> Option<Order<'_>> {
    let [key, payer, payee, amount] = line.split_whitespace().collect::<Vec<_>>().try_into().ok()?;
    Some(Order { key, payer, payee, amount: amount.parse().ok()? })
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
        let Some(order) = parse(&line) else {
            println!("write KEY FROM TO AMOUNT");
            continue;
        };
        if bank.is_closed() {
            bank = connect(url).await?;
        }
        match transfer(&locks, &mut bank, &order).await {
            Ok(Outcome::Applied) => println!("{} applied", order.key),
            Ok(Outcome::AppliedBefore) => println!("{} applied before", order.key),
            Ok(Outcome::Declined(reason)) => println!("{} declined: {reason}", order.key),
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
