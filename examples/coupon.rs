//! Many workers race to redeem one coupon: without a lock it is redeemed many times, and with one, once.
//!
//!     cargo run --example coupon
//!     cargo run --example coupon --features redis -- config/redis.toml

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use leasehold::Locks;
use tokio::task::JoinSet;

const WORKERS: u32 = 50;

/// Stands in for a row in a database.
#[derive(Default)]
struct Coupon {
    redemptions: AtomicU32,
}

impl Coupon {
    /// Reads, works and writes, which is a race unless one caller runs it at a time.
    async fn redeem(&self) {
        if self.redemptions.load(SeqCst) == 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.redemptions.fetch_add(1, SeqCst);
        }
    }
}

async fn race(locks: Option<&Locks>) -> leasehold::Result<u32> {
    let coupon = Arc::new(Coupon::default());
    let mut workers = JoinSet::new();
    for _ in 0..WORKERS {
        let (coupon, locks) = (coupon.clone(), locks.cloned());
        workers.spawn(async move {
            let Some(locks) = locks else {
                coupon.redeem().await;
                return Ok(());
            };
            let guard = locks.lock("coupon/42").await?;
            coupon.redeem().await;
            guard.release().await
        });
    }
    workers.join_all().await.into_iter().collect::<leasehold::Result<()>>()?;
    Ok(coupon.redemptions.load(SeqCst))
}

async fn demonstrate() -> Result<(), Box<dyn Error>> {
    let locks = match std::env::args_os().nth(1) {
        Some(config) => Locks::from_file(config).await?,
        None => Locks::in_memory()?,
    };
    let without = race(None).await?;
    println!("without the lock, {WORKERS} workers redeemed the coupon {without} times");
    let with = race(Some(&locks)).await?;
    println!("with the lock, {WORKERS} workers redeemed the coupon {with} time");
    locks.close().await?;
    if without > 1 && with == 1 { Ok(()) } else { Err("that is not what should have happened".into()) }
}

#[tokio::main]
async fn main() -> ExitCode {
    demonstrate()
        .await
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
