//! What a call is told when its time is up.

use std::sync::Arc;

use super::waiter::Waiter;
use super::{Store, StoreCall, WaitLimit};
use crate::Error;
use crate::health::Health;

impl Store {
    /// Whether the call may have had to wait for a permit here.
    pub(crate) fn has_held_up(&self, call: &StoreCall) -> bool {
        call.was_deferred || self.dispatcher.partition(&call.name).permits.was_full_since(call.began)
    }

    /// Why the time was not enough for a call. Only a store that is silent or failing counts towards the breaker.
    pub(super) fn timeout_error(&self, waiter: &Waiter) -> Error {
        let StoreCall { ref name, wait, began, was_deferred, .. } = waiter.call;
        let arrived = waiter.arrived;
        if let Some(pause) = self.namespace.pause() {
            return pause;
        }
        let partition = self.dispatcher.partition(name);
        let store_answers = partition.health(Health::answered_at) > began;
        let (was_held, line_was_long) = match self.state.lock().lines.get(name) {
            Some(line) => (line.was_held_since(arrived), line.was_backed_up_since(arrived)),
            None => (false, false),
        };
        let stood_behind_others = partition.permits.was_full_since(began)
            || store_answers && (was_deferred || line_was_long || partition.permits.is_crowded());
        let error = match partition.failure() {
            Some(failure) => failure,
            None if was_held => return Error::busy(name),
            None if stood_behind_others => return Error::overloaded(),
            None if wait == WaitLimit::Try => Error::no_answer_within(self.policy.request_timeout),
            None => Error::unavailable("no answer within the wait limit"),
        };
        if !store_answers {
            self.note_failure(name, &error);
        }
        error
    }

    /// Counts a call's failure towards the breaker, if it says that the store may be down.
    pub(super) fn note_failure(&self, name: &Arc<str>, error: &Error) {
        if error.is_unavailable() && error.paused_for().is_none() && !error.is_server_full() {
            self.dispatcher.call_failed(name);
        }
    }
}
