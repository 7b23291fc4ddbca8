//! Takes the news that comes in notifications and with the answers to steps.

use leasehold_core::backend::kit::Mailbox;
use leasehold_core::backend::{Moment, Signals};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// What is kept with each claim.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    /// Whether the claim asked to be notified of its grant.
    pub(crate) listens: bool,
    /// When a claim ahead may expire, of which no notification tells. There is none once the claim is granted.
    pub(crate) due: Option<Moment>,
}

/// Which server and which tables an answer came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    /// When the server was started.
    pub(crate) started: i64,
    /// The object id of `leasehold_claims`, if there is such a table.
    pub(crate) table: Option<i64>,
    pub(crate) transaction: Transaction,
}

/// How far a server's transaction ids have come.
#[derive(Clone, Copy)]
pub(crate) enum Transaction {
    /// This one is on disk, and on the synchronous standby if there is one.
    Committed(i64),
    /// None from this one on has ended.
    Next(i64),
    Unknown,
}

/// What this client has seen of its servers so far.
#[derive(Default)]
struct History {
    started: Option<i64>,
    table: Option<i64>,
    /// The last transaction that was seen to commit.
    committed: Option<i64>,
    /// The start of a server that lacked a transaction which the one before it had committed.
    rewound: Option<i64>,
}

pub(crate) struct Inbox {
    pub(crate) claims: Mailbox<Seat>,
    /// Counts the grants that were announced in long queues.
    pub(crate) crowd_moves: watch::Sender<u64>,
    /// Told of each test that `check` sends.
    pub(crate) tested: Notify,
    history: Mutex<History>,
    signals: Signals,
}

impl Inbox {
    pub(crate) fn new(signals: Signals) -> Self {
        Self {
            claims: Mailbox::default(),
            crowd_moves: watch::Sender::new(0),
            tested: Notify::new(),
            history: Mutex::default(),
            signals,
        }
    }

    /// Takes one piece of news. What it cannot read is for another client, or for a later release.
    pub(crate) fn hear(&self, news: &str) {
        let words: Vec<_> = news.split(' ').collect();
        match words[..] {
            ["crowd"] => self.crowd_moves.send_modify(|moves| *moves += 1),
            ["test"] => self.tested.notify_waiters(),
            ["server", started, table, ref rest @ ..] => {
                let Ok(started) = started.parse() else { return };
                let transaction = rest.first().and_then(|id| id.parse().ok());
                let transaction = transaction.map_or(Transaction::Unknown, Transaction::Committed);
                self.observe(Origin { started, table: table.parse().ok(), transaction });
            }
            [id, sequence] => {
                if let (Ok(id), Ok(sequence)) = (id.parse(), sequence.parse()) {
                    self.claims.grant(id, sequence);
                }
            }
            _ => {}
        }
    }

    /// Raises a doubt if the server or its tables are not those that answered last. Behind a pooler, or through a
    /// restore of the tables, that happens on a connection that never breaks.
    pub(crate) fn observe(&self, origin: Origin) {
        let mut history = self.history.lock();
        let is_other_server = history.started.is_some_and(|started| started != origin.started);
        // Tables that were just made count too: the review before had none to put in its note.
        let has_other_tables = history.started.is_some() && history.table != origin.table;
        if is_other_server {
            let committed = history.committed.take();
            if let Transaction::Committed(id) | Transaction::Next(id) = origin.transaction
                && committed >= Some(id)
            {
                history.rewound = Some(origin.started);
            }
        }
        if let Transaction::Committed(id) = origin.transaction {
            history.committed = history.committed.max(Some(id));
        }
        history.started = Some(origin.started);
        history.table = origin.table;
        if is_other_server || has_other_tables {
            self.signals.doubt();
        }
    }

    /// Whether the server that was started then lacks a commit that this client has seen.
    pub(crate) fn was_rewound(&self, started: i64) -> bool {
        self.history.lock().rewound == Some(started)
    }
}
