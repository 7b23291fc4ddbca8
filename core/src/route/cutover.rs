//! The writes of a cutover. Each is a compare-and-swap, and is safe to repeat.

use std::sync::Arc;

use super::moving::{CONFLICTS, conflicts, open, source_role};
use super::{Route, Routes};
use crate::ledger::{Entry, Ledger, State};
use crate::store::Store;
use crate::{Error, Result};

pub(crate) struct Move<'a> {
    pub(crate) route: &'a Route,
    pub(crate) old: &'a Arc<Store>,
}

impl<'a> Move<'a> {
    pub(crate) fn of(routes: &'a Routes, prefix: &str) -> Result<Self> {
        let moves = routes.iter().filter_map(|route| Some(Self { route, old: route.from.as_ref()? }));
        let known: Vec<_> = moves.clone().map(|it| &it.route.scope.prefix).collect();
        moves.clone().find(|it| it.route.scope.prefix == prefix).ok_or_else(|| {
            Error::misconfigured(format_args!(
                "no route with `from` has the prefix {prefix:?}; the moving prefixes in this config are {known:?}"
            ))
        })
    }

    fn find(&self, ledger: &Ledger) -> Option<Entry> {
        ledger.find_move(&self.route.scope, self.route.generation).filter(|entry| !entry.is_bar()).cloned()
    }

    /// Changes the move's entry in the new store until `change` has nothing left to change.
    async fn update(&self, change: impl Fn(&Ledger, &Entry) -> Result<Option<Entry>>) -> Result<Entry> {
        for _ in 0..CONFLICTS {
            let (version, ledger) = self.route.store.namespace.read_ledger().await?;
            let entry = self.find(&ledger).ok_or_else(|| self.interrupted())?;
            match change(&ledger, &entry)? {
                Some(changed) => {
                    self.route.store.namespace.write_ledger(version, &ledger.with(changed)).await?
                }
                None => return Ok(entry),
            };
        }
        Err(conflicts())
    }

    pub(crate) async fn reopen(&self) -> Result<Entry> {
        open(self.route, self.old, |ledger| self.find(ledger)).await?;
        self.update(|ledger, entry| {
            if entry.state != State::Abandoned {
                return Ok(None);
            }
            ledger.admit_move(&entry.scope, entry.generation)?;
            Ok(Some(entry.reopened(1)))
        })
        .await
    }

    /// Whether `now` is the open move that the cutover began with. It is false once the move is closed.
    fn is_open(&self, now: Option<&Entry>, entry: &Entry) -> Result<bool> {
        match now.filter(|now| now.id == entry.id) {
            Some(now) if now.state == State::Arrived => Ok(false),
            Some(now) if now.state == State::Incoming && now.attempt == entry.attempt => Ok(true),
            _ => Err(self.interrupted()),
        }
    }

    fn as_bar(&self, entry: &Entry, state: State) -> Entry {
        let mut bar = entry.with_state(state);
        bar.peer = self.route.store.name.to_string();
        bar
    }

    /// Bars the old store, and returns `true`, unless the move is closed.
    ///
    /// The old record is read before the new one and written in any case, as `abandon` does. So of a bar and an
    /// unbar that race, the later fails and looks at the move again.
    pub(crate) async fn bar(&self, entry: &Entry) -> Result<bool> {
        for _ in 0..CONFLICTS {
            let (version, ledger) = self.old.namespace.read_ledger().await?;
            if !self.is_open(self.find(&self.route.store.namespace.read_ledger().await?.1).as_ref(), entry)? {
                return Ok(false);
            }
            let finished = |bar: &Entry| bar.id == entry.id && bar.state == State::Left;
            if ledger.find_move(&entry.scope, entry.generation).is_some_and(finished) {
                // The new store has forgotten that the move was closed.
                return self.close(entry).await.map(|()| false);
            }
            let role = source_role(self.old, entry);
            ledger.admit_all(&entry.scope, &role).map_err(|error| error.in_store(&self.old.name))?;
            if self
                .old
                .namespace
                .write_ledger(version, &ledger.with(self.as_bar(entry, State::Leaving)))
                .await?
            {
                return Ok(true);
            }
        }
        Err(conflicts())
    }

    /// An earlier attempt's bar does not count, as it lets untagged claims of moving clients through.
    pub(crate) async fn is_barred(&self, entry: &Entry) -> Result<bool> {
        let (_, ledger) = self.old.namespace.read_ledger().await?;
        let bar = ledger.find_move(&entry.scope, entry.generation);
        Ok(bar.is_some_and(|bar| bar.id == entry.id && bar.attempt == entry.attempt))
    }

    pub(crate) async fn close(&self, entry: &Entry) -> Result<()> {
        let closed =
            |now: &Entry| Ok(self.is_open(Some(now), entry)?.then(|| now.with_state(State::Arrived)));
        self.update(|_, now| closed(now)).await.map(drop)
    }

    /// Makes the old store's bar final, or puts it back if it was lost.
    pub(crate) async fn finish(&self, entry: &Entry) -> Result<()> {
        for _ in 0..CONFLICTS {
            let (version, ledger) = self.old.namespace.read_ledger().await?;
            if self.old.namespace.write_ledger(version, &ledger.with(self.as_bar(entry, State::Left))).await?
            {
                return Ok(());
            }
        }
        Err(conflicts())
    }

    pub(crate) async fn abandon(&self) -> Result<()> {
        open(self.route, self.old, |ledger| self.find(ledger)).await?;
        let abandoned = self.update(|_, entry| match entry.state {
            State::Abandoned => Ok(None),
            State::Incoming => Ok(Some(entry.with_state(State::Abandoned))),
            _ => Err(Error::misconfigured(format_args!(
                "the move of {:?} is closed, and new tokens may be in use; reverse it with another move, \
                 of a higher generation",
                entry.scope.prefix
            ))),
        });
        let entry = abandoned.await?;
        for _ in 0..CONFLICTS {
            let (version, ledger) = self.old.namespace.read_ledger().await?;
            if self.find(&self.route.store.namespace.read_ledger().await?.1).as_ref() != Some(&entry) {
                return Err(self.interrupted());
            }
            if self.old.namespace.write_ledger(version, &ledger.without_move(&entry.id)).await? {
                return Ok(());
            }
        }
        Err(conflicts())
    }

    fn interrupted(&self) -> Error {
        Error::misconfigured(format_args!(
            "the move of {:?} was abandoned or reopened meanwhile; `leasehold check` shows its state",
            self.route.scope.prefix
        ))
    }
}
