//! The floor and the peers on PostgreSQL, all with prepared statements.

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

struct Advisory {
    pool: Arc<Pool>,
    name: String,
    held: Option<Prepared>,
}

/// A connection, with its statements to lock and to unlock.
type Prepared = (Client, [Statement; 2]);

struct Pool {
    free: Semaphore,
    idle: Mutex<Vec<Prepared>>,
}

/// An insert and a delete.
pub async fn floor(address: &str, names: &[String]) -> Result<Lockers> {
    let table = "floor (name text PRIMARY KEY)";
    let lock = "INSERT INTO floor VALUES ($1) ON CONFLICT DO NOTHING";
    polled(address, names, table, [lock, "DELETE FROM floor WHERE name = $1"]).await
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
    polled(address, names, table, [&lock, "UPDATE peer SET lock_until = now() WHERE name = $1"]).await
}

/// A session's advisory lock, which has no lease and no token. It keeps a connection while it waits and holds.
pub async fn advisory(address: &str, names: &[String]) -> Result<Lockers> {
    let statements = [
        "SELECT pg_advisory_lock(hashtextextended($1, 0))",
        "SELECT pg_advisory_unlock(hashtextextended($1, 0))",
    ];
    let pool = Pool::open(address, names.len(), "", statements).await?;
    Ok(each(names, |name| Advisory { pool: pool.clone(), name: name.into(), held: None }))
}

async fn polled(address: &str, names: &[String], table: &str, statements: [&str; 2]) -> Result<Lockers> {
    let set_up = format!("CREATE TABLE IF NOT EXISTS {table}");
    let pool = Pool::open(address, names.len(), &set_up, statements).await?;
    Ok(each(names, |name| Polled { pool: pool.clone(), name: name.into() }))
}

impl Pool {
    async fn open(address: &str, tasks: usize, set_up: &str, [lock, unlock]: [&str; 2]) -> Result<Arc<Self>> {
        let mut idle = Vec::new();
        for _ in 0..tasks.min(POOL) {
            let (client, connection) =
                tokio_postgres::connect(&format!("postgres://app@{address}"), NoTls).await?;
            tokio::spawn(connection);
            client.batch_execute(set_up).await?;
            let statements = [client.prepare(lock).await?, client.prepare(unlock).await?];
            idle.push((client, statements));
        }
        Ok(Arc::new(Self { free: Semaphore::new(idle.len()), idle: Mutex::new(idle) }))
    }

    async fn take(&self) -> Result<Prepared> {
        self.free.acquire().await?.forget();
        Ok(self.idle.lock().await.pop().ok_or("a connection was lost")?)
    }

    async fn put(&self, connection: Prepared) {
        self.idle.lock().await.push(connection);
        self.free.add_permits(1);
    }
}

impl Polled {
    async fn changes_a_row(&self, statement: usize) -> Result<bool> {
        let (client, statements) = self.pool.take().await?;
        let rows = client.execute(&statements[statement], &[&self.name]).await;
        self.pool.put((client, statements)).await;
        Ok(rows? == 1)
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

#[async_trait]
impl Locker for Advisory {
    async fn lock(&mut self) -> Result<()> {
        let (client, [lock, _]) = self.held.insert(self.pool.take().await?);
        client.execute(&*lock, &[&self.name]).await?;
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        let (client, statements) = self.held.take().ok_or("not locked")?;
        let was_held: bool = client.query_one(&statements[1], &[&self.name]).await?.try_get(0)?;
        self.pool.put((client, statements)).await;
        if was_held { Ok(()) } else { Err("not locked".into()) }
    }
}
