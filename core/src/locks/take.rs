//! The caller's side of a call: it checks the terms, sends the call to the client's thread, and waits for the answer.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::call::{Caller, Guards, LockCall};
use super::guard::Guard;
use super::hold::Hold;
use super::holdings::Holdings;
use super::terms::Terms;
use crate::name::Names;
use crate::{Client, Error, ErrorKind, Result};

/// How often in a row a call's locks may be lost before its future is polled for them.
const MOST_LOST_GRANTS: usize = 3;

/// Takes the locks of `names`, which are sorted.
pub(super) async fn take(
    client: &Client,
    names: Names,
    terms: Terms,
    owner: Option<Arc<Holdings<Hold>>>,
) -> Result<Guards> {
    client.runtime().ensure_not_inherited()?;
    let limit = terms.check(client.routes(), &names)?;
    let runtime = client.runtime();
    let began = runtime.now();
    let deadline = terms.deadline.map(|at| began + at.saturating_duration_since(tokio::time::Instant::now()));
    let call = Arc::new(LockCall {
        wait: terms.wait_limit(began, deadline),
        routes: client.routes().clone(),
        runtime: runtime.clone(),
        caller: Caller::current(),
        was_deferred: false.into(),
        names,
        terms,
        owner,
        limit,
        began,
        deadline,
    });
    let result = call.send_and_wait().await;
    // Here and not on the client's thread, which a recorder that blocks must not hold up.
    call.count(&result);
    for guard in result.iter().flatten() {
        guard.0.collect(client);
    }
    result
}

impl LockCall {
    /// Sends the call and waits for its answer. It is sent again if the locks were lost before the caller came for them,
    /// as after a freeze, since work would begin under a guard that was never held.
    async fn send_and_wait(self: &Arc<Self>) -> Result<Guards> {
        for _ in 0..MOST_LOST_GRANTS {
            let (reply, replied) = oneshot::channel();
            let (_cancel_on_drop, cancelled) = self.runtime.cancellation();
            let call = self.clone();
            self.runtime.post(move || call.arrive(reply, cancelled));
            let answer = replied.await.unwrap_or_else(|_| Err(self.about_first_lock(Error::closed())))?;
            let guards = answer.lock().take();
            match guards {
                Some(guards) if guards.iter().all(Guard::is_held) => return Ok(guards),
                Some(_) => {}
                None => break,
            }
            if self.wait.deadline().is_some_and(|limit| limit <= self.runtime.now()) {
                break;
            }
        }
        let message = "the lock was granted, but the call was not polled before its limits had passed";
        Err(self.about_first_lock(Error::new(ErrorKind::Overloaded, message)))
    }

    /// Counts each lock that was granted, or the one that was not.
    fn count(&self, result: &Result<Guards>) {
        let waited = self.runtime.now() - self.began;
        match result {
            Ok(guards) => {
                for hold in guards.iter().map(|guard| &guard.0).filter(|hold| !hold.is_collected()) {
                    hold.route.metrics.granted(&hold.name, waited);
                }
            }
            Err(error) => {
                let name = error.lock().unwrap_or_default();
                if let Ok(route) = self.routes.of(name) {
                    route.metrics.refused(name, error, waited);
                }
            }
        }
    }
}
