//! Watches which replica works on what, for the cases of singletons and partitions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use leasehold::{Term, Token};

use crate::check::{Checked, ensure, until};

/// Its clones are the same.
#[derive(Clone, Default)]
pub(super) struct Workplace(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    /// The replica that works on each part.
    owners: BTreeMap<u32, usize>,
    tokens: BTreeMap<u32, Token>,
    terms: usize,
    broken: Option<String>,
}

/// A replica's presence at a part, which ends when its work returns or is dropped.
pub(super) struct Presence(Workplace, u32);

impl Workplace {
    pub(super) fn enter(&self, replica: usize, part: u32, term: &Term) -> Presence {
        let mut state = self.0.borrow_mut();
        state.terms += 1;
        if let Some(other) = state.owners.insert(part, replica) {
            state.broken =
                Some(format!("replica {replica} began part {part} before replica {other} had finished"));
        }
        if let Some(earlier) =
            state.tokens.insert(part, term.token()).filter(|earlier| *earlier >= term.token())
        {
            state.broken = Some(format!("part {part} got token {} after {earlier}", term.token()));
        }
        Presence(self.clone(), part)
    }

    /// Works until it is asked to stop, and then for `drain` more.
    pub(super) async fn work(self, replica: usize, part: u32, term: Term, drain: Duration) {
        let _presence = self.enter(replica, part, &term);
        term.stopping().await;
        tokio::time::sleep(drain).await;
    }

    /// How many terms have begun.
    pub(super) fn terms(&self) -> usize {
        self.0.borrow().terms
    }

    /// Waits until each replica works on as many parts as `shares` says. Fails if a promise was broken on the way.
    pub(super) async fn settles_at(&self, limit: Duration, shares: &[usize]) -> Checked {
        let has_settled = async || {
            let state = self.0.borrow();
            ensure!(state.broken.is_none(), "{}", state.broken.as_deref().unwrap_or_default());
            let share_of = |replica| state.owners.values().filter(|owner| **owner == replica).count();
            Ok((0..shares.len()).map(share_of).eq(shares.iter().copied()))
        };
        until(limit, &format!("the replicas' shares to be {shares:?}"), has_settled).await
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.0.borrow_mut().owners.remove(&self.1);
    }
}
