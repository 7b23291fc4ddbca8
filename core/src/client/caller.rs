//! One call for a lock, as it stands in a line.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::stake::Stake;
use crate::Result;
use crate::claim::{Claim, ClaimId, Details, Limit};
use crate::ledger::{Role, Scope};
use crate::line::Call;
use crate::runtime::Moment;
use crate::telemetry::RouteMetrics;

/// How long a call waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It is a try, which the store has one `request_timeout` to answer.
    None,
    Until(Moment),
    Endless,
}

impl Patience {
    pub(crate) fn deadline(self) -> Option<Moment> {
        if let Self::Until(deadline) = self { Some(deadline) } else { None }
    }
}

/// What a call wants of a store.
#[derive(Clone)]
pub(crate) struct Ask {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) role: Role,
    pub(crate) limit: Limit,
    pub(crate) patience: Patience,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) metrics: Arc<RouteMetrics>,
}

impl Ask {
    pub(super) fn details(&self, generation: u8) -> Details<'_> {
        let (label, moving) = (self.label.as_deref().map(Into::into), self.role.tag().map(Into::into));
        let twin = if let Role::Target { twin, .. } = self.role { Some(twin) } else { None };
        Details { label, moving, twin, ..Details::own(generation) }
    }
}

pub(super) struct Caller {
    pub(super) ask: Ask,
    pub(super) number: u64,
    pub(super) began: Moment,
    /// When a claim was first let through to the store for it.
    pub(super) admitted: Mutex<Option<Moment>>,
    /// How many of its claims were of no use as soon as they were placed.
    pub(super) setbacks: AtomicU32,
    pub(super) must_wait: Notify,
    reply: Mutex<Option<oneshot::Sender<Result<Stake>>>>,
}

impl Caller {
    pub(super) fn new(ask: Ask, number: u64, began: Moment) -> Self {
        let (admitted, setbacks, must_wait, reply) = Default::default();
        Self { ask, number, began, admitted, setbacks, must_wait, reply }
    }

    /// Where the line's next answer arrives.
    pub(super) fn listen(&self) -> oneshot::Receiver<Result<Stake>> {
        let (reply, answer) = oneshot::channel();
        *self.reply.lock() = Some(reply);
        answer
    }

    /// A grant that comes after the call has ended is dropped, and so released.
    pub(super) fn answer(&self, answer: Result<Stake>) {
        let reply = self.reply.lock().take();
        drop(reply.map(|reply| reply.send(answer)));
    }

    pub(super) fn ticket(&self, id: ClaimId) -> Ticket {
        let Ask { name, limit, patience, metrics, .. } = &self.ask;
        Ticket(Arc::new(Claim::new(id, name.clone(), *limit, *patience != Patience::None, metrics.clone())))
    }
}

impl Call for Arc<Caller> {
    fn number(&self) -> u64 {
        self.number
    }

    fn limit(&self) -> Limit {
        self.ask.limit
    }

    fn waits(&self) -> bool {
        self.ask.patience != Patience::None
    }

    fn is_like(&self, other: &Self) -> bool {
        let (own, others) = (&self.ask, &other.ask);
        (own.limit, self.waits(), &own.label, &own.role)
            == (others.limit, other.waits(), &others.label, &others.role)
    }
}

/// A claim, as a line compares it.
#[derive(Clone)]
pub(super) struct Ticket(pub(super) Arc<Claim>);

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
