//! A namespace's record as it was last loaded.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::backend::Record;
use crate::ledger::{Date, Ledger};
use crate::runtime::Moment;
use crate::{Result, Token};

pub(crate) struct Known {
    pub(super) record: Arc<Record>,
    pub(crate) ledger: Ledger,
    /// How long a pause would last, and how long an evicted claim may.
    pub(crate) longest_ttl: Duration,
    /// Whether the store's sequences only count its writes, so that its tokens need a base.
    pub(crate) needs_base: bool,
    pub(super) pause: Option<Pause>,
    /// A reading of the store's clock, and when it arrived.
    pub(super) clock: (Date, Moment),
    /// How many doubts the backend had had before the load.
    pub(super) doubts: u64,
    /// The client's TTL, if the load has noted one.
    pub(super) ttl: Option<Duration>,
}

pub(super) struct Pause {
    pub(super) cause: String,
    pub(super) end: Moment,
}

impl Known {
    /// The time in the store.
    pub(super) fn date(&self, now: Moment) -> Date {
        let (date, read_at) = self.clock;
        date.after(now - read_at)
    }

    /// Whether time alone has given the client something to write.
    pub(super) fn needs_upkeep(&self, now: Moment) -> bool {
        let mut ledger = self.ledger.clone();
        ledger.keep_up(self.ttl, self.date(now));
        ledger != self.ledger
    }
}

/// The record under which a claim may be placed.
pub(crate) struct Admitted {
    /// `None` in another library's store.
    pub(super) known: Option<Arc<Known>>,
    pub(crate) generation: u8,
}

impl Admitted {
    pub(super) fn new(known: Arc<Known>, generation: u8) -> Self {
        Self { known: Some(known), generation }
    }

    pub(super) fn without_record() -> Self {
        Self { known: None, generation: 0 }
    }

    pub(crate) fn record(&self) -> &Arc<Record> {
        static NONE: LazyLock<Arc<Record>> = LazyLock::new(Arc::default);
        self.known.as_ref().map_or_else(|| &*NONE, |known| &known.record)
    }

    /// What is added to the claim's sequence.
    pub(crate) fn base(&self) -> Option<i64> {
        Some(self.known.as_ref()?.ledger.base?.offset)
    }

    /// The token of a claim that was placed with this sequence, or `None` if the record needs a new base first.
    pub(crate) fn token(&self, sequence: u64) -> Result<Option<Token>> {
        let base = self.known.as_ref().and_then(|known| known.ledger.base);
        let number = base.map_or(Some(sequence), |base| base.add_to(sequence));
        number.map(|number| Token::new(self.generation, number)).transpose()
    }
}
