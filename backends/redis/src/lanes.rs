//! Gives a busy calling runtime a batcher and connections of its own, which spares each step two thread hops.
//!
//! A lane is only ever a short cut. If its runtime blocks, ends or cannot do I/O, steps go by the session.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leasehold_core::Result;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};

use crate::batch::{Batcher, Window};
use crate::layout::Shard;
use crate::session::{FIRST_FREE_LANE, Session, redeem};
use crate::step::{Outcome, Step};
use crate::task::Task;

/// A runtime gets a lane after this many steps. One that locks a few times is not worth a connection.
const WARM_UP: u32 = 64;
const MAX_RUNTIMES: usize = 64;
/// Steps that a lane has not sent within this time go by the session.
const STALL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Lanes {
    session: Arc<Session>,
    /// The client's own runtime, where the session is the shortest way.
    home: Arc<OnceLock<Id>>,
    callers: Mutex<HashMap<Id, Caller>>,
    next_lane: AtomicU64,
}

#[derive(Debug, Default)]
struct Caller {
    steps: u32,
    lane: Option<(Arc<Batcher>, Task)>,
}

impl Lanes {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        let home = Arc::new(OnceLock::new());
        let found = home.clone();
        session.keyspace.runtime.spawn(async move { found.set(Handle::current().id()) });
        Self { session, home, callers: Mutex::default(), next_lane: FIRST_FREE_LANE.into() }
    }

    /// Runs a step within the request timeout, on any executor.
    pub(crate) async fn run(&self, shard: Shard, step: impl Fn() -> Step) -> Result<Outcome> {
        let Session { keyspace, batcher: home, .. } = &*self.session;
        let send = async {
            let Some((runtime, lane)) = self.of_caller() else {
                return redeem(home.submit(shard, step())).await;
            };
            let mut ticket = lane.submit(shard, step());
            let outcome = tokio::select! {
                biased;
                outcome = &mut ticket => outcome,
                () = keyspace.runtime.sleep(STALL) => {
                    if lane.hand_over(shard, STALL, home) {
                        self.callers.lock().entry(runtime).and_modify(|caller| caller.steps = 0);
                    }
                    ticket.await
                }
            };
            match outcome {
                Ok(outcome) => outcome,
                Err(_) => Ok(Outcome { repeated: true, ..redeem(home.submit(shard, step())).await? }),
            }
        };
        keyspace.runtime.timeout(keyspace.request_timeout, send).await
    }

    pub(crate) fn close(&self) {
        self.callers.lock().clear();
    }

    fn of_caller(&self) -> Option<(Id, Arc<Batcher>)> {
        // Tokio tells that a runtime has no I/O driver only by a panic, which here must end just the lane's task.
        if cfg!(not(panic = "unwind")) {
            return None;
        }
        let runtime = Handle::try_current().ok()?;
        let id = runtime.id();
        if *self.home.get()? == id {
            return None;
        }
        let mut callers = self.callers.lock();
        if callers.len() >= MAX_RUNTIMES && !callers.contains_key(&id) {
            callers.retain(|_, caller| caller.lane.as_ref().is_some_and(|(lane, _)| lane.is_driven()));
            if callers.len() >= MAX_RUNTIMES {
                return None;
            }
        }
        let caller = callers.entry(id).or_default();
        if caller.steps < WARM_UP {
            caller.steps += 1;
            return None;
        }
        let (lane, _) = caller.lane.get_or_insert_with(|| {
            let runner = self.session.renewals.sibling(self.next_lane.fetch_add(1, Ordering::Relaxed));
            let (lane, driver) = Batcher::new(Arc::new(runner), Window::PIPELINED);
            (lane, Task::spawn_on(&runtime, driver))
        });
        lane.is_driven().then(|| (id, lane.clone()))
    }
}
