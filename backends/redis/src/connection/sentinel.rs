//! Follows the primary that the sentinels name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::Dialer;
use crate::error::closed;
use crate::task::Task;

/// How often each sentinel is asked, in case its announcement was missed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Sentinels {
    shared: Arc<Shared>,
    followers: OnceLock<Vec<Task>>,
}

#[derive(Debug)]
struct Shared {
    endpoints: Vec<Endpoint>,
    master_name: String,
    dialer: Dialer,
    timeout: Duration,
    runtime: Runtime,
    /// By the sentinel's index. One that has not been heard yet is missing.
    views: watch::Sender<HashMap<usize, View>>,
}

#[derive(Debug, Default)]
struct View {
    /// The configuration epoch and its primary. It outlasts an error, so that a sentinel that goes down does
    /// not leave the choice to one that lags.
    primary: Option<(u64, Arc<Endpoint>)>,
    error: Option<Error>,
}

impl Sentinels {
    pub(crate) fn new(settings: &Settings, master_name: String, dialer: Dialer, runtime: Runtime) -> Self {
        let (endpoints, timeout) = (settings.endpoints.clone(), settings.request_timeout);
        let shared = Shared { endpoints, master_name, dialer, timeout, runtime, views: Default::default() };
        Self { shared: Arc::new(shared), followers: OnceLock::new() }
    }

    /// The primary of the latest epoch, once half of the sentinels have answered or all have been tried.
    pub(super) async fn primary(&self) -> Result<Arc<Endpoint>> {
        let shared = &self.shared;
        self.followers.get_or_init(|| {
            let follow =
                |(index, sentinel)| Task::spawn(&shared.runtime, shared.clone().follow(index, sentinel));
            shared.endpoints.iter().cloned().enumerate().map(follow).collect()
        });
        let count = shared.endpoints.len();
        let heard = |views: &HashMap<usize, View>| {
            views.len() == count || views.values().filter(|view| view.primary.is_some()).count() * 2 >= count
        };
        let mut views = shared.views.subscribe();
        let views = views.wait_for(heard).await.map_err(|_| closed())?;
        latest(&views).ok_or_else(|| {
            // A refusal is final only if no sentinel might yet answer otherwise.
            let errors = views.values().filter_map(|view| view.error.as_ref());
            errors.max_by_key(|error| error.kind() == ErrorKind::Unavailable).cloned().unwrap_or_else(closed)
        })
    }

    /// Resolves once the sentinels name another primary.
    pub(super) async fn replaced(&self, primary: &Endpoint) {
        let is_replaced = |views: &_| latest(views).is_some_and(|latest| *latest != *primary);
        let _ = self.shared.views.subscribe().wait_for(is_replaced).await;
    }

    /// After the primary failed, only the sentinels that still answer are believed, if there are any.
    pub(super) fn doubt(&self) {
        self.shared.views.send_modify(|views| {
            if views.values().any(|view| view.error.is_none()) {
                views.values_mut().filter(|view| view.error.is_some()).for_each(|view| view.primary = None);
            }
        });
    }

    pub(super) fn close(&self) {
        self.followers.get().into_iter().flatten().for_each(Task::abort);
    }
}

fn latest(views: &HashMap<usize, View>) -> Option<Arc<Endpoint>> {
    let named = views.iter().filter_map(|(index, view)| Some((view.primary.as_ref()?, index)));
    named.max_by_key(|((epoch, _), index)| (*epoch, *index)).map(|((_, primary), _)| primary.clone())
}

impl Shared {
    async fn follow(self: Arc<Self>, index: usize, sentinel: Endpoint) {
        loop {
            let Err(error) = self.listen(index, &sentinel).await;
            let pause = if error.kind() == ErrorKind::Unavailable { RECONNECT_PAUSE } else { POLL_INTERVAL };
            let error = Error::new(error.kind(), format_args!("sentinel {sentinel}: {error}"));
            self.views.send_modify(|views| views.entry(index).or_default().error = Some(error));
            self.runtime.sleep(pause).await;
        }
    }

    async fn listen(&self, index: usize, sentinel: &Endpoint) -> Result<Infallible> {
        let open = async {
            tokio::try_join!(self.dialer.connect(sentinel), self.dialer.subscribe(sentinel, "+switch-master"))
        };
        let (mut connection, subscription) = self.runtime.timeout(self.timeout, open).await?;
        let mut switches = subscription.into_on_message();
        // During a failover, only the second command names the new primary.
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("MASTER").arg(&self.master_name);
        question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.master_name);
        loop {
            let ask = async { super::exchange(&mut connection, &question, sentinel).await };
            let (facts, (host, port)): (HashMap<String, String>, (String, u16)) =
                self.runtime.timeout(self.timeout, ask).await?;
            let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or_default();
            let view = View { primary: Some((epoch, Arc::new(Endpoint::new(host, port)))), error: None };
            self.views.send_modify(|views| drop(views.insert(index, view)));
            tokio::select! {
                switch = switches.next() => drop(switch.ok_or_else(|| Error::unavailable("it hung up"))?),
                () = self.runtime.sleep(POLL_INTERVAL) => {}
            }
        }
    }
}
