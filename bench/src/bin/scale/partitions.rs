//! A fleet shares partitions whose work stops at once. It is left alone, and then one more replica joins.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold::Locks;
use leasehold_bench::Result;
use leasehold_bench::server::{Server, TTL};

pub const HEADING: &str = "| store | partitions | replicas | requests a second, each | server, % of a core | a join settles, s | moved |";

const PATIENCE: Duration = Duration::from_secs(120);

/// Who works on what.
#[derive(Default)]
struct Board {
    owners: HashMap<u32, u32>,
    terms: usize,
}

#[derive(Clone, Default)]
struct Fleet(Arc<Mutex<Board>>);

impl Fleet {
    fn board(&self) -> std::sync::MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn start(&self, server: &Server, replica: u32, count: u32) -> Result<Locks> {
        let (locks, fleet) = (server.locks(TTL).await?, self.clone());
        tokio::spawn(locks.partitions("orders", count).run(move |index, term| {
            let fleet = fleet.clone();
            async move {
                fleet.board().terms += 1;
                fleet.board().owners.insert(index, replica);
                term.stopping().await;
                fleet.board().owners.remove(&index);
            }
        }));
        Ok(locks)
    }

    fn is_even(&self, replicas: u32, count: u32) -> bool {
        let mut shares = vec![0; replicas as usize];
        for owner in self.board().owners.values() {
            shares[*owner as usize] += 1;
        }
        let even = count / replicas..=count.div_ceil(replicas);
        shares.iter().sum::<u32>() == count && shares.iter().all(|share| even.contains(share))
    }

    async fn settle(&self, replicas: u32, count: u32) -> Result<()> {
        let began = Instant::now();
        while !self.is_even(replicas, count) {
            if began.elapsed() > PATIENCE {
                return Err(format!("{count} partitions did not settle on {replicas} replicas").into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

/// The fleet has `replicas` after the join, and 20 or 200 partitions for each.
pub async fn measure(server: &Server, replicas: u32) -> Result<()> {
    let (steady, length) = (replicas.max(2) - 1, TTL / 2);
    for count in [20, 200].map(|each| each * (steady + 1)) {
        let fleet = Fleet::default();
        let mut clients =
            try_join_all((0..steady).map(|replica| fleet.start(server, replica, count))).await?;
        fleet.settle(steady, count).await?;

        let (requests, work) = (server.requests().await?, server.processor_time()?);
        tokio::time::sleep(length).await;
        let rate = (server.requests().await? - requests) as f64 / length.as_secs_f64() / f64::from(steady);
        let load = 100.0 * (server.processor_time()? - work).div_duration_f64(length);

        let (terms, began) = (fleet.board().terms, Instant::now());
        clients.push(fleet.start(server, steady, count).await?);
        fleet.settle(steady + 1, count).await?;
        let (settling, moved) = (began.elapsed().as_secs_f64(), fleet.board().terms - terms);
        println!(
            "| {:?} | {count} | {} | {rate:.1} | {load:.1} | {settling:.2} | {moved} |",
            server.store,
            steady + 1
        );
        try_join_all(clients.iter().map(|locks| locks.close_within(PATIENCE))).await?;
    }
    Ok(())
}
