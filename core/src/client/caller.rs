//! One call for a lock, as it stands in a line.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::backlog::Turn;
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

/// The admission of a call that needs several requests.
pub(crate) struct Pass {
    /// It is given up when the call ends, or has to wait for a lock.
    pub(crate) turn: Mutex<Option<Turn>>,
    /// The call has spent most of its time on getting it.
    pub(crate) is_late: bool,
}

/// What a call wants of a store.
#[derive(Clone)]
pub(crate) struct Ask {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) role: Role,
    pub(crate) limit: Limit,
    pub(crate) patience: Patience,
    /// When the user's call began, which may have taken other claims since.
    pub(crate) began: Moment,
    /// How many requests that call has yet to make in a row, if no lock is busy.
    pub(crate) steps: u32,
    pub(crate) pass: Weak<Pass>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) metrics: Arc<RouteMetrics>,
}

impl Ask {
    pub(crate) fn was_admitted_late(&self) -> bool {
        self.pass.upgrade().is_some_and(|pass| pass.is_late)
    }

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
    inbox: Mutex<Inbox>,
}

/// What the line has said to a call.
#[derive(Default)]
struct Inbox {
    answer: Option<Result<Stake>>,
    must_wait: bool,
    reader: Option<Waker>,
    has_ended: bool,
}

impl Caller {
    pub(super) fn new(ask: Ask, number: u64, began: Moment) -> Self {
        let (admitted, setbacks, inbox) = Default::default();
        Self { ask, number, began, admitted, setbacks, inbox }
    }

    /// A grant that comes after the call has ended is dropped, and so released.
    pub(super) fn answer(&self, answer: Result<Stake>) {
        self.post(|inbox| if inbox.has_ended { Some(answer) } else { inbox.answer.replace(answer) });
    }

    pub(super) fn must_wait(&self) {
        // Only the first time is news.
        if !self.inbox.lock().must_wait {
            self.post(|inbox| inbox.must_wait = true);
        }
    }

    pub(super) fn end(&self) {
        self.post(|inbox| {
            (inbox.has_ended, inbox.reader) = (true, None);
            inbox.answer.take()
        });
    }

    /// What `change` returns is dropped outside the lock.
    fn post<T>(&self, change: impl FnOnce(&mut Inbox) -> T) {
        let mut inbox = self.inbox.lock();
        let (_displaced, reader) = (change(&mut inbox), inbox.reader.take());
        drop(inbox);
        reader.into_iter().for_each(Waker::wake);
    }

    /// The answer, or `None` if the call must wait and does not know that yet.
    pub(super) fn read(&self, is_waiting: bool, reader: &Waker) -> Poll<Option<Result<Stake>>> {
        let mut inbox = self.inbox.lock();
        if inbox.answer.is_some() || inbox.must_wait && !is_waiting {
            return Poll::Ready(inbox.answer.take());
        }
        inbox.reader = Some(reader.clone());
        Poll::Pending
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
