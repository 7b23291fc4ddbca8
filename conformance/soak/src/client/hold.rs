//! The kinds of guard that a job can have, behind one type.

use leasehold::{Guard, Leadership, Loss, Mode, MultiGuard};

use crate::history::Lock;

pub(super) enum Hold {
    One(Guard),
    Many(MultiGuard),
    Term(String, Leadership),
}

impl Hold {
    pub fn guards(&self) -> &[Guard] {
        match self {
            Self::One(guard) => std::slice::from_ref(guard),
            Self::Many(guard) => guard.guards(),
            Self::Term(..) => &[],
        }
    }

    pub fn locks(&self) -> Vec<Lock> {
        let lock = |name: &str, token: leasehold::Token| Lock { name: name.into(), token: token.get() };
        match self {
            Self::Term(name, term) => vec![lock(name, term.token())],
            _ => self.guards().iter().map(|guard| lock(guard.name(), guard.token())).collect(),
        }
    }

    pub fn limit(&self) -> u32 {
        match self.guards().first().map(Guard::mode) {
            Some(Mode::Shared) => u32::MAX,
            Some(Mode::Permits(count)) => count,
            _ => 1,
        }
    }

    pub fn is_held(&self) -> bool {
        match self {
            Self::One(guard) => guard.is_held(),
            Self::Many(guard) => guard.is_held(),
            Self::Term(_, term) => term.is_leader(),
        }
    }

    pub async fn lost(&self) -> Loss {
        match self {
            Self::One(guard) => guard.lost().await,
            Self::Many(guard) => guard.lost().await,
            Self::Term(_, term) => term.lost().await,
        }
    }

    pub async fn release(self) -> leasehold::Result<()> {
        match self {
            Self::One(guard) => guard.release().await,
            Self::Many(guard) => guard.release().await,
            Self::Term(_, term) => term.resign().await,
        }
    }
}
