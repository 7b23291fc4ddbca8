//! Keeps the waiters at the back of a long queue from listening while it moves quickly.
//!
//! The server wakes every listener's process for each notification, whatever its channel. If all of a crowd listened,
//! each hand-over would cost as much as the crowd is large. A waiter that does not listen counts the claims ahead now
//! and then, and listens again before its turn. It also goes on looking at its claim, so a late count only delays it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{ClaimId, Runtime};
use tokio::sync::watch;
use tokio_postgres::types::Type;

use crate::connection::{Access, Pool, Request};
use crate::error::column;
use crate::inbox::Inbox;

/// Where `leasehold_step` announces each hand-over in a long queue.
pub(crate) const CHANNEL: &str = "leasehold";

/// With fewer waiters ahead, to stop listening costs the server more than it saves.
const FAR: u32 = 24;
/// With no more waiters ahead, a client listens again.
const NEAR: u32 = 18;
/// A count costs the server as much as listening to several hand-overs, so a rest aims well inside [`NEAR`].
const AIM: u32 = 10;
/// A queue moves quickly while its hand-overs are no further apart than this.
const QUICK: Duration = Duration::from_millis(100);
/// About the least that a hand-over takes.
const FASTEST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A client with more waiting claims is seldom far back with all of them.
const MOST_CLAIMS: usize = 64;

/// One row for each claim. It is kept flat, as the server takes longer to plan it than to run it.
const WAITERS_AHEAD: &str = "
    SELECT (
        SELECT count(*) FROM @schema@.leasehold_claims
        WHERE name = own.name AND namespace = own.namespace AND sequence < own.sequence AND NOT granted
    ) AS ahead FROM @schema@.leasehold_claims own WHERE id = ANY ($1::uuid[])";

pub(crate) struct Crowd<'a> {
    pool: &'a Arc<Pool>,
    moves: watch::Receiver<u64>,
    waiting: watch::Receiver<HashSet<ClaimId>>,
    runtime: &'a Runtime,
    limit: Duration,
    /// A claim is near a front. Claims only move forward, so that holds until a new one waits.
    is_near: bool,
}

impl<'a> Crowd<'a> {
    pub(crate) fn new(
        pool: &'a Arc<Pool>,
        inbox: &Inbox,
        waiting: watch::Receiver<HashSet<ClaimId>>,
        runtime: &'a Runtime,
        limit: Duration,
    ) -> Self {
        Self { pool, moves: inbox.crowd_moves.subscribe(), waiting, runtime, limit, is_near: false }
    }

    /// Returns once a long queue moves quickly and none of this client's claims is near a front: with how many wait
    /// ahead of its foremost claim, if it has one.
    pub(crate) async fn until_in_the_way(&mut self) -> Option<u32> {
        self.moves.mark_unchanged();
        let mut last_move = None;
        loop {
            self.moves.changed().await.ok()?;
            let now = self.runtime.now();
            let is_quick = last_move.replace(now).is_some_and(|last| now - last <= QUICK);
            if self.waiting.borrow().is_empty() {
                return None;
            }
            if is_quick && (!self.is_near || self.waiting.has_changed().ok()?) {
                let ahead = self.waiters_ahead().await;
                self.is_near = ahead < FAR;
                if !self.is_near {
                    return Some(ahead);
                }
            }
        }
    }

    /// Returns once a claim may be near a front, or the queue has come to a stand. To listen then costs nothing.
    pub(crate) async fn until_near_the_front(&mut self, mut ahead: u32) {
        let mut rest = (FASTEST * (ahead - AIM)).min(LONGEST_REST);
        let mut last_progress = self.runtime.now();
        let mut ends_near = false;
        while ahead > NEAR {
            tokio::select! {
                biased;
                _ = self.waiting.changed() => return,
                () = self.runtime.sleep(rest) => {}
            }
            if ends_near {
                break;
            }
            let before = std::mem::replace(&mut ahead, self.waiters_ahead().await);
            let took = self.runtime.now() - last_progress;
            // The queue may speed up, above all once the crowd has stopped listening. So rests grow only by steps.
            rest = (rest * 2).min(LONGEST_REST);
            if ahead < before {
                let goal = AIM.max(ahead / 5);
                let time_to_goal = took / (before - ahead) * ahead.saturating_sub(goal);
                ends_near = goal == AIM && time_to_goal <= rest;
                rest = rest.min(time_to_goal);
                last_progress = self.runtime.now();
            } else if took > QUICK * 2 {
                return;
            }
        }
        self.is_near = true;
    }

    /// It is 0 if that cannot be told.
    async fn waiters_ahead(&mut self) -> u32 {
        let ids: Vec<_> = {
            let waiting = self.waiting.borrow_and_update();
            if waiting.len() > MOST_CLAIMS {
                return 0;
            }
            waiting.iter().map(ClaimId::to_string).collect()
        };
        let parameters = [(&ids as _, Type::TEXT_ARRAY)];
        let rows =
            self.pool.run(Request::new(Access::Existing, WAITERS_AHEAD, &parameters, self.limit)).await;
        let fewest =
            rows.unwrap_or_default().iter().map(|row| column::<i64>(row, "ahead").unwrap_or(0)).min();
        fewest.map_or(0, |ahead| ahead.try_into().unwrap_or(u32::MAX))
    }
}
