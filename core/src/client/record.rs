//! The client's copy of the namespace's record, which every acquire checks against the store's.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Shared;

use super::{Phase, Store, Topic};
use crate::backend::{LockBackend, Record};
use crate::ledger::{Admission, Known, Ledger, Load, Role, Scope};
use crate::{Error, Result};

/// How often in a row a call may find that the record has changed under it.
pub(super) const CHANGES: u32 = 16;

pub(super) fn keeps_changing() -> Error {
    Error::unavailable("the namespace's record keeps changing")
}

async fn read_or_create(backend: Arc<dyn LockBackend>) -> Result<Arc<Known>> {
    for _ in 0..CHANGES {
        if let Some(record) = backend.read_record().await? {
            return Ok(Arc::new(Known { ledger: Ledger::parse(&record.text)?, record: Arc::new(record) }));
        }
        backend.write_record(None, &Ledger::default().text()?).await?;
    }
    Err(keeps_changing())
}

impl Store {
    /// The copy, if there is one. It may be out of date.
    pub(crate) fn cached(&self) -> Option<Arc<Known>> {
        self.record.lock().as_ref()?.peek()?.as_ref().ok().cloned()
    }

    fn load(self: &Arc<Self>) -> Load {
        let mut slot = self.record.lock();
        match &*slot {
            Some(load) if !matches!(load.peek(), Some(Err(_))) => load.clone(),
            _ => slot.insert(self.remote(read_or_create(self.backend.clone())).boxed().shared()).clone(),
        }
    }

    /// Drops the copy, unless it has been replaced already.
    pub(super) fn distrust(&self, known: &Arc<Known>) {
        let mut slot = self.record.lock();
        if matches!(slot.as_ref().and_then(Shared::peek), Some(Ok(cached)) if Arc::ptr_eq(cached, known)) {
            *slot = None;
        }
    }

    /// Finds a record that admits the claim, and the generation of its token.
    pub(super) async fn admission(
        self: &Arc<Self>,
        name: &str,
        scope: &Scope,
        role: &Role,
    ) -> Result<(Arc<Known>, u8)> {
        if self.is_foreign {
            return Ok((
                Arc::new(Known { record: Arc::new(Record::new(0, "")), ledger: Ledger::default() }),
                0,
            ));
        }
        for round in 0..CHANGES {
            let known = match self.cached() {
                Some(known) => known,
                None => self.load().await?,
            };
            match known.ledger.admit(name, scope, role) {
                Ok(Admission::Admitted(generation)) => return Ok((known, generation)),
                Ok(Admission::Record(entry)) => {
                    let (backend, version) = (self.backend.clone(), known.record.version);
                    let text = known.ledger.with(entry).text()?;
                    self.remote(async move { backend.write_record(Some(version), &text).await }).await?;
                }
                // The store is not asked about a refused claim, so only a new read shows that the cause is gone.
                Err(_) if round == 0 => {}
                Err(refusal) => return Err(refusal),
            }
            self.distrust(&known);
        }
        Err(keeps_changing())
    }

    /// Reads the record as it is now. Creates nothing.
    pub(super) async fn read_record(self: &Arc<Self>) -> Result<Option<Record>> {
        if self.is_foreign {
            return Ok(Some(Record::new(0, Ledger::default().text()?)));
        }
        let attempt = || {
            let (store, backend) = (self.clone(), self.backend.clone());
            let read = async move { store.remote(async move { backend.read_record().await }).await };
            self.reads.join(&self.runtime, read)
        };
        self.retry(Phase::Closing, attempt).await
    }

    /// The same, as a ledger and its version.
    pub(crate) async fn read_ledger(self: &Arc<Self>) -> Result<(Option<u64>, Ledger)> {
        match self.read_record().await? {
            Some(record) => match Ledger::parse(&record.text) {
                Ok(ledger) => Ok((Some(record.version), ledger)),
                Err(error) => Err(error.in_store(&self.name)),
            },
            None => Ok((None, Ledger::default())),
        }
    }

    /// Replaces the record if it still has this version. After `false`, read it again.
    pub(crate) async fn write_ledger(
        self: &Arc<Self>,
        version: Option<u64>,
        ledger: &Ledger,
    ) -> Result<bool> {
        let text: Arc<str> = ledger.text()?.into();
        self.ask(Topic::Store, |backend| {
            let text = text.clone();
            async move { backend.write_record(version, &text).await }
        })
        .await
    }

    /// Drops the copy, whichever it is.
    pub(crate) fn forget_record(&self) {
        *self.record.lock() = None;
    }
}
