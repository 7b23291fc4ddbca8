//! Several locks under one guard.

use super::guard::{first_loss, release_all, run};
use crate::{Guard, Loss, Outcome, Result, Token};

/// Several held locks. It is lost as soon as any of them is.
#[derive(Debug)]
#[must_use = "the locks are released as soon as their guard is dropped"]
pub struct MultiGuard(pub(crate) Vec<Guard>);

/// The fencing tokens of several locks.
#[derive(Clone, Debug)]
pub struct Tokens(Vec<(String, Token)>);

impl Tokens {
    /// The token of the lock with this name, if it is one of them.
    pub fn get(&self, name: impl AsRef<str>) -> Option<Token> {
        self.0.iter().find(|(own, _)| own == name.as_ref()).map(|&(_, token)| token)
    }

    /// Each lock's name and token, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Token)> {
        self.0.iter().map(|(name, token)| (name.as_str(), *token))
    }
}

impl MultiGuard {
    /// The fencing token of the lock with this name, if it is one of them.
    pub fn token(&self, name: impl AsRef<str>) -> Option<Token> {
        self.0.iter().find(|guard| guard.name() == name.as_ref()).map(Guard::token)
    }

    /// The fencing tokens of all the locks.
    pub fn tokens(&self) -> Tokens {
        Tokens(self.0.iter().map(|guard| (guard.name().to_owned(), guard.token())).collect())
    }

    /// Each lock's guard, in the order of their names.
    pub fn guards(&self) -> &[Guard] {
        &self.0
    }

    /// Whether every lock is still held. See [`Guard::is_held`].
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// Why one of the locks is no longer held, if one is not.
    pub fn loss(&self) -> Option<Loss> {
        self.0.iter().find_map(Guard::loss)
    }

    /// Resolves when any lock is lost, with the reason. It cannot fail, and cancelling it changes nothing.
    pub async fn lost(&self) -> Loss {
        first_loss(&self.0).await
    }

    /// Releases every lock, whatever happens to the others. It fails, and is cancelled, as [`Guard::release`].
    pub async fn release(self) -> Result<()> {
        release_all(self.0).await
    }

    /// Runs `work` while every lock is held. It ends, and is cancelled, as [`Guard::run`].
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Outcome<T> {
        run(self.0, work).await
    }
}
