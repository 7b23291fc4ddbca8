//! Attempts to connect to one member, which outlive the calls that began them.
//!
//! A renewal has little time. If each took its handshake and login down with it, a slow member could never be
//! reached. If each waited for an earlier attempt, one lost packet would hold up them all. So they race.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::Session;
use super::dial::Route;
use crate::error::{Failure, Reply};

#[derive(Default)]
pub(super) struct Attempts(Mutex<JoinSet<(Instant, Reply<Arc<Session>>)>>);

impl Attempts {
    /// Begins an attempt. Returns the session of the first one to succeed, or why this one failed.
    pub async fn open(&self, route: &Arc<Route>) -> Reply<Arc<Session>> {
        let mut attempts = self.0.lock().await;
        let (limit, opening) = (route.timeout, Session::open(route.clone()));
        let own = attempts.spawn(async move {
            let opened = timeout(limit, opening).await;
            (Instant::now(), opened.unwrap_or_else(|_| Err(Failure::no_answer(limit))))
        });
        while let Some(Ok((id, (ended, opened)))) = attempts.join_next_with_id().await {
            // A session that has lain about for long may be dead.
            if opened.is_ok() && ended.elapsed() < limit {
                *attempts = JoinSet::new();
                return opened;
            }
            if id == own.id() {
                return opened;
            }
        }
        Err(Failure::member("the attempt to connect was cut short"))
    }
}
