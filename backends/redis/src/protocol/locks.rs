//! The connections to another library's locks, and one action on such a lock.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{Claim, Endpoint};
use redis::Value;
use tokio::sync::Semaphore;

use super::library::Library;
use crate::bells::Bells;
use crate::connection::{Pool, Reply, Request, Servers, slot_ranges};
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
    /// Apart, so that no burst of requests delays a renewal.
    pub(super) renewals: Arc<Pool>,
    pub(super) releases: Arc<Pool>,
    /// For each partition, the turns of the waiters that look at their locks.
    pub(super) polls: Vec<Semaphore>,
    /// These connections only subscribe, and ring the bell of each message's channel.
    pub(super) subscriptions: Arc<Pool>,
    pub(super) bells: Arc<Bells>,
}

impl ForeignLocks {
    pub(super) fn new(library: Library, template: KeyTemplate, servers: Arc<Servers>) -> Self {
        let (bells, pool) = (Arc::new(Bells::default()), Pool::new(servers.clone()));
        let (renewals, releases) =
            (Pool::new(servers.clone()), pool.for_releases().unwrap_or_else(|| pool.clone()));
        let subscriptions = Pool::listening(servers.clone(), bells.clone());
        let polls = (0..servers.layout.shards()).map(|_| Semaphore::new(POLLS)).collect();
        Self { library, template, pool, renewals, releases, polls, subscriptions, bells, servers }
    }

    /// A call of `foreign.lua`, which describes the verbs.
    pub(super) fn request(&self, verb: &str, name: &str, owner: &str) -> Request {
        let (key, mut call) = (self.template.fill(name), FOREIGN.call(1));
        call.arg(&key).arg((self.library.key_type(), verb, owner, self.servers.ttl_in_milliseconds()));
        if verb == "release" {
            call.arg(self.library.fair_waiters(&key)).arg(self.library.announcements(&key, name));
        }
        Request::script(0, &FOREIGN, call).on(&key).replicated(matches!(verb, "acquire" | "renew"))
    }

    pub(super) async fn act(
        &self,
        pool: &Pool,
        verb: &str,
        claim: &Claim,
        timeout: Duration,
    ) -> Result<Reply> {
        let request = self.request(verb, claim.name(), &format!("{OURS}{}", claim.id()));
        pool.send(request, timeout).await?.ok_or_else(slot_is_moving)
    }

    pub(super) async fn primaries(&self) -> Result<Vec<Arc<Endpoint>>> {
        let any =
            self.pool.send(self.request("holder", "leasehold-check", OURS), self.servers.request_timeout);
        let (any, mut command) = (any.await?.ok_or_else(slot_is_moving)?.server, redis::cmd("CLUSTER"));
        if self.servers.layout.shards() == 1 {
            return Ok(vec![any]);
        }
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
