//! Link faults without a network: they strike the calls between the client and its backend.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use leasehold::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Marks, Page, Placement, Record, Remains, Review, Runtime, Scan,
    Schedule, StoreTime, StoredMark,
};
use leasehold::{Error, Guarantees, Result};
use tokio::sync::watch;

use crate::{Fault, Link};

#[derive(Clone, Copy, Default, PartialEq)]
struct Faults {
    cut: bool,
    hold_requests: bool,
    hold_replies: bool,
    drop_replies: bool,
    reply_delay: Duration,
    /// Set until a request on the stalled connection times out, as a backend then leaves that connection.
    stall_new: bool,
    stall_old: bool,
}

#[derive(Clone, Copy, Default)]
struct State {
    faults: Faults,
    /// Rises when the open connections close.
    connection: u64,
    closed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Wire {
    state: watch::Sender<State>,
    requests: Arc<AtomicU64>,
}

impl Wire {
    fn state(&self) -> State {
        *self.state.borrow()
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    /// Takes a call to the backend and its answer back, unless the connection closes first.
    async fn carry<T>(
        &self,
        sent: State,
        runtime: &Runtime,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let round_trip = async {
            self.until(|now| !(now.faults.hold_requests || sent.faults.stall_new && now.faults.stall_old))
                .await;
            let reply = call.await;
            let Faults { drop_replies, reply_delay, .. } = self.state().faults;
            if drop_replies {
                self.until(|now| !now.faults.drop_replies).await;
                return Err(Error::unavailable("the reply was lost"));
            }
            if !reply_delay.is_zero() {
                runtime.sleep(reply_delay).await;
            }
            self.until(|now| !now.faults.hold_replies).await;
            reply
        };
        tokio::select! {
            biased;
            () = self.until(|now| now.faults.cut || now.closed || now.connection != sent.connection) => {
                Err(Error::unavailable("the connection was closed"))
            }
            reply = round_trip => reply,
        }
    }
}

impl Link for Wire {
    fn inject(&self, fault: Fault) {
        self.state.send_modify(|State { faults, connection, .. }| match fault {
            Fault::Disconnect => *connection += 1,
            Fault::Cut => (faults.cut, *connection) = (true, *connection + 1),
            Fault::Silence | Fault::SilenceFirstEndpoint => {
                (faults.hold_requests, faults.hold_replies) = (true, true);
            }
            Fault::StallRequests => (faults.stall_new, faults.stall_old) = (true, true),
            Fault::HoldReplies => faults.hold_replies = true,
            Fault::DropReplies => faults.drop_replies = true,
            Fault::DelayReplies(delay) => faults.reply_delay = delay,
        });
    }

    fn heal(&self) {
        self.state.send_modify(|state| state.faults = Faults::default());
    }

    fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}

/// A backend at the far end of a [`Wire`].
pub(crate) struct Wired {
    pub(crate) backend: Arc<dyn LockBackend>,
    pub(crate) wire: Wire,
    pub(crate) runtime: Runtime,
    pub(crate) request_timeout: Duration,
}

impl Wired {
    async fn send<T, F>(&self, timeout: Duration, call: impl FnOnce(Arc<dyn LockBackend>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.wire.requests.fetch_add(1, Relaxed);
        let (sent, call) = (self.wire.state(), call(self.backend.clone()));
        if sent.faults == Faults::default() {
            return call.await;
        }
        // In a task, so that a request still arrives after its sender has given up.
        let (wire, runtime) = (self.wire.clone(), self.runtime.clone());
        let reply = self.runtime.spawn(async move { wire.carry(sent, &runtime, call).await });
        let reply = self.runtime.timeout(timeout, async { reply.await.map_err(Error::unavailable)? }).await;
        if reply.is_err() {
            self.wire.state.send_modify(|state| state.faults.stall_new = false);
        }
        reply
    }
}

#[async_trait]
impl LockBackend for Wired {
    fn guarantees(&self) -> Guarantees {
        self.backend.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let (claim, record) = (claim.clone(), record.clone());
        self.send(self.request_timeout, |backend| async move { backend.acquire(&claim, &record).await }).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.wire.requests.fetch_add(1, Relaxed);
        self.wire.carry(self.wire.state(), &self.runtime, self.backend.wait(claim)).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let claims = claims.to_vec();
        self.send(timeout, |backend| async move { backend.renew(&claims, timeout).await }).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let claim = claim.clone();
        self.send(self.request_timeout, |backend| async move { backend.release(&claim).await }).await
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        let (claim, details) = (claim.clone(), details.to_owned());
        self.send(self.request_timeout, |backend| async move { backend.amend(&claim, &details).await }).await
    }

    fn marks(&self) -> Option<&dyn Marks> {
        self.backend.marks().map(|_| self as &dyn Marks)
    }

    fn partition(&self, name: &str) -> usize {
        self.backend.partition(name)
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let scan = scan.clone();
        self.send(self.request_timeout, |backend| async move { backend.inspect(&scan).await }).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        let name = name.to_owned();
        self.send(self.request_timeout, |backend| async move { backend.evict(&name, id).await }).await
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.send(self.request_timeout, |backend| async move { backend.read_record().await }).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let text = text.to_owned();
        self.send(self.request_timeout, |backend| async move { backend.write_record(expected, &text).await })
            .await
    }

    async fn erase(&self) -> Result<()> {
        self.send(self.request_timeout, |backend| async move { backend.erase().await }).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        self.send(self.request_timeout, |backend| async move { backend.time().await }).await
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        let noted = noted.map(str::to_owned);
        self.send(self.request_timeout, |backend| async move { backend.review(noted.as_deref()).await }).await
    }

    fn check_name(&self, name: &str) -> Result<()> {
        self.backend.check_name(name)
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.send(self.request_timeout, |backend| async move { backend.diagnose().await }).await
    }

    async fn close(&self, remains: Remains) {
        let last = self.wire.state.send_replace(State { closed: true, ..State::default() });
        // Over a broken link, a client cannot end its lease.
        let reaches_store = last.faults == Faults::default();
        self.backend.close(if reaches_store { remains } else { Remains::LeaveToExpire }).await;
    }

    fn schedule(&self) -> Schedule {
        self.backend.schedule()
    }
}

fn marks_of(backend: &Arc<dyn LockBackend>) -> Result<&dyn Marks> {
    backend.marks().ok_or_else(|| Error::misconfigured("the backend no longer keeps marks"))
}

#[async_trait]
impl Marks for Wired {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let (claim, details) = (claim.clone(), details.to_owned());
        let set = |backend| async move { marks_of(&backend)?.set(&claim, &details, keep).await };
        self.send(self.request_timeout, set).await
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let scan = scan.clone();
        self.send(self.request_timeout, |backend| async move { marks_of(&backend)?.read(&scan).await }).await
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        self.send(self.request_timeout, |backend| async move { marks_of(&backend)?.clear(&name).await }).await
    }
}
