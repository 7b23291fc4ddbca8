//! Follows the primary that the sentinels name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Once};
use std::time::Duration;

use leasehold_core::backend::Endpoint;
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::dial::Dialer;
use super::subscriber::Subscriber;
use super::wire::Connection;
use crate::error::closed;
use crate::options::Options;

/// How often each sentinel is asked, in case its announcement was missed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Sentinels {
    pub(super) master_name: String,
    pub(super) dialer: Dialer,
    started: Once,
    closed: CancellationToken,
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
    pub(super) fn new(options: &Options, dialer: &Dialer, closed: CancellationToken) -> Arc<Self> {
        let username = options.sentinel_username.as_ref().map(|name| name.trim().to_owned());
        Arc::new(Self {
            master_name: options.master_name.as_deref().unwrap_or_default().trim().to_owned(),
            dialer: Dialer {
                login: Some((username, options.sentinel_password.clone())),
                database: 0,
                ..dialer.clone()
            },
            started: Once::new(),
            closed,
            views: Default::default(),
        })
    }

    /// The primary of the latest epoch, once half of the sentinels have answered or all have been tried.
    pub(super) async fn primary(self: &Arc<Self>, limit: Duration) -> Result<Arc<Endpoint>> {
        let (runtime, sentinels) = (&self.dialer.runtime, &self.dialer.settings.endpoints);
        self.started.call_once(|| {
            for (index, sentinel) in sentinels.iter().cloned().enumerate() {
                runtime.spawn(
                    self.closed.clone().run_until_cancelled_owned(self.clone().follow(index, sentinel)),
                );
            }
        });
        let heard = |views: &HashMap<usize, View>| {
            let named = views.values().filter(|view| view.primary.is_some()).count();
            views.len() == sentinels.len() || named * 2 >= sentinels.len()
        };
        let mut views = self.views.subscribe();
        let heard =
            runtime.timeout(limit, async { views.wait_for(heard).await.map(drop).map_err(|_| closed()) });
        heard.await.map_err(|_| Error::unavailable("no sentinel named the primary in time"))?;
        let views = views.borrow();
        latest(&views).ok_or_else(|| {
            // A refusal is final only if no sentinel might yet answer otherwise.
            let errors = views.values().filter_map(|view| view.error.as_ref());
            errors.max_by_key(|error| error.kind() == ErrorKind::Unavailable).cloned().unwrap_or_else(closed)
        })
    }

    /// Resolves once the sentinels name another primary.
    pub(super) async fn replaced(&self, primary: &Endpoint) {
        let is_replaced = |views: &_| latest(views).is_some_and(|latest| *latest != *primary);
        let _ = self.views.subscribe().wait_for(is_replaced).await;
    }

    /// After the primary failed, only the sentinels that still answer are believed, if there are any.
    pub(super) fn doubt(&self) {
        self.views.send_modify(|views| {
            if views.values().any(|view| view.error.is_none()) {
                views.values_mut().filter(|view| view.error.is_some()).for_each(|view| view.primary = None);
            }
        });
    }

    async fn follow(self: Arc<Self>, index: usize, sentinel: Endpoint) {
        let sentinel = Endpoints::new([sentinel], self.dialer.runtime.clone());
        loop {
            let Err(error) = self.listen(index, &sentinel).await;
            let pause = if error.kind() == ErrorKind::Unavailable { RECONNECT_PAUSE } else { POLL_INTERVAL };
            let error = Error::new(error.kind(), format_args!("sentinel {error}"));
            self.views.send_modify(|views| views.entry(index).or_default().error = Some(error));
            self.dialer.runtime.sleep(pause).await;
        }
    }

    async fn listen(&self, index: usize, sentinel: &Endpoints) -> Result<Infallible> {
        let dialer = &self.dialer;
        let (connection, mut switches) = tokio::try_join!(
            async { Connection::new(dialer.open(sentinel).await?, &dialer.runtime, None, pending()).await },
            async { Subscriber::new(dialer.open(sentinel).await?, dialer, "+switch-master").await },
        )?;
        // During a failover, only the second command names the new primary.
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("MASTER").arg(&self.master_name);
        question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.master_name);
        loop {
            let (facts, (host, port)): (HashMap<String, String>, (String, u16)) =
                connection.ask(&question, dialer.settings.request_timeout).await?;
            let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or_default();
            let view = View { primary: Some((epoch, Arc::new(Endpoint::new(host, port)))), error: None };
            self.views.send_modify(|views| drop(views.insert(index, view)));
            tokio::select! {
                switch = switches.next() => drop(switch?),
                () = dialer.runtime.sleep(POLL_INTERVAL) => switches.ping(dialer.settings.request_timeout).await?,
            }
        }
    }
}

fn latest(views: &HashMap<usize, View>) -> Option<Arc<Endpoint>> {
    let named = views.iter().filter_map(|(index, view)| Some((view.primary.as_ref()?, index)));
    named.max_by_key(|((epoch, _), index)| (*epoch, *index)).map(|((_, primary), _)| primary.clone())
}
