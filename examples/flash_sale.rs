//! Two instances of an HTTP service sell limited stock to a crowd, and never oversell.
//!
//!     cargo run --example flash_sale -- config/memory.toml

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use leasehold::{ErrorKind, Locks};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};

type Error = Box<dyn std::error::Error + Send + Sync>;

const ITEM: &str = "stock/sneakers";
const STOCK: u32 = 100;
const BUYERS: usize = 40;

#[derive(Clone)]
struct Shop {
    locks: Locks,
    /// Stands in for a row in the database that the instances share.
    stock: Arc<AtomicU32>,
}

async fn buy(State(shop): State<Shop>) -> (StatusCode, &'static str) {
    let sale = shop.locks.request(ITEM).wait(Duration::from_millis(250)).run(|_token| async {
        let left = shop.stock.load(SeqCst).checked_sub(1)?;
        tokio::time::sleep(Duration::from_millis(5)).await;
        shop.stock.store(left, SeqCst);
        Some(())
    });
    match sale.await.and_then(|outcome| outcome.into_result()) {
        Ok(Some(())) => (StatusCode::OK, "yours"),
        Ok(None) => (StatusCode::GONE, "sold out"),
        Err(error) if error.kind() == ErrorKind::Busy => (StatusCode::TOO_MANY_REQUESTS, "too busy"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "try again later"),
    }
}

/// Starts an instance with a client of its own, and returns the URL to buy at.
async fn start_instance(config: &Path, stock: &Arc<AtomicU32>) -> Result<(String, Locks), Error> {
    let shop = Shop { locks: Locks::from_file(config).await?, stock: stock.clone() };
    // Connects now, so that no buyer's short wait is spent on that.
    shop.locks.lock(ITEM).await?.release().await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let instance = (format!("http://{}/buy", listener.local_addr()?), shop.locks.clone());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/buy", post(buy)).with_state(shop)).into_future(),
    );
    Ok(instance)
}

fn order(url: &str) -> Result<StatusCode, Error> {
    Ok(StatusCode::from_u16(minreq::post(url).with_timeout(30).send()?.status_code)?)
}

/// Buys until the stock is gone. Returns how often it bought, and how often it was turned away.
fn buyer(url: &str) -> Result<(u32, u32), Error> {
    let (mut bought, mut turned_away) = (0, 0);
    loop {
        match order(url)? {
            StatusCode::OK => bought += 1,
            StatusCode::GONE => return Ok((bought, turned_away)),
            _ if turned_away < 200 => turned_away += 1,
            status => return Err(format!("the shop keeps answering {status}").into()),
        }
    }
}

async fn demonstrate(config: &Path) -> Result<(), Error> {
    let stock = Arc::new(AtomicU32::new(STOCK));
    let instances = [start_instance(config, &stock).await?, start_instance(config, &stock).await?];

    let stocktaking = instances[0].1.lock(ITEM).await?;
    let url = instances[1].0.clone();
    let status = spawn_blocking(move || order(&url)).await??;
    stocktaking.release().await?;
    println!("while the item is locked, a buyer is told: {status}");

    let mut buyers = JoinSet::new();
    for (url, _) in instances.iter().cycle().take(BUYERS) {
        let url = url.clone();
        buyers.spawn_blocking(move || buyer(&url));
    }
    let (mut sold, mut turned_away) = (0, 0);
    for result in buyers.join_all().await {
        let (bought, refusals) = result?;
        (sold, turned_away) = (sold + bought, turned_away + refusals);
    }
    println!(
        "{BUYERS} buyers on 2 instances bought {sold} of {STOCK}, and were turned away {turned_away} times"
    );
    for (_, locks) in instances {
        locks.close().await?;
    }
    if sold == STOCK && status == StatusCode::TOO_MANY_REQUESTS {
        Ok(())
    } else {
        Err("the sale went wrong".into())
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let config = std::env::args_os().nth(1).unwrap_or("config/memory.toml".into());
    let result = demonstrate(config.as_ref()).await.inspect_err(|error| eprintln!("{error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
