//! Waits until another library's lock is worth another try.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use leasehold_core::backend::LockBackend;
use leasehold_core::{Error, Result};
use redis::Value;

use super::library::Library;
use super::locks::ForeignLocks;
use crate::connection::Request;

/// How often a lock is looked at if its release is not announced.
const POLL: Duration = Duration::from_millis(50);
/// The same if it is. Some kinds of Redisson's locks, and a key that is deleted, announce nothing.
const SLOW_POLL: Duration = Duration::from_millis(500);

/// Unsubscribes when it is dropped.
struct Subscribed<'a>(&'a ForeignLocks, &'a [String]);

impl Drop for Subscribed<'_> {
    fn drop(&mut self) {
        for request in self.0.subscription_requests("UNSUBSCRIBE", self.1) {
            let pool = self.0.subscriptions.clone();
            self.0.servers.runtime.spawn(async move { pool.query::<Value>(request).await });
        }
    }
}

impl ForeignLocks {
    pub(super) async fn await_release(&self, name: &str) -> Result<()> {
        let channels = self.channels(name);
        if channels.is_empty() {
            return self.poll(name, POLL).await;
        }
        let rung = select_all(channels.iter().map(|channel| Box::pin(self.bells.of(channel).notified())));
        let _subscribed = Subscribed(self, &channels);
        let polled = async {
            let refusals = self.subscribe(&channels).await;
            self.poll(name, if refusals.is_empty() { SLOW_POLL } else { POLL }).await
        };
        tokio::select! {
            _ = pin!(rung) => Ok(()),
            polled = polled => polled,
        }
    }

    /// Where the release of a lock is announced for certain.
    pub(super) fn channels(&self, name: &str) -> Vec<String> {
        let announcements = self.library.announcements(&self.template.fill(name), name).into_iter();
        announcements.filter(|_| self.library == Library::Redisson).map(|(channel, _)| channel).collect()
    }

    /// Returns the errors. A server without `SSUBSCRIBE` has no client that would publish that way.
    pub(super) async fn subscribe(&self, channels: &[String]) -> Vec<Error> {
        let requests = self.subscription_requests("SUBSCRIBE", channels).into_iter();
        let replies =
            join_all(requests.map(|it| self.subscriptions.query::<Value>(it)).collect::<Vec<_>>()).await;
        replies
            .into_iter()
            .filter_map(Result::err)
            .filter(|error| !error.to_string().contains("unknown command"))
            .collect()
    }

    fn subscription_requests(&self, verb: &str, channels: &[String]) -> Vec<Request> {
        let sharded = (self.servers.layout.shards() > 1).then(|| format!("S{verb}"));
        let mut requests = Vec::new();
        for (verb, channel) in [Some(verb), sharded.as_deref()]
            .into_iter()
            .flatten()
            .flat_map(|verb| channels.iter().map(move |it| (verb, it)))
        {
            let mut command = redis::cmd(verb);
            command.arg(channel);
            requests.push(Request::command(0, command).on(channel));
        }
        requests
    }

    /// Returns once the key is gone.
    async fn poll(&self, name: &str, pause: Duration) -> Result<()> {
        let (key, turns) = (self.template.fill(name), &self.polls[self.partition(name)]);
        let look = async || {
            let (_turn, mut command) = (turns.acquire().await, redis::cmd("PTTL"));
            command.arg(&key);
            self.pool.query::<i64>(Request::command(0, command).on(&key)).await
        };
        loop {
            let left = match look().await? {
                -2 => return Ok(()),
                // A key without an expiry has -1.
                left => u64::try_from(left).map_or(pause, |left| Duration::from_millis(left + 1)),
            };
            self.servers.runtime.sleep(left.min(pause)).await;
        }
    }
}
