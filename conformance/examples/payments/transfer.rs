//! One payment. From here on this file is the code of docs/money.md, and a test holds the two equal.

use std::time::Duration;

use leasehold::{Locks, Tokens};
use tokio_postgres::Client;

/// After any error the outcome is unknown. Give the same order again.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Order<'a> {
    /// Names the payment, so that it applies once however often it is given.
    pub key: &'a str,
    pub payer: &'a str,
    pub payee: &'a str,
    pub amount: i64,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Applied,
    AppliedBefore,
    Declined(&'static str),
}

pub async fn transfer(locks: &Locks, bank: &mut Client, order: &Order<'_>) -> Result<Outcome> {
    if order.amount <= 0 || order.payer == order.payee {
        return Ok(Outcome::Declined("it needs two accounts and a positive amount"));
    }
    let names = [order.payer, order.payee].map(|account| format!("payments/account/{account}"));
    let guard = locks.request_all(names).require_cp().wait(Duration::from_secs(10)).acquire().await?;
    let outcome = book(bank, &guard.tokens(), order).await;
    // The commit decides. A lock that turns out to be lost takes nothing back.
    let _ = guard.release().await;
    outcome
}

async fn book(bank: &mut Client, tokens: &Tokens, order: &Order<'_>) -> Result<Outcome> {
    let Order { key, payer, payee, amount } = order;
    // It rolls back when it is dropped: on an early return, and when this future is cancelled.
    let transaction = bank.transaction().await?;
    let settings = "SET LOCAL synchronous_commit = on;
                    SET LOCAL idle_in_transaction_session_timeout = '2s';
                    SET LOCAL lock_timeout = '3s'";
    transaction.batch_execute(settings).await?;
    // Before any read. The tokens come in the order of their names, so two transfers cannot deadlock.
    for (name, token) in tokens.iter() {
        transaction.execute("SELECT leasehold_fence($1, $2)", &[&name, &i64::from(token)]).await?;
    }

    let record = "INSERT INTO transfers (key, payer, payee, amount) VALUES ($1, $2, $3, $4)
                  ON CONFLICT (key) DO NOTHING";
    if transaction.execute(record, &[key, payer, payee, amount]).await? == 0 {
        let same = "SELECT FROM transfers WHERE key = $1 AND payer = $2 AND payee = $3 AND amount = $4";
        if transaction.query_opt(same, &[key, payer, payee, amount]).await?.is_none() {
            return Ok(Outcome::Declined("its key names another payment"));
        }
        // The first commit may have reached no standby. This one has the fence's write, so it waits for one.
        transaction.commit().await?;
        return Ok(Outcome::AppliedBefore);
    }

    for (account, change) in [(payer, -amount), (payee, *amount)] {
        let row = transaction.query_opt("SELECT balance FROM accounts WHERE name = $1", &[account]).await?;
        let Some(row) = row else { return Ok(Outcome::Declined("no such account")) };
        let Some(balance @ 0..) = row.try_get::<_, i64>(0)?.checked_add(change) else {
            return Ok(Outcome::Declined("the balance does not allow it"));
        };
        transaction.execute("UPDATE accounts SET balance = $2 WHERE name = $1", &[account, &balance]).await?;
    }
    transaction.commit().await?;
    Ok(Outcome::Applied)
}
