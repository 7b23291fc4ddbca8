//! Sends one request to all nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use leasehold_core::Result;
use leasehold_core::backend::kit::Window;
use leasehold_core::backend::{ClaimId, Runtime, Settings};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::quorum::Votes;
use crate::abstention::Abstention;
use crate::action::{Action, Answer, Outcome, Verb};
use crate::batch::Rules;
use crate::bells::Bells;
use crate::connection::Servers;
use crate::keyspace::Keyspace;
use crate::layout::Layout;
use crate::renew::RENEWALS_PER_CALL;

/// The cursor of a listing that is unfinished, and the names that it has yet to show.
type Unlisted = Option<(String, BTreeSet<String>)>;

/// Its clones are the same backend.
#[derive(Clone, Debug)]
pub(crate) struct Redlock {
    pub(super) nodes: Arc<[Arc<Keyspace>]>,
    pub(super) bells: Arc<Bells>,
    pub(super) abstention: Arc<Abstention>,
    pub(super) layout: Arc<Layout>,
    pub(super) runtime: Runtime,
    pub(super) ttl: Duration,
    request_timeout: Duration,
    /// The requests that are under way, also after their decision.
    pub(super) requests: TaskTracker,
    /// Of the latest listing.
    pub(super) unlisted: Arc<Mutex<Unlisted>>,
}

pub(super) fn is_present(outcome: &Outcome) -> bool {
    matches!(outcome.answer, Answer::Present(_))
}

/// Random pauses that part clients which keep meeting.
pub(super) fn pauses(count: usize) -> impl Iterator<Item = Duration> + Send {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(4));
    backoff.with_max_delay(Duration::from_millis(200)).with_max_times(count).with_jitter().build()
}

impl Redlock {
    pub(crate) fn new(nodes: Vec<Arc<Servers>>, settings: &Settings, runtime: Runtime) -> Self {
        // A node that lags must not apply a release before the acquire that it undoes, so one batch goes at a time.
        // It is large, so that a release is soon on its way.
        let mut window = Window::new(RENEWALS_PER_CALL, settings.request_timeout);
        window.partial = 1;
        window.full = 1;
        let bells = Arc::new(Bells::default());
        let abstention = Arc::new(Abstention::new(settings));
        let node =
            |node| Arc::new(Keyspace::new(node, Rules::Redlock(abstention.clone()), window, bells.clone()));
        Self {
            nodes: nodes.into_iter().map(node).collect(),
            bells,
            abstention,
            layout: Arc::new(Layout::new(settings, false)),
            runtime,
            ttl: settings.ttl,
            request_timeout: settings.request_timeout,
            requests: TaskTracker::new(),
            unlisted: Arc::default(),
        }
    }

    pub(super) fn action(&self, name: &str, id: ClaimId, verb: Verb) -> Action {
        let mut action = Action::new(&self.layout, name, id, verb);
        // The majority sets the pace, so a slower node's backlog would grow without end.
        action.lapses = Some(self.runtime.now() + self.request_timeout);
        action
    }

    pub(super) fn act(&self, name: &str, id: ClaimId, verb: Verb) -> Votes<Outcome> {
        let action = self.action(name, id, verb);
        self.ask(|node| node.batchers[action.shard].urgent(action.clone()))
    }

    /// Asks every node in a task of its own, so that a slow node is served, or found silent, after the decision.
    pub(super) fn ask<T, F>(&self, request: impl Fn(Arc<Keyspace>) -> F) -> Votes<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Votes::new(
            self.nodes
                .iter()
                .map(|node| self.runtime.spawn(self.requests.track_future(request(node.clone())))),
        )
    }
}
