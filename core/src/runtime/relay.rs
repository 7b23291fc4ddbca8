//! Takes log events and metrics off the client's thread, where a subscriber that blocks would stop the renewals.

use std::fmt::Debug;
use std::sync::{Arc, Once, OnceLock};

use tokio::sync::mpsc;
use tracing::field::{Field, Value, display};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, dispatcher};

/// With this many reports unwritten, further ones are dropped.
const BACKLOG: usize = 1 << 18;

type Report = Box<dyn FnOnce() + Send>;

/// The way to a thread that writes reports. That starts with the first report, and ends with the last clone.
#[derive(Clone, Debug, Default)]
pub(super) struct Relay(Arc<OnceLock<mpsc::Sender<Report>>>);

impl Relay {
    pub(super) fn pass(&self, report: impl FnOnce() + Send + 'static) {
        let writer = self.0.get_or_init(|| {
            let (writer, mut reports) = mpsc::channel::<Report>(BACKLOG);
            let write = move || std::iter::from_fn(|| reports.blocking_recv()).for_each(|report| report());
            let _ = std::thread::Builder::new().name("leasehold-log".into()).spawn(write);
            writer
        });
        let _ = writer.try_send(Box::new(report));
    }

    pub(super) fn has_begun(&self) -> bool {
        self.0.get().is_some()
    }

    /// A hook that makes this the subscriber of its thread, for the events of backends and their client libraries.
    ///
    /// It waits until the application has a subscriber, since setting any turns off `tracing`'s fallback to `log`.
    pub(super) fn diversion(&self) -> impl Fn() + Send + Sync + use<> {
        let relay = self.clone();
        let once = Once::new();
        move || {
            if LevelFilter::current() != LevelFilter::OFF {
                once.call_once(|| std::mem::forget(tracing::subscriber::set_default(relay.clone())));
            }
        }
    }
}

/// It asks for no event itself, so it is offered just those that the application's subscriber may want.
impl Subscriber for Relay {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let mut texts = vec![None; metadata.fields().len()];
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if let Some(text) = texts.get_mut(field.index()) {
                *text = Some(display(format!("{value:?}")));
            }
        });
        self.pass(move || {
            let values: Vec<_> = texts.iter().map(|text| text.as_ref().map(|it| it as &dyn Value)).collect();
            if dispatcher::get_default(|subscriber| subscriber.enabled(metadata)) {
                Event::dispatch(metadata, &metadata.fields().value_set_all(&values));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
