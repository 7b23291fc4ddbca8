//! The operator's step of a move: shut the old config out and close the move, or give it up.

use std::fmt;
use std::time::Duration;

use crate::route::cutover::Move;
use crate::{ClaimInfo, Client, Error, ErrorKind, Result};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);

/// A scan stops once it has found this many claims in the way.
const ENOUGH_TO_SHOW: usize = 1000;

/// What a [`Cutover`] is waiting for.
#[derive(Debug)]
#[non_exhaustive]
pub struct CutoverProgress<'a> {
    /// Claims that clients of the old config still have in the old store. From a thousand on, not all are listed.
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

    /// Calls `observer` after each look at the old store that found claims of the old config.
    pub fn on_progress(mut self, observer: impl FnMut(CutoverProgress<'_>) + Send + 'static) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Bars the prefix in the old store, waits until clients of the old config have no claim left under
    /// it, and closes the move. It opens the move first if that was never done, or was abandoned.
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
        let (client, runtime) = (self.client.clone(), self.client.runtime().clone());
        let deadline = self.wait.map(|limit| runtime.now() + limit);
        let step = Move::of(client.routes(), &self.prefix)?;
        let entry = step.reopen().await?;
        let in_the_way =
            |claim: &ClaimInfo| entry.scope.covers(&claim.name) && claim.moving.as_ref() != Some(&entry.id);
        let mut open = step.bar(&entry).await?;
        while open {
            let remaining = step.old.search(&self.prefix, ENOUGH_TO_SHOW, in_the_way).await?.claims;
            // A scan counts only if the bar stood from before it until after it.
            if !step.is_barred(&entry).await? {
                open = step.bar(&entry).await?;
            } else if remaining.is_empty() {
                step.close(&entry).await?;
                open = false;
            } else {
                (self.observer)(CutoverProgress { remaining: &remaining });
                let left = deadline.map_or(SCAN_INTERVAL, |deadline| deadline - runtime.now());
                if left.is_zero() {
                    let message = format!("clients of the old config have {} claims left", remaining.len());
                    return Err(Error::new(ErrorKind::Busy, message).in_store(&step.old.name));
                }
                runtime.sleep(left.min(SCAN_INTERVAL)).await;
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

impl fmt::Debug for Cutover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cutover")
            .field("prefix", &self.prefix)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}
