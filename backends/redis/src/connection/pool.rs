//! One connection per server, and the way of a request through redirections and failures.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Moment};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, RedisResult, Value};
use tokio::sync::OnceCell;

use super::cluster::redirection;
use super::{Keyspace, Locator, exchange};
use crate::error::{decode, from_client, from_server, slot_is_moving, unexpected};
use crate::layout::Shard;
use crate::script::Script;

const MAX_REDIRECTIONS: usize = 5;
/// Replies after which a server, or at least the connection to it, is given up.
const UNFIT: [&str; 5] = ["READONLY", "CLUSTERDOWN", "MASTERDOWN", "UNBLOCKED", "NOAUTH"];

/// A command on the keys of one shard. It must be safe to repeat.
pub(crate) struct Request {
    shard: Shard,
    command: Cmd,
    script: Option<&'static Script>,
    replicate: bool,
}

impl Request {
    pub(crate) fn command(shard: Shard, command: Cmd) -> Self {
        Self { shard, command, script: None, replicate: false }
    }

    /// `call` is from [`Script::call`].
    pub(crate) fn script(shard: Shard, script: &'static Script, call: Cmd) -> Self {
        Self { script: Some(script), ..Self::command(shard, call) }
    }

    /// Sets whether to wait until `min_replicas` replicas have what it wrote.
    pub(crate) fn replicated(self, replicate: bool) -> Self {
        Self { replicate, ..self }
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

type Slot = Arc<OnceCell<MultiplexedConnection>>;

/// Connections to the servers of a keyspace. They are driven by the runtime that first needs them, so a pool
/// is used from one runtime only.
#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) keyspace: Arc<Keyspace>,
    open: Mutex<HashMap<Arc<Endpoint>, Slot>>,
}

impl Pool {
    pub(crate) fn new(keyspace: Arc<Keyspace>) -> Self {
        Self { keyspace, open: Mutex::default() }
    }

    /// Runs a request, and reads its reply once the replicas have its writes.
    pub(crate) async fn query<T: FromRedisValue>(&self, request: &Request) -> Result<T> {
        let reply = self.send(request, self.keyspace.request_timeout).await?.ok_or_else(slot_is_moving)?;
        reply.replicated?;
        decode(reply.value)
    }

    /// Runs a command without keys on one given server.
    pub(crate) async fn query_at<T: FromRedisValue>(
        &self,
        server: &Arc<Endpoint>,
        command: Cmd,
    ) -> Result<T> {
        let slot = self.slot(server);
        let mut commands = redis::pipe();
        commands.add_command(command);
        let ask = async { exchange(&mut self.connect(server, &slot).await?, &commands, server).await };
        let answer = self.keyspace.runtime.timeout(self.keyspace.request_timeout, ask).await;
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.leave(server, &slot);
        }
        answer.map(|(answer,)| answer)
    }

    /// Runs a request. `None` says that its keys are on two nodes, or may be, because their slot is moving.
    pub(crate) async fn send(&self, request: &Request, timeout: Duration) -> Result<Option<Reply>> {
        let mut asked = None;
        tokio::select! {
            biased;
            reply = self.route(request, timeout, &mut asked) => return reply,
            () = self.keyspace.runtime.sleep(timeout) => {}
        }
        let Some((server, slot)) = asked else {
            return Err(Error::unavailable(format_args!("no sentinel named the primary within {timeout:?}")));
        };
        self.leave(&server, &slot);
        Err(Error::unavailable(format_args!("{server} did not answer within {timeout:?}")))
    }

    pub(crate) fn close(&self) {
        self.open.lock().clear();
    }

    async fn route(
        &self,
        request: &Request,
        timeout: Duration,
        asked: &mut Option<(Arc<Endpoint>, Slot)>,
    ) -> Result<Option<Reply>> {
        let keyspace = &*self.keyspace;
        let cluster = if let Locator::Cluster(cluster) = &keyspace.locator { Some(cluster) } else { None };
        let mut other_nodes = cluster.map_or(0, |cluster| cluster.seeds());
        let (mut redirections, mut repeated, mut importer, mut with_source) = (0, false, None, None);
        loop {
            let server = match &importer {
                Some(importer) => Arc::clone(importer),
                None => keyspace.locate(Some(request.shard)).await?,
            };
            let slot = self.slot(&server);
            *asked = Some((server.clone(), slot.clone()));
            let was_open = slot.initialized();
            let mut connection = match self.connect(&server, &slot).await {
                Ok(connection) => connection,
                Err(error) => {
                    self.leave(&server, &slot);
                    if other_nodes == 0 || error.kind() != ErrorKind::Unavailable {
                        return Err(error);
                    }
                    (other_nodes, importer) = (other_nodes - 1, None);
                    continue;
                }
            };

            let replicas = if request.replicate { keyspace.min_replicas } else { 0 };
            let command = with_source.as_ref().unwrap_or(&request.command);
            let sent = keyspace.runtime.now();
            let answer = tokio::select! {
                biased;
                // What a demoted primary grants, the new one knows nothing of.
                () = keyspace.replaced(&server) => Err(std::io::Error::other("it is no longer the primary").into()),
                answer = transmit(&mut connection, command, importer.is_some(), replicas, timeout) => answer,
            };
            let (value, acknowledged) = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    self.leave(&server, &slot);
                    // A connection that broke while it was idle says nothing about the server.
                    if !was_open || repeated {
                        return Err(from_client(&server, &error));
                    }
                    repeated = true;
                    continue;
                }
            };
            if is_unfit(&value) {
                self.leave(&server, &slot);
            }
            let Value::ServerError(error) = &value else {
                let replicated = check_replicas(&server, acknowledged, replicas);
                return Ok(Some(Reply { value, server, sent, repeated, replicated }));
            };

            match (error.code(), request.script, cluster) {
                ("NOSCRIPT", Some(script), _) if with_source.is_none() => {
                    with_source = Some(script.with_source(&request.command));
                }
                ("TRYAGAIN", _, _) => return if repeated { Err(slot_is_moving()) } else { Ok(None) },
                (code @ ("MOVED" | "ASK"), _, Some(cluster)) => {
                    let details = error.details().unwrap_or_default();
                    let target = redirection(details, &server).ok_or_else(|| unexpected(error))?;
                    redirections += 1;
                    if redirections > MAX_REDIRECTIONS {
                        return Err(Error::unavailable("the cluster's nodes disagree on who serves a slot"));
                    }
                    if code == "MOVED" {
                        cluster.learn(request.shard, &target);
                    }
                    importer = (code == "ASK").then_some(target);
                }
                _ => return Err(from_server(&server, error)),
            }
        }
    }

    fn slot(&self, server: &Arc<Endpoint>) -> Slot {
        self.open.lock().entry(server.clone()).or_default().clone()
    }

    async fn connect(&self, server: &Endpoint, slot: &Slot) -> Result<MultiplexedConnection> {
        // Boxed, because the handshake's state would weigh on every request.
        let connection = slot.get_or_try_init(|| {
            Box::pin(async {
                let mut connection = self.keyspace.dialer.connect(server).await?;
                if matches!(self.keyspace.locator, Locator::Sentinel(_)) {
                    let (role,): (Vec<Value>,) =
                        exchange(&mut connection, redis::pipe().cmd("ROLE"), server).await?;
                    if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                        return Err(Error::unavailable(format_args!("{server} is not a primary")));
                    }
                }
                Ok(connection)
            })
        });
        connection.await.cloned()
    }

    /// Drops the connection, unless it has been replaced already.
    fn leave(&self, server: &Arc<Endpoint>, slot: &Slot) {
        self.open.lock().retain(|_, open| !Arc::ptr_eq(open, slot));
        self.keyspace.leave(server);
    }
}

/// The command's reply, and that of `WAIT`, which counts only the writes of its own connection.
async fn transmit(
    connection: &mut MultiplexedConnection,
    command: &Cmd,
    asking: bool,
    replicas: u32,
    timeout: Duration,
) -> RedisResult<(Value, Option<Value>)> {
    if !asking && replicas == 0 {
        return Ok((connection.send_packed_command(command).await?, None));
    }
    let mut commands = redis::pipe();
    if asking {
        commands.cmd("ASKING");
    }
    commands.add_command(command.clone());
    if replicas > 0 {
        commands.cmd("WAIT").arg(replicas).arg((timeout / 2).as_millis().max(1).to_string());
    }
    let replies = connection.req_packed_commands(&commands, 0, commands.len()).await?;
    let mut replies = replies.into_iter().skip(asking.into());
    Ok((replies.next().unwrap_or(Value::Nil), replies.next()))
}

fn is_unfit(reply: &Value) -> bool {
    match reply {
        Value::ServerError(error) => UNFIT.contains(&error.code()),
        Value::Array(steps) => steps.iter().any(is_unfit),
        _ => false,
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
