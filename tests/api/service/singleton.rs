//! The loop that all three tools run on.

use std::future::{pending, ready};
use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{Config, ErrorKind, Locks, Result};
use tokio::time::{Instant, sleep};

use super::{HOUR, Journal, MINUTE, SECOND};
use crate::kind;

#[tokio::test(start_paused = true)]
async fn it_rides_out_an_outage_from_before_its_start_and_one_later() -> Result<()> {
    let (store, tokens) = (TestStore::new(), Journal::new());
    let own = tokens.clone();
    store.set_available(false);
    tokio::spawn(store.client()?.singleton("relay").run(move |term| {
        own.note(term.token());
        pending::<()>()
    }));
    for terms in [1, 2] {
        sleep(HOUR / 4).await;
        store.set_available(true);
        sleep(SECOND * 5).await;
        assert_eq!(tokens.entries().len(), terms);
        store.set_available(false);
    }
    assert!(tokens.entries().is_sorted());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn work_that_keeps_failing_lets_go_and_pauses_for_longer_up_to_a_limit() -> Result<()> {
    let (store, starts) = (TestStore::new(), Journal::new());
    let own = starts.clone();
    tokio::spawn(store.client()?.singleton("relay").run(move |_| {
        own.note(Instant::now());
        ready(Err::<(), _>("no database"))
    }));
    sleep(MINUTE * 10).await;
    let pauses: Vec<_> = starts.entries().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        pauses[0] < SECOND && pauses[10..].iter().all(|pause| (15..=30).contains(&pause.as_secs())),
        "{pauses:?}"
    );
    assert!(store.client()?.try_lock("relay").await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_term_that_the_work_leaves_behind_keeps_no_lock() -> Result<()> {
    let (store, terms) = (TestStore::new(), Journal::new());
    let own = terms.clone();
    tokio::spawn(store.client()?.singleton("relay").run(move |term| {
        own.note(term);
        ready(())
    }));
    sleep(SECOND * 5).await;
    let terms = terms.entries();
    assert!(terms.len() > 2 && terms.iter().all(|term| term.is_stopping()), "{terms:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_config_that_the_store_refuses_ends_it_at_the_start() -> Result<()> {
    let store = TestStore::new();
    let routes = |generation| {
        let route = format!("routes = [{{prefix = 'pay/', store = 'default', generation = {generation}}}]");
        store
            .clone()
            .routes(&Config::from_toml(&format!("stores.default.backend = 'memory'\n{route}"))?)?
            .client()
    };
    routes(2)?.lock("pay/1").await?.release().await?;
    let behind = routes(1)?;
    assert_eq!(kind(behind.singleton("pay/relay").run(|_| ready(())).await), ErrorKind::Misconfigured);
    assert_eq!(
        kind(behind.partitions("pay/orders", 2).run(|_, _| ready(())).await),
        ErrorKind::Misconfigured
    );
    Ok(())
}

/// The client's own thread ends the term, and the claims that would keep its partitions from others.
#[tokio::test]
async fn a_blocked_runtime_loses_what_must_progress() -> Result<()> {
    let config = format!("[stores.default]\nbackend = 'memory'\nnamespace = '{}'", crate::namespace());
    let (stuck, sound): (Locks, Locks) = (crate::client(&config)?, crate::client(&config)?);
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let (began, mut begins) = tokio::sync::mpsc::unbounded_channel();
    let first = began.clone();
    let partitions = stuck.partitions("orders", 2).must_progress(Duration::from_millis(500));
    let thread = std::thread::spawn(move || {
        pollster::block_on(partitions.run(|_, _| {
            first.send("stuck").unwrap();
            _ = blocked.recv();
            ready(())
        }))
    });
    assert_eq!(begins.recv().await, Some("stuck"));
    tokio::spawn(sound.partitions("orders", 2).run(move |_, _| {
        began.send("sound").unwrap();
        pending::<()>()
    }));
    let both = tokio::time::timeout(MINUTE, async { [begins.recv().await, begins.recv().await] });
    assert_eq!(both.await.unwrap(), [Some("sound"); 2]);
    drop(unblock);
    stuck.close().await?;
    thread.join().unwrap()
}
