//! The metrics and warnings that `docs/monitoring.md` lists.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold::Result;
use leasehold::testing::{MemoryBackend, MemoryStore, TestStore};
use leasehold_core::{ClientBuilder, StorePolicy};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn metrics_follow_a_locks_life_and_never_carry_its_name() -> Result<()> {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = TestStore::new();
    let locks = store.client()?;
    let guard = locks.lock("private").await?;
    assert!(locks.request("private").wait(SECOND * 2).try_acquire().await?.is_none());
    guard.release().await?;
    let guard = locks.lock("private").await?;
    store.set_available(false);
    guard.lost().await;
    for _ in 0..5 {
        assert!(locks.lock("other").await.is_err());
    }

    let mut seen = BTreeMap::new();
    let docs = std::fs::read_to_string("docs/monitoring.md").unwrap();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: String =
            key.key().labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => {
                samples[..samples.len().min(2)].iter().map(|sample| sample.0).sum()
            }
        };
        assert!(docs.contains(&format!("`{}`", key.key().name())), "{key:?} is not documented");
        seen.insert(format!("{}{labels}", key.key().name()), value.round());
    }
    assert!(seen.remove("leasehold_renewal_failures_total store=default").unwrap() > 1.0);
    let expected = [
        ("leasehold_acquires_total store=default route= outcome=busy", 1.0),
        ("leasehold_acquires_total store=default route= outcome=granted", 2.0),
        ("leasehold_acquires_total store=default route= outcome=unavailable", 5.0),
        ("leasehold_breaker_open store=default", 1.0),
        ("leasehold_held store=default route=", 1.0),
        ("leasehold_hold_seconds store=default route=", 2.0),
        ("leasehold_losses_total store=default route= reason=expired", 1.0),
        ("leasehold_wait_seconds store=default route=", 2.0),
        ("leasehold_waiters store=default route=", 0.0),
    ];
    assert_eq!(seen, expected.map(|(key, value)| (key.to_owned(), value)).into());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn long_waits_and_holds_are_warned_of_while_they_last() -> Result<()> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).with_max_level(tracing::Level::WARN);
    let _installed = tracing::subscriber::set_default(subscriber.finish());
    let logged = || std::fs::read_to_string(log.path()).unwrap();

    let (mut builder, mut policy) = (ClientBuilder::on_current_runtime()?, StorePolicy::default());
    (policy.warn_after_wait, policy.warn_after_hold) = (Some(SECOND * 2), Some(SECOND * 4));
    builder.store(
        "default",
        Arc::new(MemoryBackend::new(MemoryStore::new(), policy.ttl, builder.runtime())),
        policy,
    );
    let locks = builder.build(&[])?;
    let _guard = locks.request("job").acquire().await?;
    let _waiter = tokio::spawn(locks.request("job").acquire());
    sleep(SECOND).await;
    assert_eq!(logged(), "");
    sleep(SECOND * 2).await;
    assert!(logged().contains("still waiting after 2s") && !logged().contains("still held"), "{}", logged());
    sleep(SECOND * 2).await;
    assert!(logged().contains("still held after 4s") && logged().contains("\"job\""), "{}", logged());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_wait_behind_the_tasks_own_guard_is_warned_of() -> Result<()> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).with_max_level(tracing::Level::WARN);
    let _installed = tracing::subscriber::set_default(subscriber.finish());
    let warnings = || std::fs::read_to_string(log.path()).unwrap().matches("this same task took").count();

    let locks = TestStore::new().client()?;
    let _guard = locks.lock("job").await?;
    assert!(tokio::spawn(locks.request("job").wait(SECOND).try_acquire()).await.unwrap()?.is_none());
    assert_eq!(warnings(), 0, "another task may wait");
    assert!(locks.request("job").wait(SECOND).try_acquire().await?.is_none());
    assert_eq!(warnings(), 1);
    Ok(())
}
