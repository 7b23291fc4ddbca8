//! One connection per server, and the way of a request through redirections and failures.
//!
//! Acquires, renewals and releases share that connection, so keeping a lock needs nothing that taking it did not.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use leasehold_core::backend::kit::Reconnecting;
use leasehold_core::backend::{Endpoint, Moment};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline, ServerError, Value};

use super::cluster::redirection;
use super::listener::Listener;
use super::redial::Redial;
use super::request::{Effect, Reply, Request};
use super::servers::{Servers, Target};
use super::wire::{Connection, Failure, Observers};
use crate::error::{at, corrupt, decode, from_server, is_unfit, slot_is_moving, unexpected};
use crate::layout::{Shard, slot_of};

/// How many times one request is sent on, be it redirected or repeated.
const MAX_SENDINGS: usize = 10;

/// Which of a server's connections. With `min_replicas`, each `WAIT` holds up its own, so renewals and releases then
/// use others if they can be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lane {
    Main,
    Renewals,
    Releases,
}

type Connections = HashMap<(Target, Lane), Arc<Reconnecting<Redial>>>;

/// Connections to the servers of a keyspace.
#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) servers: Arc<Servers>,
    connections: Mutex<Connections>,
    observers: Observers,
}

/// What has happened to a request so far.
#[derive(Default)]
struct Journey {
    /// A sending may have been applied without an answer.
    repeated: bool,
    /// It has had its one second chance, after a server could not serve it.
    detoured: bool,
    /// The node that its slot is moving to, if it was sent on to there.
    importer: Target,
    /// A server has lacked its script.
    with_source: bool,
}

impl Pool {
    pub(crate) fn new(servers: Arc<Servers>) -> Arc<Self> {
        let observers = Observers { signals: Some(servers.signals().clone()), listener: None };
        Arc::new(Self { servers, connections: Mutex::default(), observers })
    }

    /// A pool whose connections can subscribe. The listener is told the channel of each message.
    pub(crate) fn listening(servers: Arc<Servers>, listener: Arc<dyn Listener>) -> Arc<Self> {
        let observers = Observers { signals: None, listener: Some(listener) };
        Arc::new(Self { servers, connections: Mutex::default(), observers })
    }

    /// Runs a request, and reads its reply if that counts.
    pub(crate) async fn query<T: FromRedisValue>(&self, request: Request) -> Result<T> {
        decode(self.counted(request).await?.value)
    }

    /// Runs a request, and fails unless its reply counts.
    pub(crate) async fn counted(&self, request: Request) -> Result<Reply> {
        let reply = self.send(request, self.servers.request_timeout).await?.ok_or_else(slot_is_moving)?;
        reply.counts.clone().map(|()| reply)
    }

    /// The connection to the server that has a shard's record now.
    pub(crate) async fn owner(&self, shard: Shard, effect: Effect) -> Result<Arc<Connection>> {
        let mut command = redis::cmd("EXISTS");
        command.arg(self.servers.layout.record(shard));
        Ok(self.counted(Request::command(shard, command).with(effect)).await?.connection)
    }

    /// Publishes, each on its channel, the messages that a script could not. Whoever misses one asks again later.
    pub(crate) async fn publish(&self, messages: Vec<(String, String)>) {
        let publish = |(channel, message): (String, String)| {
            let mut command = redis::cmd("PUBLISH");
            command.arg(&channel).arg(message);
            self.query::<Value>(Request::command(0, command).on(&channel))
        };
        join_all(messages.into_iter().map(publish).collect::<Vec<_>>()).await;
    }

    /// Ends a subscription by `SSUBSCRIBE`, unless it has ended with its connection.
    pub(crate) async fn leave_sharded_channel(&self, channel: &str) {
        let limit = self.servers.request_timeout;
        let deadline = self.servers.runtime.now() + limit;
        if let Ok(target) = self.servers.locate(Some(slot_of(channel)), deadline).await
            && let Ok(connection) = self.connection(&target, Lane::Main, deadline).await
        {
            connection.leave_sharded_channel(channel, limit).await;
        }
    }

    /// Runs a request. `None` says that its keys are on two nodes, or may be, because their slot is moving.
    pub(crate) async fn send(&self, request: Request, timeout: Duration) -> Result<Option<Reply>> {
        self.send_noting(request, timeout, &mut false).await
    }

    /// The same. After a failure, `may_have_run` is false if the request never reached its server.
    pub(crate) async fn send_noting(
        &self,
        request: Request,
        timeout: Duration,
        may_have_run: &mut bool,
    ) -> Result<Option<Reply>> {
        let servers = &*self.servers;
        let deadline = servers.runtime.now() + timeout;
        let mut journey = Journey::default();
        for _ in 0..MAX_SENDINGS {
            *may_have_run = journey.repeated;
            let Some(connection) = self.next_connection(&request, &mut journey, deadline).await? else {
                continue;
            };

            *may_have_run = true;
            let sent = servers.runtime.now();
            let sentinels = servers.voting_sentinels().filter(|_| request.effect.is_binding());
            if let Some(sentinels) = sentinels {
                sentinels.ask_unless_named(&connection.server, sent);
            }
            let replies = match self.pipeline(&request, &journey, timeout) {
                None => connection.send(&request.command, deadline - sent).await.map(|value| (value, None)),
                Some(commands) => {
                    let replies =
                        Box::pin(connection.send_all(&commands, commands.len(), deadline - sent)).await;
                    replies.map(|replies| {
                        let mut replies = replies.into_iter().skip(journey.importer.is_some().into());
                        (replies.next().unwrap_or(Value::Nil), replies.next())
                    })
                }
            };
            let (value, acknowledged) = match replies {
                Ok(replies) => replies,
                Err(failure) => {
                    self.leave(&connection);
                    if failure == Failure::Silent || failure == Failure::Broken && journey.repeated {
                        return Err(failure.error(&connection.server));
                    }
                    journey.repeated |= failure == Failure::Broken;
                    continue;
                }
            };

            if is_unfit(&value) {
                self.leave(&connection);
            }
            match &value {
                Value::ServerError(error) if error.code() == "TRYAGAIN" => {
                    return if journey.repeated { Err(slot_is_moving()) } else { Ok(None) };
                }
                Value::ServerError(error) => {
                    self.follow(error, &connection.server, &request, &mut journey)?
                }
                _ => {
                    let mut counts = check_replicas(&connection.server, acknowledged, servers.min_replicas);
                    let mut sent = sent;
                    if let Some(sentinels) = sentinels {
                        match sentinels.named(&connection.server, sent, deadline).await {
                            Ok(named) => sent = sent.min(named),
                            Err(error) => counts = Err(error),
                        }
                    }
                    return Ok(Some(Reply { value, connection, sent, repeated: journey.repeated, counts }));
                }
            }
        }
        Err(Error::unavailable("the servers keep redirecting the request, or hanging up"))
    }

    /// What is sent in place of the request's command, if that cannot go alone and as it is.
    fn pipeline(&self, request: &Request, journey: &Journey, timeout: Duration) -> Option<Pipeline> {
        let replicas = self.servers.min_replicas;
        let waits = request.effect.is_binding() && replicas > 0;
        let asking = journey.importer.is_some();
        (waits || asking || journey.with_source).then(|| {
            let mut commands = request.amended(asking, journey.with_source);
            if waits {
                // `WAIT` counts only the writes of its own connection, so it goes in the same pipeline.
                commands.cmd("WAIT").arg(replicas).arg((timeout / 2).as_millis().max(1));
            }
            commands
        })
    }

    /// The cluster slot that decides where a request goes, if one does.
    fn slot(&self, request: &Request) -> Option<u16> {
        let goes_by_slot = self.servers.cluster().is_some() && request.server.is_none();
        goes_by_slot.then(|| request.slot.unwrap_or_else(|| self.servers.layout.slot(request.shard)))
    }

    /// Where to send a request next. `None` says to look again, as another node may know who has taken over.
    async fn next_connection(
        &self,
        request: &Request,
        journey: &mut Journey,
        deadline: Moment,
    ) -> Result<Option<Arc<Connection>>> {
        let servers = &*self.servers;
        let slot = self.slot(request);
        let mut target = match journey.importer.clone().or_else(|| request.server.clone()) {
            None => servers.locate(slot, deadline).await?,
            given => given,
        };
        if target.is_none() {
            // Connecting surveys the cluster. If that did not show the owner, this node will name it.
            let any = self.connection(&None, Lane::Main, deadline).await?;
            target = servers.locate(slot, deadline).await?.or_else(|| Some(any.server.clone()));
        }
        let lane = match request.effect {
            Effect::Renewing => Lane::Renewals,
            Effect::Releasing => Lane::Releases,
            Effect::None | Effect::Binding => Lane::Main,
        };
        if lane != Lane::Main && servers.min_replicas > 0 {
            let now = servers.runtime.now();
            if let Ok(connection) = self.connection(&target, lane, now + (deadline - now) / 2).await {
                return Ok(Some(connection));
            }
        }
        let error = match self.connection(&target, Lane::Main, deadline).await {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) => error,
        };
        self.leave_server(&target);
        if error.kind() != ErrorKind::Unavailable
            || slot.is_none()
            || journey.detoured
            || servers.runtime.now() >= deadline
        {
            return Err(error);
        }
        journey.detoured = true;
        journey.importer = None;
        Ok(None)
    }

    /// Prepares the next sending after an error reply, or fails if there is to be none.
    fn follow(
        &self,
        error: &ServerError,
        server: &Endpoint,
        request: &Request,
        journey: &mut Journey,
    ) -> Result<()> {
        let details = error.details().unwrap_or_default();
        match (error.code(), self.servers.cluster().zip(self.slot(request))) {
            ("NOSCRIPT", _) if !journey.with_source && request.script.is_some() => journey.with_source = true,
            ("MOVED", Some((cluster, slot))) => {
                cluster.learn(slot, &redirection(details, server).ok_or_else(|| unexpected(error))?);
                journey.importer = None;
            }
            ("ASK", Some(_)) => {
                journey.importer = Some(redirection(details, server).ok_or_else(|| unexpected(error))?);
            }
            // The next login may have a fresh token, and the next node may still belong to the cluster.
            ("NOAUTH", _) | ("CLUSTERDOWN", Some(_)) if !journey.detoured => journey.detoured = true,
            ("WRONGTYPE", _) if request.script.is_none() => return Err(at(server, corrupt(&request.key()))),
            ("NOPERM", _) if request.slot.is_none() && !details.contains("to run") => {
                let error = from_server(server, error);
                let rights = self.servers.layout.rights();
                return Err(Error::new(ErrorKind::Denied, format_args!("{error} by {rights}")));
            }
            _ => return Err(from_server(server, error)),
        }
        Ok(())
    }

    async fn connection(&self, target: &Target, lane: Lane, deadline: Moment) -> Result<Arc<Connection>> {
        let runtime = &self.servers.runtime;
        let reconnecting = {
            let mut connections = self.connections.lock();
            let entry = connections.entry((target.clone(), lane)).or_insert_with(|| {
                // The connection to any node only finds the others, so its end calls for no renewal.
                let observers = if target.is_some() { self.observers.clone() } else { Observers::default() };
                let redial = Redial::new(self.servers.clone(), target.clone(), observers);
                Arc::new(Reconnecting::new(redial, runtime.clone()))
            });
            entry.clone()
        };
        if let Some(connection) = reconnecting.current() {
            return Ok(Arc::clone(&connection));
        }
        match (Box::pin(reconnecting.get(deadline - runtime.now())).await, target) {
            (Ok(connection), _) => Ok(Arc::clone(&connection)),
            (Err(error), _) if runtime.now() < deadline => Err(error),
            (Err(_), Some(server)) => Err(Failure::Silent.error(server)),
            (Err(_), None) => Err(Error::unavailable("no node of the cluster answered in time")),
        }
    }

    /// Gives up a connection that has failed, so that the next request looks for another server.
    fn leave(&self, connection: &Connection) {
        connection.abandon();
        self.servers.leave_address(&connection.address);
        self.leave_server(&Some(connection.server.clone()));
    }

    fn leave_server(&self, target: &Target) {
        self.servers.leave(target);
        let any = self.connections.lock().get(&(None, Lane::Main)).and_then(|any| any.current());
        if let Some(any) = any.filter(|any| Some(&any.server) == target.as_ref()) {
            any.abandon();
            self.servers.leave_address(&any.address);
        }
    }
}

/// `acknowledged` is the reply to `WAIT`, if one was sent.
fn check_replicas(server: &Endpoint, acknowledged: Option<Value>, wanted: u32) -> Result<()> {
    match acknowledged {
        None => Ok(()),
        Some(Value::Int(count)) if count >= wanted.into() => Ok(()),
        Some(Value::Int(count)) => Err(Error::unavailable(format_args!(
            "{count} replicas of {server} acknowledged the write, and min_replicas is {wanted}"
        ))),
        Some(Value::ServerError(error)) => Err(from_server(server, &error)),
        Some(other) => Err(unexpected(format_args!("{other:?}"))),
    }
}
