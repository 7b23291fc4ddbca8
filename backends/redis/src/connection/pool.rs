//! One connection per server, and the way of a request through redirections and failures.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Moment};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use tokio::sync::SetOnce;

use super::cluster::redirection;
use super::listener::Listener;
use super::servers::{Servers, Target};
use super::wire::{Connection, Failure};
use crate::error::{at, closed, corrupt, decode, from_server, is_unfit, slot_is_moving, unexpected};
use crate::layout::{Shard, slot_of};
use crate::script::Script;

/// How many times one request is sent on, be it redirected or repeated.
const MAX_SENDINGS: usize = 10;

/// A command on the keys of one shard. It must be safe to repeat.
#[derive(Clone, Default)]
pub(crate) struct Request {
    shard: Shard,
    /// The cluster slot, if it is not the shard's.
    slot: Option<u16>,
    /// The server to ask, whatever the shard.
    server: Target,
    commands: Pipeline,
    script: Option<&'static Script>,
    replicate: bool,
    eager: bool,
}

impl Request {
    pub(crate) fn command(shard: Shard, command: Cmd) -> Self {
        let mut request = Self { shard, ..Self::default() };
        request.commands.add_command(command);
        request
    }

    /// A command for one given server.
    pub(crate) fn at(server: &Arc<Endpoint>, command: Cmd) -> Self {
        Self { server: Some(server.clone()), ..Self::command(0, command) }
    }

    /// `call` is from [`Script::call`].
    pub(crate) fn script(shard: Shard, script: &'static Script, call: Cmd) -> Self {
        Self { script: Some(script), ..Self::command(shard, call) }
    }

    /// Sends it to the server of a key or channel that is not the namespace's.
    pub(crate) fn on(self, key: &str) -> Self {
        Self { slot: Some(slot_of(key)), ..self }
    }

    /// Sets whether to wait until `min_replicas` replicas have what it wrote.
    pub(crate) fn replicated(self, replicate: bool) -> Self {
        Self { replicate, ..self }
    }

    /// Sets whether its sender may wait briefly for the answer on its own thread.
    pub(crate) fn eager(self, eager: bool) -> Self {
        Self { eager, ..self }
    }

    /// The first argument of a plain command.
    fn key(&self) -> String {
        match self.commands.cmd_iter().next().and_then(|command| command.args_iter().nth(1)) {
            Some(redis::Arg::Simple(key)) => String::from_utf8_lossy(key).into_owned(),
            _ => String::new(),
        }
    }

    /// The commands for a node that imports the slot, or for a server that lacks the script.
    fn amended(&self, asking: bool, source: Option<&Script>) -> Pipeline {
        let mut commands = redis::pipe();
        if asking {
            commands.cmd("ASKING");
        }
        for (index, command) in self.commands.cmd_iter().enumerate() {
            let source = source.filter(|_| index == 0);
            commands
                .add_command(source.map_or_else(|| command.clone(), |script| script.with_source(command)));
        }
        commands
    }
}

pub(crate) struct Reply {
    pub(crate) value: Value,
    pub(crate) server: Arc<Endpoint>,
    /// From before the request was written.
    pub(crate) sent: Moment,
    /// An earlier try may have been applied too.
    pub(crate) repeated: bool,
    /// Fails if too few replicas have the writes.
    pub(crate) replicated: Result<()>,
}

type Dial = Arc<SetOnce<Result<Arc<Connection>>>>;

/// Connections to the servers of a keyspace, for tasks on any executor.
#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) servers: Arc<Servers>,
    dials: Arc<Mutex<HashMap<Target, Dial>>>,
    listener: Option<Arc<dyn Listener>>,
}

impl Pool {
    pub(crate) fn new(servers: Arc<Servers>) -> Arc<Self> {
        Arc::new(Self { servers, dials: Arc::default(), listener: None })
    }

    /// A pool whose connections can subscribe. The listener is told the channel of each message.
    pub(crate) fn listening(servers: Arc<Servers>, listener: Arc<dyn Listener>) -> Arc<Self> {
        Arc::new(Self { servers, dials: Arc::default(), listener: Some(listener) })
    }

    /// Another pool, if this one's requests may wait for replicas. That holds up their whole connection, and a release
    /// need not wait.
    pub(crate) fn for_releases(&self) -> Option<Arc<Self>> {
        (self.servers.min_replicas > 0).then(|| Self::new(self.servers.clone()))
    }

    /// Runs a request, and reads its reply once the replicas have its writes.
    pub(crate) async fn query<T: FromRedisValue>(&self, request: Request) -> Result<T> {
        let reply = self.send(request, self.servers.request_timeout).await?.ok_or_else(slot_is_moving)?;
        reply.replicated?;
        decode(reply.value)
    }

    /// Runs a request. `None` says that its keys are on two nodes, or may be, because their slot is moving.
    pub(crate) async fn send(&self, request: Request, timeout: Duration) -> Result<Option<Reply>> {
        self.send_noting(request, timeout, &mut false).await
    }

    /// The same. After a failure, `may_have_run` is false if the request never reached its server.
    pub(crate) async fn send_noting(
        &self,
        mut request: Request,
        timeout: Duration,
        may_have_run: &mut bool,
    ) -> Result<Option<Reply>> {
        let (servers, runtime) = (&*self.servers, &self.servers.runtime);
        let (deadline, cluster) =
            (runtime.now() + timeout, servers.cluster().filter(|_| request.server.is_none()));
        let slot = cluster.map(|_| request.slot.unwrap_or_else(|| servers.layout.slot(request.shard)));
        let replicas = if request.replicate { servers.min_replicas } else { 0 };
        if replicas > 0 {
            // It counts only the writes of its own connection.
            request.commands.cmd("WAIT").arg(replicas).arg((timeout / 2).as_millis().max(1));
        }
        let (mut repeated, mut detoured, mut importer, mut source) = (false, false, None, None);
        for _ in 0..MAX_SENDINGS {
            *may_have_run = repeated;
            let asking = importer.is_some();
            let target = match importer.clone().or_else(|| request.server.clone()) {
                None => servers.locate(slot, deadline - runtime.now()).await?,
                given => given,
            };
            let dial = self.dial(&target);
            let connection = match self.connection(&target, &dial, deadline).await {
                Ok(connection) => connection,
                // Another node may know who has taken over.
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && cluster.is_some()
                        && target.is_some()
                        && !detoured
                        && runtime.now() < deadline =>
                {
                    (detoured, importer) = (true, None);
                    continue;
                }
                Err(error) => return Err(error),
            };

            *may_have_run = true;
            let amended = (asking || source.is_some()).then(|| request.amended(asking, source));
            let (commands, sent) = (amended.as_ref().unwrap_or(&request.commands), runtime.now());
            let mut replies = match connection.send(commands, deadline - sent, request.eager).await {
                Ok(replies) => replies.into_iter().skip(asking.into()),
                Err(failure) => {
                    self.leave(&target, &dial);
                    if failure == Failure::Silent || failure == Failure::Broken && repeated {
                        return Err(failure.error(&connection.server));
                    }
                    repeated |= failure == Failure::Broken;
                    continue;
                }
            };
            let (value, server) = (replies.next().unwrap_or(Value::Nil), connection.server.clone());
            if is_unfit(&value) {
                self.leave(&target, &dial);
            }
            let Value::ServerError(error) = &value else {
                cluster
                    .filter(|_| target.is_none())
                    .inspect(|cluster| cluster.learn(slot.unwrap_or_default(), &server));
                let replicated = check_replicas(&server, replies.next(), replicas);
                return Ok(Some(Reply { value, server, sent, repeated, replicated }));
            };

            match (error.code(), cluster) {
                ("NOSCRIPT", _) if source.is_none() && request.script.is_some() => source = request.script,
                ("TRYAGAIN", _) => return if repeated { Err(slot_is_moving()) } else { Ok(None) },
                (code @ ("MOVED" | "ASK"), Some(cluster)) => {
                    let details = error.details().unwrap_or_default();
                    let node = redirection(details, &server).ok_or_else(|| unexpected(error))?;
                    if code == "MOVED" {
                        cluster.learn(slot.unwrap_or_default(), &node);
                    }
                    importer = (code == "ASK").then_some(node);
                }
                // A login has run out, and the next may have a fresh token.
                ("NOAUTH", _) if !std::mem::replace(&mut detoured, true) => {}
                ("WRONGTYPE", _) if request.script.is_none() => {
                    return Err(at(server, corrupt(&request.key())));
                }
                ("NOPERM", _)
                    if request.slot.is_none()
                        && error.details().is_some_and(|details| !details.contains("to run")) =>
                {
                    let (error, rights) = (from_server(&server, error), servers.layout.rights());
                    return Err(Error::new(ErrorKind::Denied, format_args!("{error} by {rights}")));
                }
                _ => return Err(from_server(&server, error)),
            }
        }
        Err(Error::unavailable("the servers keep redirecting the request, or hanging up"))
    }

    /// The target's connection. One that has been idle is probed first, and one that has ended is replaced.
    fn dial(&self, target: &Target) -> Dial {
        let mut dials = self.dials.lock();
        let is_usable = |dial: &&Dial| dial.get().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_fresh()));
        if let Some(dial) = dials.get(target).filter(is_usable) {
            return dial.clone();
        }
        let (dial, servers, target) = (Dial::default(), self.servers.clone(), target.clone());
        let idle = dials.insert(target.clone(), dial.clone()).and_then(|old| old.get()?.clone().ok());
        let (filled, listener, dials) = (dial.clone(), self.listener.clone(), self.dials.clone());
        self.servers.runtime.spawn(async move {
            let connection = match idle {
                Some(idle) if idle.probe().await => Some(Ok(idle)),
                _ => servers.closed.run_until_cancelled(servers.connect(&target, listener)).await,
            };
            // A login that takes longer than any one request may wait still serves the next.
            if let Some(Ok(connection)) = &connection {
                let _ = dials.lock().entry(target).or_default().set(Ok(connection.clone()));
            }
            let _ = filled.set(connection.unwrap_or_else(|| Err(closed())));
        });
        dial
    }

    async fn connection(&self, target: &Target, dial: &Dial, deadline: Moment) -> Result<Arc<Connection>> {
        let runtime = &self.servers.runtime;
        let dialled = match dial.get() {
            Some(dialled) => Ok(dialled),
            None => runtime.timeout(deadline - runtime.now(), async { Ok(dial.wait().await) }).await,
        };
        let silent = |_| match target {
            Some(server) => Failure::Silent.error(server),
            None => Error::unavailable("no node of the cluster answered in time"),
        };
        dialled.map_err(silent).and_then(Clone::clone).inspect_err(|_| self.leave(target, dial))
    }

    /// Drops the connection, unless it has been replaced already.
    fn leave(&self, target: &Target, dial: &Dial) {
        self.dials.lock().retain(|_, open| !Arc::ptr_eq(open, dial));
        self.servers.leave(target, dial.get().and_then(|it| Some(&it.as_ref().ok()?.address)));
    }
}

fn check_replicas(server: &Endpoint, acknowledged: Option<Value>, wanted: u32) -> Result<()> {
    match acknowledged {
        _ if wanted == 0 => Ok(()),
        Some(Value::Int(count)) if count >= wanted.into() => Ok(()),
        Some(Value::Int(count)) => Err(Error::unavailable(format_args!(
            "{count} replicas of {server} acknowledged the write, and min_replicas is {wanted}"
        ))),
        Some(Value::ServerError(error)) => Err(from_server(server, &error)),
        other => Err(unexpected(format_args!("{other:?}"))),
    }
}
