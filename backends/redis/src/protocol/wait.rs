//! Waits until another library's lock is worth another try.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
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
struct Subscribed<'a> {
    locks: &'a ForeignLocks,
    channels: &'a [String],
}

impl Drop for Subscribed<'_> {
    fn drop(&mut self) {
        let is_sharded = self.locks.has_sharded_channels.load(Relaxed);
        for channel in self.channels {
            let channel = channel.clone();
            let pool = self.locks.subscriptions.clone();
            self.locks.servers.spawn(async move {
                let plain = pool.query::<Value>(on_channel("UNSUBSCRIBE", &channel));
                let sharded = async {
                    if is_sharded {
                        pool.leave_sharded_channel(&channel).await;
                    }
                };
                // Both are sent at once, so that neither overtakes the subscription of the next wait.
                let _ = tokio::join!(plain, sharded);
            });
        }
    }
}

fn on_channel(verb: &str, channel: &str) -> Request {
    let mut command = redis::cmd(verb);
    command.arg(channel);
    Request::command(0, command).on(channel)
}

impl ForeignLocks {
    pub(super) async fn await_release(&self, name: &str) -> Result<()> {
        let channels = self.channels(name);
        if channels.is_empty() {
            return self.poll(name, POLL).await;
        }
        let rung = select_all(channels.iter().map(|channel| Box::pin(self.bells.of(channel).notified())));
        let _subscribed = Subscribed { locks: self, channels: &channels };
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
        let mut subscriptions = Vec::new();
        for channel in channels {
            subscriptions.push(self.subscribe_by("SUBSCRIBE", channel));
            if self.servers.layout.shards() > 1 {
                subscriptions.push(self.subscribe_by("SSUBSCRIBE", channel));
            }
        }
        let errors = join_all(subscriptions).await.into_iter().filter_map(Result::err);
        errors.filter(|error| !error.to_string().contains("unknown command")).collect()
    }

    async fn subscribe_by(&self, verb: &str, channel: &str) -> Result<()> {
        self.subscriptions.query::<Value>(on_channel(verb, channel)).await?;
        self.has_sharded_channels.fetch_or(verb == "SSUBSCRIBE", Relaxed);
        Ok(())
    }

    /// Returns once the key is gone.
    async fn poll(&self, name: &str, pause: Duration) -> Result<()> {
        let key = self.template.fill(name);
        let look = async || {
            let _permit = self.polls[self.partition(name)].acquire().await;
            let mut command = redis::cmd("PTTL");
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
