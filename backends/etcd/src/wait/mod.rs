//! Waiting for a grant. Each name with waiters has one task that follows its queue.

mod follower;
mod gate;
mod mirror;

use std::sync::Arc;

use leasehold_core::backend::Claim;
use leasehold_core::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::follower::{Follower, Inboxes, Waiter};
use crate::namespace::Namespace;

pub(crate) struct Waiters {
    namespace: Arc<Namespace>,
    inboxes: Inboxes,
}

impl Waiters {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self { namespace, inboxes: Inboxes::default() }
    }

    pub async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        let Some((key, Some(place))) = self.namespace.claims.with(claim, |it| (it.key.clone(), it.place))
        else {
            return Err(Error::unavailable("the claim's lease has run out"));
        };
        let (reply, answer) = oneshot::channel();
        self.send_to_follower(
            claim.name(),
            Waiter { claim: claim.clone(), key, place, since: Instant::now(), reply },
        );
        answer.await.map_err(|_| Error::new(ErrorKind::Closed, "the etcd client has stopped"))?
    }

    /// Sends under the lock, which a follower takes to see that its inbox is empty before it ends.
    fn send_to_follower(&self, name: &str, waiter: Waiter) {
        let mut inboxes = self.inboxes.lock();
        let inbox = inboxes.entry(name.into()).or_insert_with(|| {
            let (sender, inbox) = mpsc::unbounded_channel();
            let follower = Follower::new(self.namespace.clone(), self.inboxes.clone(), name.into(), inbox);
            let closed = self.namespace.cluster.closed.clone();
            self.namespace.runtime.spawn(closed.run_until_cancelled_owned(follower.run()));
            sender
        });
        let _ = inbox.send(waiter);
    }
}
