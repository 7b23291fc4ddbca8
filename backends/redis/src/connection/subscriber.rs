//! A connection that receives published messages.

use std::time::Duration;

use futures_util::StreamExt;
use leasehold_core::backend::Runtime;
use leasehold_core::backend::kit::Address;
use leasehold_core::{Error, Result};
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use redis::{Msg, RedisConnectionInfo, RedisError};

use super::dial::{Dialer, Stream};
use crate::error::{at, refusal};

pub(super) struct Subscriber {
    pub(super) address: Address,
    requests: PubSubSink,
    messages: PubSubStream,
    runtime: Runtime,
    pub(super) probe_limit: Duration,
}

impl Subscriber {
    pub(super) async fn new(
        Stream { address, io, probe_limit }: Stream,
        dialer: &Dialer,
        channel: &str,
    ) -> Result<Self> {
        let runtime = dialer.runtime.clone();
        let limit = dialer.settings.request_timeout;
        let subscribe = async {
            let no_login = RedisConnectionInfo::default().set_skip_set_lib_name();
            let mut connection = PubSub::new(&no_login, io).await.map_err(failure)?;
            connection.subscribe(channel).await.map_err(failure)?;
            Ok(connection.split())
        };
        let (requests, messages) =
            runtime.timeout(limit, subscribe).await.map_err(|error| at(&address, error))?;
        Ok(Self { address, requests, messages, runtime, probe_limit })
    }

    pub(super) async fn next(&mut self) -> Result<Msg> {
        self.messages.next().await.ok_or_else(|| at(&self.address, Error::unavailable("it hung up")))
    }

    /// A subscriber sends nothing else, so only this shows that its connection has gone silent.
    pub(super) async fn ping(&mut self, limit: Duration) -> Result<()> {
        let ping = async {
            match self.requests.ping::<()>().await {
                // A refusal is an answer too.
                Err(error) if error.code().is_none() => Err(failure(error)),
                _ => Ok(()),
            }
        };
        self.runtime.timeout(limit, ping).await.map_err(|error| at(&self.address, error))
    }
}

fn failure(error: RedisError) -> Error {
    match error.code() {
        Some(code) => refusal(code, error.detail().unwrap_or_default()),
        None => Error::unavailable(error),
    }
}
