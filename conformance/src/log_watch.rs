//! Searches the process's log for a secret. It is global, because clients log from threads of their own.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// The password that cases give to clients.
pub(crate) const MARKER: &str = "marker-c0ffee-5ec2e7";

const PROBE: &str = "the conformance suite reads this log";

static LEAK: OnceLock<String> = OnceLock::new();
static PROBE_SEEN: AtomicBool = AtomicBool::new(false);

/// Does nothing if the program has a subscriber of its own.
pub(crate) fn install() {
    let _ = tracing::subscriber::set_global_default(Watch);
}

/// Whether events get here. If not, [`leak`] finds nothing whatever is logged.
pub(crate) fn sees_the_log() -> bool {
    tracing::trace!("{PROBE}");
    PROBE_SEEN.load(Relaxed)
}

/// The first logged field that held the marker.
pub(crate) fn leak() -> Option<&'static str> {
    LEAK.get().map(String::as_str)
}

fn search(field: &Field, value: &dyn fmt::Debug) {
    let text = format!("{field} = {value:?}");
    PROBE_SEEN.fetch_or(text.contains(PROBE), Relaxed);
    if text.contains(MARKER) {
        let _ = LEAK.set(text);
    }
}

struct Watch;

impl Subscriber for Watch {
    /// Transports log every frame at the lower levels, which would slow all cases down.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO || metadata.target().starts_with("leasehold")
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        span.record(&mut search);
        Id::from_u64(1)
    }

    fn record(&self, _span: &Id, values: &Record<'_>) {
        values.record(&mut search);
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut search);
    }

    fn record_follows_from(&self, _span: &Id, _follows: &Id) {}

    fn enter(&self, _span: &Id) {}

    fn exit(&self, _span: &Id) {}
}
