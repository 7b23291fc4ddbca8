//! Waiting for a grant. Each name with waiters has one task that follows its queue.

mod follower;
mod mirror;

use std::collections::HashMap;
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::Claim;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::follower::Follower;
use crate::error::stopped;
use crate::layout::Key;
use crate::ledger::Place;
use crate::store::Store;

struct Waiter {
    claim: Arc<Claim>,
    key: Key,
    place: Place,
    reply: oneshot::Sender<Result<()>>,
}

/// The inbox of each name's follower. A follower ends when it is taken out of here.
type Followers = Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Waiter>>>>;

pub(crate) struct Waiters {
    store: Arc<Store>,
    followers: Followers,
}

impl Waiters {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, followers: Followers::default() }
    }

    pub async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        let placed = self.store.ledger.lock().get(claim).and_then(|it| Some((it.key.clone(), it.place?)));
        let Some((key, place)) = placed else {
            claim.mark_removed();
            return Ok(());
        };
        let (reply, answer) = oneshot::channel();
        self.hand_over(Waiter { claim: claim.clone(), key, place, reply });
        answer.await.map_err(|_| stopped())?
    }

    /// Sends under the lock, which a follower takes to see that its inbox is empty before it ends.
    fn hand_over(&self, waiter: Waiter) {
        let mut followers = self.followers.lock();
        if let Some(follower) = followers.get(waiter.claim.name()) {
            let _ = follower.send(waiter);
            return;
        }
        let (name, (follower, inbox)) = (waiter.claim.name().to_owned(), mpsc::unbounded_channel());
        let _ = follower.send(waiter);
        followers.insert(name.clone(), follower);
        drop(followers);
        self.store
            .runtime
            .spawn(Follower::new(self.store.clone(), self.followers.clone(), name, inbox).run());
    }

    pub fn stop(&self) {
        self.followers.lock().clear();
    }
}
