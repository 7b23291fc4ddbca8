//! What is sent to a server, and what comes back.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Endpoint, Moment};
use redis::{Cmd, Pipeline, Value};

use super::wire::Connection;
use crate::layout::{Shard, slot_of};
use crate::script::Script;

/// What a request does to a lease, which decides how it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    #[default]
    None,
    /// A lease or a decision rests on it. So it counts only once `min_replicas` replicas have it, and while a majority
    /// of the sentinels names its server.
    Binding,
    /// The same, and it only renews claims.
    Renewing,
    /// It only removes claims.
    Releasing,
}

impl Effect {
    pub(crate) fn is_binding(self) -> bool {
        matches!(self, Self::Binding | Self::Renewing)
    }
}

/// A command on the keys of one shard. It must be safe to repeat.
#[derive(Clone)]
pub(crate) struct Request {
    pub(super) shard: Shard,
    /// The cluster slot, if it is not the shard's.
    pub(super) slot: Option<u16>,
    /// The server to ask, whatever the shard.
    pub(super) server: Option<Arc<Endpoint>>,
    pub(super) command: Cmd,
    pub(super) script: Option<&'static Script>,
    pub(super) effect: Effect,
}

impl Request {
    pub(crate) fn command(shard: Shard, command: Cmd) -> Self {
        Self { shard, slot: None, server: None, command, script: None, effect: Effect::None }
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

    pub(crate) fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// The first argument of a plain command.
    pub(super) fn key(&self) -> String {
        match self.command.args_iter().nth(1) {
            Some(redis::Arg::Simple(key)) => String::from_utf8_lossy(key).into_owned(),
            _ => String::new(),
        }
    }

    /// The commands for a node that imports the slot, or for a server that lacks the script.
    pub(super) fn amended(&self, asking: bool, with_source: bool) -> Pipeline {
        let mut commands = redis::pipe();
        if asking {
            commands.cmd("ASKING");
        }
        commands.add_command(match self.script {
            Some(script) if with_source => script.with_source(&self.command),
            _ => self.command.clone(),
        });
        commands
    }
}

pub(crate) struct Reply {
    pub(crate) value: Value,
    pub(crate) connection: Arc<Connection>,
    /// When a lease that the request gave has begun, which is before it was written.
    pub(crate) sent: Moment,
    /// An earlier try may have been applied too.
    pub(crate) repeated: bool,
    /// Fails if a [binding](Effect::Binding) request does not count.
    pub(crate) counts: Result<()>,
}
