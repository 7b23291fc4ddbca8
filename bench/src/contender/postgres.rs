//! The floor and the peer on PostgreSQL, both with prepared statements.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, Semaphore};
use tokio_postgres::{Client, NoTls, Statement};

use super::{Locker, Lockers, POLL, each};
use crate::Result;
use crate::server::TTL;

/// The most connections of one client.
const POOL: usize = 16;

/// Two statements on a name, each of which commits. The first changes no row if the lock is busy.
struct Polled {
    pool: Arc<Pool>,
    name: String,
}

struct Pool {
    free: Semaphore,
    idle: Mutex<Vec<(Client, [Statement; 2])>>,
}

/// An insert and a delete.
pub async fn floor(address: &str, names: &[String]) -> Result<Lockers> {
    let table = "floor (name text PRIMARY KEY)";
    let lock = "INSERT INTO floor VALUES ($1) ON CONFLICT DO NOTHING";
    connect(address, names, table, [lock, "DELETE FROM floor WHERE name = $1"]).await
}

/// A row for each name, which is taken over once its time has passed, as in ShedLock with `usingDbTime`.
pub async fn peer(address: &str, names: &[String]) -> Result<Lockers> {
    let table = "peer (name text PRIMARY KEY, lock_until timestamptz, locked_at timestamptz, locked_by text)";
    let lock = format!(
        "INSERT INTO peer VALUES ($1, now() + interval '{} s', now(), 'bench') ON CONFLICT (name) DO UPDATE
         SET lock_until = excluded.lock_until, locked_at = excluded.locked_at, locked_by = excluded.locked_by
         WHERE peer.lock_until <= now()",
        TTL.as_secs()
    );
    connect(address, names, table, [&lock, "UPDATE peer SET lock_until = now() WHERE name = $1"]).await
}

async fn connect(address: &str, names: &[String], table: &str, [lock, unlock]: [&str; 2]) -> Result<Lockers> {
    let mut idle = Vec::new();
    for _ in 0..names.len().min(POOL) {
        let (client, connection) =
            tokio_postgres::connect(&format!("postgres://app@{address}"), NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {table}")).await?;
        let statements = [client.prepare(lock).await?, client.prepare(unlock).await?];
        idle.push((client, statements));
    }
    let pool = Arc::new(Pool { free: Semaphore::new(idle.len()), idle: Mutex::new(idle) });
    Ok(each(names, |name| Polled { pool: pool.clone(), name: name.into() }))
}

impl Polled {
    async fn changes_a_row(&self, statement: usize) -> Result<bool> {
        let _turn = self.pool.free.acquire().await?;
        let (client, statements) = self.pool.idle.lock().await.pop().ok_or("a connection was lost")?;
        let rows = client.execute(&statements[statement], &[&self.name]).await?;
        self.pool.idle.lock().await.push((client, statements));
        Ok(rows == 1)
    }
}

#[async_trait]
impl Locker for Polled {
    async fn lock(&mut self) -> Result<()> {
        while !self.changes_a_row(0).await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        if self.changes_a_row(1).await? { Ok(()) } else { Err("not locked".into()) }
    }
}
