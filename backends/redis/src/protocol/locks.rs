//! The connections to another library's locks, and one action on such a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{Claim, Endpoint};
use redis::Value;
use tokio::sync::Semaphore;

use super::library::Library;
use crate::bells::Bells;
use crate::connection::{Effect, Pool, Reply, Request, Servers, slot_ranges};
use crate::error::slot_is_moving;
use crate::script::FOREIGN;

/// What the owner in a key begins with if it is a claim of leasehold's.
pub(super) const OURS: &str = "leasehold:";

/// How many of a partition's waiters look at their locks at once.
const POLLS: usize = 64;

#[derive(Debug)]
pub(super) struct ForeignLocks {
    pub(super) library: Library,
    pub(super) template: KeyTemplate,
    pub(super) servers: Arc<Servers>,
    pub(super) pool: Arc<Pool>,
    /// For each partition, a permit for each waiter that is looking at its lock. The client does not bound waits.
    pub(super) polls: Vec<Semaphore>,
    /// These connections only subscribe, and ring the bell of each message's channel.
    pub(super) subscriptions: Arc<Pool>,
    pub(super) bells: Arc<Bells>,
    /// The server has accepted an `SSUBSCRIBE`.
    pub(super) has_sharded_channels: AtomicBool,
}

impl ForeignLocks {
    pub(super) fn new(library: Library, template: KeyTemplate, servers: Arc<Servers>) -> Self {
        let bells = Arc::new(Bells::default());
        Self {
            library,
            template,
            pool: Pool::new(servers.clone()),
            polls: (0..servers.layout.shards()).map(|_| Semaphore::new(POLLS)).collect(),
            subscriptions: Pool::listening(servers.clone(), bells.clone()),
            bells,
            has_sharded_channels: AtomicBool::new(false),
            servers,
        }
    }

    /// A call of `foreign.lua`, which describes the verbs.
    pub(super) fn request(&self, verb: &str, name: &str, owner: &str) -> Request {
        let key = self.template.fill(name);
        let mut call = FOREIGN.call(1);
        call.arg(&key).arg((self.library.key_type(), verb, owner, self.servers.ttl_in_milliseconds()));
        if verb == "release" {
            call.arg(self.library.fair_waiters(&key)).arg(self.library.announcements(&key, name));
        }
        let effect = match verb {
            "acquire" => Effect::Binding,
            "renew" => Effect::Renewing,
            "release" => Effect::Releasing,
            _ => Effect::None,
        };
        Request::script(0, &FOREIGN, call).on(&key).with(effect)
    }

    pub(super) async fn act(&self, verb: &str, claim: &Claim, timeout: Duration) -> Result<Reply> {
        let request = self.request(verb, claim.name(), &format!("{OURS}{}", claim.id()));
        self.pool.send(request, timeout).await?.ok_or_else(slot_is_moving)
    }

    pub(super) async fn primaries(&self) -> Result<Vec<Arc<Endpoint>>> {
        let any = self
            .pool
            .counted(self.request("holder", "leasehold-check", OURS))
            .await?
            .connection
            .server
            .clone();
        if self.servers.layout.shards() == 1 {
            return Ok(vec![any]);
        }
        let mut command = redis::cmd("CLUSTER");
        command.arg("SLOTS");
        let slots = match self.pool.query(Request::at(&any, command)).await {
            Err(error) if error.kind() == leasehold_core::ErrorKind::Denied => return Err(error),
            // An endpoint that shards behind itself has no such command.
            slots => slots.unwrap_or(Value::Nil),
        };
        let primaries =
            slot_ranges(&slots, &any).into_iter().filter_map(|(_, nodes)| nodes.into_iter().next());
        let primaries = crate::scan::distinct(primaries.map(|(node, _)| Arc::new(node)).collect());
        Ok(if primaries.len() > 1 { primaries } else { vec![any] })
    }
}

impl Drop for ForeignLocks {
    fn drop(&mut self) {
        self.servers.closed.cancel();
    }
}
