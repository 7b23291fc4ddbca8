//! A log or a metrics recorder that blocks costs no lock. Both are global, so this is a program of its own.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leasehold::{Config, Locks, Loss, Result};
use metrics::{Counter, CounterFn, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

const TTL: Duration = Duration::from_secs(2);

/// Blocks whoever uses it until a set time.
struct Jam {
    until: Mutex<Option<Instant>>,
    met: AtomicBool,
}

static LOG: Jam = Jam { until: Mutex::new(None), met: AtomicBool::new(false) };
static METRICS: Jam = Jam { until: Mutex::new(None), met: AtomicBool::new(false) };

impl Jam {
    fn pass(&self) {
        let until = *self.until.lock().unwrap();
        if let Some(until) = until {
            self.met.store(true, SeqCst);
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    }
}

struct JammedRecorder;

impl CounterFn for JammedRecorder {
    fn increment(&self, _: u64) {
        METRICS.pass();
    }

    fn absolute(&self, _: u64) {}
}

impl Recorder for JammedRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Arc::new(Self))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

async fn an_eviction_spares_the_other_lock(what: &str, jam: &Jam) -> Result<()> {
    let config = format!("stores.default = {{backend = 'memory', namespace = '{what}', ttl = '{TTL:?}'}}");
    let locks = Locks::from_config(&Config::from_toml(&config)?).await?;
    let (evicted, kept) = (locks.lock("evicted").await?, locks.lock("kept").await?);
    let until = Instant::now() + TTL * 2;
    *jam.until.lock().unwrap() = Some(until);
    assert!(locks.evict_now("evicted", evicted.token()).await?);
    tokio::time::sleep_until(until.into()).await;
    assert!(jam.met.load(SeqCst), "the loss never reached the {what}");
    assert_eq!((evicted.loss(), kept.loss()), (Some(Loss::Removed), None), "with the {what} blocked");
    kept.release().await
}

#[tokio::test]
async fn neither_a_blocked_log_nor_a_blocked_recorder_costs_a_lock() -> Result<()> {
    let writer = || {
        LOG.pass();
        std::io::sink()
    };
    tracing::subscriber::set_global_default(tracing_subscriber::fmt().with_writer(writer).finish()).unwrap();
    assert!(metrics::set_global_recorder(JammedRecorder).is_ok());
    an_eviction_spares_the_other_lock("log", &LOG).await?;
    an_eviction_spares_the_other_lock("recorder", &METRICS).await
}
