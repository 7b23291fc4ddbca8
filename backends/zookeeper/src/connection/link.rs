//! One connection to one member. It is never repaired: a session moves on to a new one.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{Endpoint, Moment, Runtime};
use parking_lot::Mutex;
use tokio::sync::watch;
use zookeeper_client::{
    Client, Error as ZkError, MultiWriteError, MultiWriteResult, MultiWriter, SessionInfo, SessionState,
};

use super::lease::Lease;
use super::pump::Pump;
use crate::batch::Outbox;
use crate::error::{ends_connection, translate};

/// What became of a transaction that the ensemble agreed on.
pub enum Verdict {
    Applied(Vec<MultiWriteResult>),
    /// The operation with this index failed, so none was applied.
    Refused(usize, ZkError),
}

pub struct Link {
    pub endpoint: Endpoint,
    pub outbox: Outbox,
    client: Client,
    /// Lives as long as the link, because the client's futures panic if it is dropped under them.
    pump: Mutex<Option<Pump>>,
    lease: Mutex<Lease>,
    broken: watch::Sender<bool>,
    request_timeout: Duration,
    runtime: Runtime,
}

impl Link {
    pub(super) fn new(
        endpoint: Endpoint,
        (client, pump): (Client, Pump),
        opened: Moment,
        request_timeout: Duration,
        runtime: Runtime,
    ) -> Self {
        Self {
            endpoint,
            outbox: Outbox::default(),
            lease: Mutex::new(Lease::new(opened, client.session_timeout())),
            client,
            pump: Mutex::new(Some(pump)),
            broken: watch::Sender::new(false),
            request_timeout,
            runtime,
        }
    }

    /// The session timeout that the member granted.
    pub fn ttl(&self) -> Duration {
        self.client.session_timeout()
    }

    pub(super) fn session(&self) -> &SessionInfo {
        self.client.session()
    }

    /// When the last request that got an answer was sent.
    pub(super) fn heard(&self) -> Moment {
        self.lease.lock().heard()
    }

    /// From when the session's timeout counts, given that a transaction sent at `sent` got a [`Verdict`].
    pub fn proven_by(&self, sent: Moment) -> Moment {
        self.lease.lock().proven_by(sent)
    }

    /// Queues a request at once, so requests are served in the order of these calls, awaited or not.
    pub fn call<'a, T, F>(
        &'a self,
        request: impl FnOnce(&'a Client) -> F,
    ) -> impl Future<Output = Result<T, ZkError>>
    where
        F: Future<Output = Result<T, ZkError>>,
    {
        let sent = self.runtime.now();
        let answer = request(&self.client);
        async move {
            let answer = tokio::select! {
                biased;
                answer = answer => answer,
                () = self.broken() => Err(ZkError::ConnectionLoss),
                () = self.runtime.sleep(self.request_timeout) => Err(ZkError::Timeout),
            };
            match &answer {
                Ok(_) => self.lease.lock().note(sent, self.runtime.now()),
                Err(error) if ends_connection(error) => self.sever(),
                Err(_) => {}
            }
            answer
        }
    }

    /// Queues a transaction at once, as [`call`](Self::call) does a request.
    pub fn commit<'a>(
        &'a self,
        fill: impl FnOnce(&mut MultiWriter<'a>) -> Result<(), ZkError>,
    ) -> impl Future<Output = Result<Verdict>> {
        let sent = self.runtime.now();
        let verdict = self.call(|client| {
            let mut writer = client.new_multi_writer();
            let answer = fill(&mut writer).map(|()| writer.commit());
            async move {
                match answer?.await {
                    Ok(results) => Ok(Verdict::Applied(results)),
                    Err(MultiWriteError::OperationFailed { index, source }) if !ends_connection(&source) => {
                        Ok(Verdict::Refused(index, source))
                    }
                    Err(error) => Err(error.into()),
                }
            }
        });
        async move {
            let verdict = verdict.await.map_err(translate)?;
            self.lease.lock().note_commit(sent, self.runtime.now());
            Ok(verdict)
        }
    }

    /// Learns through a quorum whether a node exists. The leader checks the session for it, and reads that are
    /// queued later see every write that came before it. A ping, a read or a `sync` proves neither.
    pub fn check<'a>(&'a self, path: &'a str) -> impl Future<Output = Result<bool>> {
        let verdict = self.commit(move |writer| writer.add_check_version(path, -1));
        async move {
            match verdict.await? {
                Verdict::Applied(_) => Ok(true),
                Verdict::Refused(_, ZkError::NoNode) => Ok(false),
                Verdict::Refused(_, error) => Err(translate(error)),
            }
        }
    }

    /// Leaves the connection if `requests` take longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, requests: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = requests => result,
            () = self.runtime.sleep(limit) => {
                self.sever();
                Err(translate(ZkError::Timeout))
            }
        }
    }

    pub fn sever(&self) {
        self.broken.send_replace(true);
    }

    pub async fn broken(&self) {
        let _ = self.broken.subscribe().wait_for(|broken| *broken).await;
    }

    /// Severs a link that was silent so long, as over a pause of the process, that little lease is left to prove.
    pub(super) fn is_usable(&self) -> bool {
        if self.runtime.now() - self.heard() > self.ttl() / 3 {
            self.sever();
        }
        !*self.broken.borrow()
    }

    /// Moves bytes until the link breaks. The client gets no chance to reconnect by itself.
    pub(super) async fn run(&self) {
        let pumping = poll_fn(|context| {
            let mut pump = self.pump.lock();
            let running = pump.as_mut().is_some_and(|pump| pump.as_mut().poll(context).is_pending());
            if !running {
                *pump = None;
            }
            if running && self.client.state() == SessionState::SyncConnected {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        tokio::select! {
            biased;
            () = self.broken() => {}
            () = pumping => self.sever(),
        }
    }

    /// Severs the link. The pump returned closes the session once the link has been dropped.
    pub(super) fn take_pump(&self) -> Option<Pump> {
        self.sever();
        self.pump.lock().take()
    }
}
