//! Follows the primary that the sentinels name, and knows when a majority of them last named it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::Endpoints;
use leasehold_core::backend::{Endpoint, Moment};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::dial::{Dialer, Login};
use super::subscriber::Subscriber;
use super::wire::{Connection, Observers};
use crate::error::{at, closed};
use crate::options::Options;

/// How often each sentinel is asked, in case its announcement was missed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A lease begins no later than when a majority was asked. It may lose this fraction of its TTL by an old answer.
const OLDEST_ANSWER: u32 = 20;

/// What a sentinel says of a server or of another sentinel.
type Fields = HashMap<String, String>;
/// One that has not been heard yet is missing.
type Views = HashMap<Endpoint, View>;

#[derive(Debug)]
pub(super) struct Sentinels {
    pub(super) master_name: String,
    pub(super) dialer: Dialer,
    closed: CancellationToken,
    /// The configured sentinels, and those that they have named if they are not all.
    followed: Mutex<HashSet<Endpoint>>,
    views: watch::Sender<Views>,
    /// A change has every sentinel asked at once.
    questions: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct View {
    /// It outlasts an error, so that a sentinel that goes down does not leave the choice to one that lags.
    answer: Option<Answer>,
    error: Option<Error>,
}

#[derive(Debug)]
struct Answer {
    epoch: u64,
    primary: Arc<Endpoint>,
    /// From before the question was sent.
    asked: Moment,
    /// How many sentinels this one knows, itself included. A failover needs a majority of them.
    voters: usize,
    /// The same for two addresses of one sentinel, so that it is counted once.
    voter: String,
}

impl Sentinels {
    pub(super) fn new(options: &Options, dialer: &Dialer, closed: CancellationToken) -> Arc<Self> {
        let login = Login::Sentinel {
            username: options.sentinel_username.as_ref().map(|name| name.trim().to_owned()),
            password: options.sentinel_password.clone(),
        };
        Arc::new(Self {
            master_name: options.master_name.as_deref().unwrap_or_default().trim().to_owned(),
            dialer: Dialer { login, database: 0, ..dialer.clone() },
            closed,
            followed: Mutex::default(),
            views: watch::Sender::default(),
            questions: watch::Sender::default(),
        })
    }

    /// The primary of the latest epoch, once half of the configured sentinels have answered or all have been tried.
    pub(super) async fn primary(self: &Arc<Self>, limit: Duration) -> Result<Arc<Endpoint>> {
        let configured = &self.dialer.settings.endpoints;
        if self.followed.lock().is_empty() {
            configured.iter().for_each(|sentinel| self.start_following(sentinel));
        }
        let heard = |views: &Views| {
            let named = views.values().filter(|view| view.answer.is_some()).count();
            named * 2 >= configured.len() || configured.iter().all(|sentinel| views.contains_key(sentinel))
        };
        let mut views = self.views.subscribe();
        let heard = async { views.wait_for(heard).await.map(drop).map_err(|_| closed()) };
        let heard = self.dialer.runtime.timeout(limit, heard).await;
        heard.map_err(|_| Error::unavailable("no sentinel named the primary in time"))?;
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
                views.values_mut().filter(|view| view.error.is_some()).for_each(|view| view.answer = None);
            }
        });
    }

    /// Has the sentinels asked beside a request that is sent now, if their answers are too old for it.
    pub(super) fn ask_unless_named(&self, primary: &Endpoint, sent: Moment) {
        if self.lately_named(&self.views.borrow(), primary, sent).is_none() {
            self.questions.send_replace(());
        }
    }

    /// When a majority of the sentinels last named this primary, which is not long before `sent`.
    pub(super) async fn named(&self, primary: &Endpoint, sent: Moment, deadline: Moment) -> Result<Moment> {
        let mut views = self.views.subscribe();
        let named = async {
            loop {
                if let Some(named) = self.lately_named(&views.borrow_and_update(), primary, sent) {
                    return Ok(named);
                }
                views.changed().await.map_err(|_| closed())?;
            }
        };
        let runtime = &self.dialer.runtime;
        runtime.timeout(deadline - runtime.now(), named).await.map_err(|_| {
            let voters = voters(&self.views.borrow());
            Error::unavailable(format_args!(
                "no majority of the {voters} sentinels names {primary}, which may have been replaced; list every \
                 sentinel in endpoints, and have those that are gone for good forgotten by SENTINEL RESET"
            ))
        })
    }

    fn lately_named(&self, views: &Views, primary: &Endpoint, sent: Moment) -> Option<Moment> {
        let oldest = self.dialer.settings.ttl / OLDEST_ANSWER;
        let votes = || answers(views).filter(|it| *it.primary == *primary && sent - it.asked <= oldest);
        let distinct = votes()
            .enumerate()
            .filter(|(index, vote)| votes().take(*index).all(|earlier| earlier.voter != vote.voter));
        let has_majority = distinct.count() > voters(views) / 2;
        votes().map(|vote| vote.asked).min().filter(|_| has_majority)
    }

    fn start_following(self: &Arc<Self>, sentinel: &Endpoint) {
        if self.followed.lock().insert(sentinel.clone()) {
            let follow = self.clone().follow(sentinel.clone());
            self.dialer.runtime.spawn(self.closed.clone().run_until_cancelled_owned(follow));
        }
    }

    /// One that is not configured is followed until it fails, and again whenever another names it.
    async fn follow(self: Arc<Self>, sentinel: Endpoint) {
        let addresses = Endpoints::new([sentinel.clone()], self.dialer.runtime.clone());
        loop {
            let Err(error) = self.listen(&sentinel, &addresses).await;
            if !self.dialer.settings.endpoints.contains(&sentinel) {
                self.views.send_modify(|views| drop(views.remove(&sentinel)));
                self.followed.lock().remove(&sentinel);
                return;
            }
            let pause = if error.kind() == ErrorKind::Unavailable { RECONNECT_PAUSE } else { POLL_INTERVAL };
            let error = at("sentinel", error);
            self.views.send_modify(|views| views.entry(sentinel.clone()).or_default().error = Some(error));
            self.dialer.runtime.sleep(pause).await;
        }
    }

    async fn listen(self: &Arc<Self>, sentinel: &Endpoint, addresses: &Endpoints) -> Result<Infallible> {
        let dialer = &self.dialer;
        let connect = async {
            Connection::new(dialer.open(addresses).await?, &dialer.runtime, Observers::default(), pending())
                .await
        };
        let subscribe =
            async { Subscriber::new(dialer.open(addresses).await?, dialer, "+switch-master").await };
        let (connection, mut switches) = tokio::try_join!(connect, subscribe)?;
        // Renewals depend on the answers, so a silent connection must be replaced well within a lease.
        let limit = dialer.settings.request_timeout.min(dialer.settings.ttl / 4 + connection.probe_limit);
        let mut questions = self.questions.subscribe();
        loop {
            questions.mark_unchanged();
            let view = View { answer: Some(self.ask(&connection, limit).await?), error: None };
            self.views.send_modify(|views| drop(views.insert(sentinel.clone(), view)));
            tokio::select! {
                switch = switches.next() => drop(switch?),
                _ = questions.changed() => {}
                () = dialer.runtime.sleep(POLL_INTERVAL) => switches.ping(limit).await?,
            }
        }
    }

    async fn ask(self: &Arc<Self>, connection: &Connection, limit: Duration) -> Result<Answer> {
        // During a failover, only the second command names the new primary.
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("MASTER").arg(&self.master_name);
        question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.master_name);
        let asked = self.dialer.runtime.now();
        let (fields, (host, port)): (Fields, (String, u16)) = connection.ask(&question, limit).await?;
        let voters = number::<usize>(&fields, "num-other-sentinels").unwrap_or_default().saturating_add(1);

        let mut voter = connection.address.socket.to_string();
        if voters > self.dialer.settings.endpoints.len()
            && let Ok(ids) = self.follow_peers(connection, limit).await
        {
            // No two sentinels have the same others.
            voter = ids.into_iter().collect();
        }
        let epoch = number(&fields, "config-epoch").unwrap_or_default();
        Ok(Answer { epoch, primary: Arc::new(Endpoint::new(host, port)), asked, voters, voter })
    }

    /// Follows the other sentinels that one knows, and returns their ids.
    async fn follow_peers(
        self: &Arc<Self>,
        connection: &Connection,
        limit: Duration,
    ) -> Result<BTreeSet<String>> {
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("SENTINELS").arg(&self.master_name);
        let (peers,): (Vec<Fields>,) = connection.ask(&question, limit).await?;
        for peer in &peers {
            if let (Some(host), Some(port)) = (peer.get("ip"), number(peer, "port")) {
                self.start_following(&Endpoint::new(host, port));
            }
        }
        Ok(peers.into_iter().filter_map(|mut peer| peer.remove("runid")).collect())
    }
}

fn number<T: std::str::FromStr>(fields: &Fields, name: &str) -> Option<T> {
    fields.get(name)?.parse().ok()
}

fn answers(views: &Views) -> impl Iterator<Item = &Answer> {
    views.values().filter_map(|view| view.answer.as_ref())
}

fn voters(views: &Views) -> usize {
    answers(views).map(|answer| answer.voters).max().unwrap_or(1)
}

fn latest(views: &Views) -> Option<Arc<Endpoint>> {
    let latest = answers(views).max_by_key(|it| (it.epoch, &it.primary.host, it.primary.port));
    latest.map(|answer| answer.primary.clone())
}
