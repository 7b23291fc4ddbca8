//! The operator's step of a move: shut the old config out and close the move, or give it up.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::marks::own_claims;
use crate::ledger::Scope;
use crate::route::cutover::Move;
use crate::store::MarkEntry;
use crate::{ClaimInfo, Client, Error, ErrorKind, Result};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);

/// A scan stops once it has found this many claims in the way.
const ENOUGH_TO_SHOW: usize = 1000;

/// How many marks are copied at once.
const COPIES_AT_ONCE: usize = 32;

/// How long the copy of a mark waits for its lock before the holder is reported.
const COPY_WAIT: Duration = Duration::from_secs(5);

/// What a [`Cutover`] is waiting for.
#[derive(Debug)]
#[non_exhaustive]
pub struct CutoverProgress<'a> {
    /// Claims that clients of the old config still have in the old store. From a thousand on, not all are listed.
    /// Once those have ended, the holders of names whose marks are still to be copied.
    pub remaining: &'a [ClaimInfo],
}

type Observer = Box<dyn FnMut(CutoverProgress<'_>) + Send>;

/// The end of a move of one route. Nothing happens until it is [run](Self::run) or [abandoned](Self::abandon).
#[must_use = "a cutover does nothing until it is run or abandoned"]
pub struct Cutover {
    client: Client,
    prefix: String,
    wait: Option<Duration>,
    observer: Observer,
}

impl Client {
    /// Prepares the cutover of the route with exactly this prefix.
    pub fn cutover(&self, prefix: &str) -> Cutover {
        Cutover { client: self.clone(), prefix: prefix.into(), wait: None, observer: Box::new(|_| {}) }
    }
}

impl Cutover {
    /// Waits no longer than this for claims of the old config to end. The default is no limit.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = Some(limit);
        self
    }

    /// Calls `observer` after each look at the old store that found claims in the way.
    pub fn on_progress(mut self, observer: impl FnMut(CutoverProgress<'_>) + Send + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Bars the prefix in the old store, waits until clients of the old config have no claim left under
    /// it, copies the marks that the new store lacks, and closes the move. It opens the move first if that was never
    /// done, or was abandoned. A mark is copied under the lock of its name, so it waits for such a name's holder too.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) if claims are left at the wait limit. [`Misconfigured`](ErrorKind::Misconfigured)
    /// if no route with `from` has this prefix, or the move would be unsafe or is abandoned meanwhile.
    ///
    /// # Cancel safety
    ///
    /// After any failure or cancellation locks stay safe, the bar may stay, and running it again resumes.
    pub async fn run(mut self) -> Result<()> {
        let client = self.client.clone();
        let runtime = client.runtime();
        let deadline = self.wait.map(|limit| runtime.now() + limit);
        let step = Move::of(client.routes(), &self.prefix)?;
        let entry = step.reopen().await?;
        let in_the_way =
            |claim: &ClaimInfo| entry.scope.covers(&claim.name) && claim.moving.as_ref() != Some(&entry.id);
        let mut open = step.bar(&entry).await?;
        while open {
            let left = || deadline.map_or(Duration::MAX, |deadline| deadline - runtime.now());
            let mut remaining = step.old.search(&self.prefix, ENOUGH_TO_SHOW, in_the_way).await?.claims;
            let mut whose = "clients of the old config";
            if remaining.is_empty() {
                // From here on every run marks both stores, so a mark that is copied stays up to date.
                let wait = if left() > COPY_WAIT { COPY_WAIT } else { Duration::ZERO };
                remaining = copy_marks(&client, &step, &entry.scope, wait).await?;
                whose = "holders of names whose marks must be copied";
            }
            // A scan counts only if the bar stood from before it until after it.
            if !step.is_barred(&entry).await? {
                open = step.bar(&entry).await?;
            } else if remaining.is_empty() {
                step.close(&entry).await?;
                open = false;
            } else {
                (self.observer)(CutoverProgress { remaining: &remaining });
                if left().is_zero() {
                    let message = format!("{whose} have {} claims left", remaining.len());
                    return Err(Error::new(ErrorKind::Busy, message).in_store(&step.old.name));
                }
                runtime.sleep(left().min(SCAN_INTERVAL)).await;
            }
        }
        step.finish(&entry).await
    }

    /// Gives the move up: the locks stay in the old store, and its bar is removed. Clients that still have `from`
    /// go on with the old store alone.
    ///
    /// It fails as [`Misconfigured`](ErrorKind::Misconfigured) once the move is closed. After any other failure or
    /// a cancellation, run it again.
    pub async fn abandon(self) -> Result<()> {
        Move::of(self.client.routes(), &self.prefix)?.abandon().await
    }
}

/// Copies the marks of the old store that the new one lacks. Returns the claims that kept any from being copied.
async fn copy_marks(
    client: &Client,
    step: &Move<'_>,
    scope: &Scope,
    wait: Duration,
) -> Result<Vec<ClaimInfo>> {
    let new = &step.route.store;
    if new.ensure_marks().is_err() {
        return Ok(Vec::new());
    }
    let in_old = step.old.marks_under(&scope.prefix).await?;
    let in_new = new.marks_under(&scope.prefix).await?;
    let in_new: HashMap<_, _> = in_new.iter().map(|mark| (&mark.name, mark)).collect();
    let copies: Vec<_> = in_old
        .iter()
        .filter(|mark| scope.covers(&mark.name) && needs_copy(mark, in_new.get(&mark.name).copied()))
        .map(|mark| copy_mark(client, &mark.name, wait))
        .collect();
    stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_concat().await
}

fn needs_copy(in_old: &MarkEntry, in_new: Option<&MarkEntry>) -> bool {
    in_new.is_none_or(|in_new| in_old.is_newer_than(in_new))
}

/// Copies one mark under its lock, so that no newer one is overwritten. Returns the claims in the way, if any are.
async fn copy_mark(client: &Client, name: &str, wait: Duration) -> Result<Vec<ClaimInfo>> {
    let guard = loop {
        if let Some(guard) = client.request(name).label("cutover").wait(wait).try_acquire().await? {
            break guard;
        }
        let claims = client.inspect(name).await?;
        if !claims.is_empty() {
            return Ok(claims);
        }
    };
    // With only one held the move has been closed or abandoned meanwhile.
    if let [old, new] = own_claims(&guard.0.held).collect::<Vec<_>>()[..]
        && let Some(mark) = old.store.mark_of(&old.claim).await?
    {
        let end = client.runtime().now() + mark.left;
        if needs_copy(&mark, new.store.mark_of(&new.claim).await?.as_ref()) {
            new.store.set_mark(&new.claim, || (mark.details.text(), end - client.runtime().now())).await?;
        }
    }
    // It fails if the lock was lost, and so the copy refused.
    guard.release().await?;
    Ok(Vec::new())
}

impl fmt::Debug for Cutover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cutover")
            .field("prefix", &self.prefix)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}
