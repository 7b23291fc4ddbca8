//! Watches who is inside a lock, and with which token.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use leasehold::{Guard, Locks, Mode, Token};
use tokio::time::sleep;

use crate::check::{Checked, ensure};
use crate::stage::{NAME, rises};

/// Long enough for another grant to arrive if the store makes one.
const STAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Ledger {
    inside: RefCell<Vec<Mode>>,
    highest: Cell<Option<Token>>,
    last_exclusive: Cell<Option<Token>>,
}

impl Ledger {
    /// Takes [`NAME`] this many times, and [visits](Self::visit) each time.
    pub(crate) async fn contend(&self, locks: &Locks, mode: Mode, rounds: usize) -> Checked {
        for _ in 0..rounds {
            let guard = locks.request(NAME).mode(mode).acquire().await?;
            self.visit(&guard).await?;
            guard.release().await?;
        }
        Ok(())
    }

    /// Stays inside for a moment. Fails if the company or the token breaks a promise.
    pub(crate) async fn visit(&self, guard: &Guard) -> Checked {
        self.enter(guard.mode(), guard.token())?;
        sleep(STAY).await;
        ensure!(guard.is_held(), "a lock was lost on a healthy store");
        let mut inside = self.inside.borrow_mut();
        if let Some(place) = inside.iter().position(|mode| *mode == guard.mode()) {
            inside.swap_remove(place);
        }
        Ok(())
    }

    fn enter(&self, mode: Mode, token: Token) -> Checked {
        let mut inside = self.inside.borrow_mut();
        inside.push(mode);
        let tolerated = |mode: &Mode| match *mode {
            Mode::Shared => true,
            Mode::Permits(count) => inside.len() <= count as usize,
            _ => inside.len() == 1,
        };
        ensure!(inside.iter().all(tolerated), "these held one lock at once: {inside:?}");

        let fence = if mode == Mode::Exclusive { self.highest.get() } else { self.last_exclusive.get() };
        fence.map_or(Ok(()), |earlier| rises(earlier, token))?;
        self.highest.set(self.highest.get().max(Some(token)));
        if mode == Mode::Exclusive {
            self.last_exclusive.set(Some(token));
        }
        Ok(())
    }
}
