//! The cases that need no control of the server, on a live deployment.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use leasehold::{Config, Error, Locks, LocksBuilder};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Case, Fixture, Need, Runner, Setup, Verdict, cases};

/// Modest, because the store has other work. ZooKeeper by default takes 60 connections from one address.
const CASES_AT_ONCE: usize = 6;

/// What the ids of the throwaway namespaces start with.
const PREFIX: &str = "verify";

/// Runs every case that needs no control of the server against one store of a config, and calls `report` with
/// each verdict as it comes. The other [`cases`] are reported as not testable.
///
/// Each case works in a throwaway namespace, which it erases, and touches none of the store's own locks. That
/// namespace lies inside the configured one, so the application's rights suffice. For an outside backend it lies
/// beside it, and its name starts with the configured one.
///
/// When `stop` resolves, running cases end unreported and clean up, and then the call returns. If the future is
/// dropped they do the same in the background.
///
/// # Errors
///
/// If the config has no such store, or the store does not answer or refuses the login. No case has run then.
pub async fn verify(
    config: &Config,
    store: &str,
    stop: impl Future<Output = ()>,
    report: impl FnMut(&'static Case, Verdict),
) -> Result<(), Error> {
    verify_with(config, store, |builder| builder, stop, report).await
}

/// As [`verify`], with each client built by way of `extend`, which may add backends and sources of credentials.
///
/// # Errors
///
/// Those of [`verify`].
pub async fn verify_with(
    config: &Config,
    store: &str,
    extend: impl Fn(LocksBuilder) -> LocksBuilder + Send + Sync + 'static,
    stop: impl Future<Output = ()>,
    mut report: impl FnMut(&'static Case, Verdict),
) -> Result<(), Error> {
    let mut stop = pin!(stop);
    let probe = extend(Locks::builder(config.scratch(store, PREFIX, None)?)).build()?;
    let reached = tokio::select! {
        reached = probe.inspect("probe") => reached.map(|_| true),
        () = &mut stop => Ok(false),
    };
    let _ = probe.close().await;
    if !reached? {
        return Ok(());
    }

    let fixture = Deployed { config: config.clone(), store: store.into(), extend: Box::new(extend) };
    let runner = Arc::new(Runner::new(store, fixture).with_namespace_prefix(PREFIX.into()));
    // Cases stop when the sender is dropped.
    let (going, stopped) = watch::channel(());
    let mut going = Some(going);
    let (mut waiting, mut running) = (cases(), JoinSet::new());
    loop {
        while going.is_some()
            && running.len() < CASES_AT_ONCE
            && let Some(case) = waiting.next()
        {
            let (runner, mut stopped) = (runner.clone(), stopped.clone());
            running.spawn_blocking(move || {
                (case, runner.run_until(case, async { drop(stopped.changed().await) }))
            });
        }
        tokio::select! {
            ended = running.join_next() => match ended {
                Some(Ok((case, Some(verdict)))) => report(case, verdict),
                Some(Ok((_, None))) => {}
                Some(Err(cause)) => return Err(Error::unavailable(format_args!("a case could not run: {cause}"))),
                None => return Ok(()),
            },
            () = &mut stop, if going.is_some() => going = None,
        }
    }
}

struct Deployed {
    config: Config,
    store: String,
    extend: Box<dyn Fn(LocksBuilder) -> LocksBuilder + Send + Sync>,
}

#[async_trait]
impl Fixture for Deployed {
    fn offers(&self, _need: Need) -> bool {
        false
    }

    async fn open(&self, setup: &Setup) -> crate::Result<Locks> {
        let spell = |c: char| {
            if c.is_ascii_alphanumeric() || c == '-' { c.into() } else { format!("--{:x}", u32::from(c)) }
        };
        let id: String = setup.namespace().chars().map(spell).collect();
        let config = self.config.scratch(&self.store, &id, Some(setup.ttl()))?;
        Ok((self.extend)(Locks::builder(config)).build()?)
    }
}
