//! Leader election: an exclusive lock whose holder can be watched.

use std::time::Duration;

use crate::{ClaimInfo, Client, Guard, Loss, Outcome, Result, Token};

/// How often a [`LeaderWatch`] asks the store.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// An election. Its leader is the holder of the exclusive lock of the same name.
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    name: String,
}

impl Client {
    /// The election of this name.
    pub fn election(&self, name: &str) -> Election {
        Election { client: self.clone(), name: name.into() }
    }
}

impl Election {
    /// Waits to become the leader, under a label that others can see, such as an address. It fails, and is
    /// cancelled, as [`Request::acquire`](crate::Request::acquire).
    pub async fn campaign(&self, label: impl Into<String>) -> Result<Leadership> {
        self.client.request(&self.name).label(label).acquire().await.map(Leadership)
    }

    /// Who leads according to the store, which is news for others and no proof for the leader. It fails as
    /// [`campaign`](Self::campaign) does for a bad name or a store that cannot be used. Cancelling it changes nothing.
    pub async fn leader(&self) -> Result<Option<ClaimInfo>> {
        Ok(self.client.inspect(&self.name).await?.into_iter().find(|claim| claim.granted))
    }

    /// Follows who leads.
    pub fn watch(&self) -> LeaderWatch {
        LeaderWatch { election: self.clone(), seen: None }
    }
}

/// Follows who leads an [`Election`]. It asks the store four times a second, so it can miss a shorter term.
#[derive(Debug)]
pub struct LeaderWatch {
    election: Election,
    seen: Option<Option<Token>>,
}

impl LeaderWatch {
    /// Returns the leader, or `None` for a vacancy: at once on the first call, and later when that has changed.
    ///
    /// It fails as [`Election::leader`], and can be called again. Cancelling it loses no change.
    pub async fn changed(&mut self) -> Result<Option<ClaimInfo>> {
        loop {
            let leader = self.election.leader().await?;
            let token = leader.as_ref().map(|leader| leader.token);
            if self.seen.replace(token) != Some(token) {
                return Ok(leader);
            }
            self.election.client.runtime().sleep(WATCH_INTERVAL).await;
        }
    }
}

/// A term as leader. Dropping it resigns.
#[derive(Debug)]
#[must_use = "the leader resigns as soon as this is dropped"]
pub struct Leadership(Guard);

impl Leadership {
    /// The fencing token of this term, which is above that of every earlier one.
    pub fn token(&self) -> Token {
        self.0.token()
    }

    /// Whether the term goes on. See [`Guard::is_held`].
    pub fn is_leader(&self) -> bool {
        self.0.is_held()
    }

    /// Why the term is over, if it is.
    pub fn loss(&self) -> Option<Loss> {
        self.0.loss()
    }

    /// Resolves when the term is lost, with the reason. It cannot fail, and cancelling it changes nothing.
    pub async fn lost(&self) -> Loss {
        self.0.lost().await
    }

    /// Hands over to the next candidate. It fails, and is cancelled, as [`Guard::release`].
    pub async fn resign(self) -> Result<()> {
        self.0.release().await
    }

    /// Runs `work` while the term goes on, and then resigns. It ends, and is cancelled, as [`Guard::run`].
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Outcome<T> {
        self.0.run(work).await
    }
}
