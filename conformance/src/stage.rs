//! What one case works with: its namespace, its clients, and the steps that many cases share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use leasehold::{ErrorKind, Guarantees, Guard, Locks, Mode, Token};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, SLACK, WAKE_UP, ensure, soon, until, within};
use crate::holder::Holder;
use crate::{Fault, Fixture, Link, Setup};

/// The lock that a case contends for, unless it needs several.
pub(crate) const NAME: &str = "coupon/42";

/// The TTL of a client whose claims are to expire, or be renewed, while the case watches.
const BRIEF_TTL: Duration = Duration::from_secs(3);
/// The TTL of every other client. Nothing expires that a case expects to be released.
const LASTING_TTL: Duration = Duration::from_secs(40);

/// How long after its last renewal a claim must be gone.
pub(crate) fn expiry(ttl: Duration) -> Duration {
    ttl + SLACK + LEEWAY
}

pub(crate) struct Stage {
    pub(crate) fixture: Arc<dyn Fixture>,
    pub(crate) namespace: String,
    /// A lasting client on a sound link, which contends and observes.
    pub(crate) rival: Locks,
    pub(crate) guarantees: Guarantees,
    /// What the case found that it cannot stage or see, and so why it has not passed.
    pub(crate) lacks: Cell<Option<&'static str>>,
    topology: String,
    clients: RefCell<Vec<Locks>>,
    links: RefCell<Vec<Rc<dyn Link>>>,
    namespaces: RefCell<BTreeSet<String>>,
}

impl Stage {
    pub(crate) async fn new(topology: &str, fixture: Arc<dyn Fixture>, namespace: String) -> Checked<Self> {
        let rival = fixture.open(&Setup::new(&namespace, LASTING_TTL)).await?;
        Ok(Self {
            guarantees: rival.guarantees(NAME)?,
            lacks: Cell::default(),
            topology: topology.into(),
            clients: vec![rival.clone()].into(),
            links: RefCell::default(),
            namespaces: BTreeSet::from([namespace.clone()]).into(),
            fixture,
            namespace,
            rival,
        })
    }

    pub(crate) fn lasting(&self) -> Setup {
        self.beside("")
    }

    pub(crate) fn brief(&self) -> Setup {
        Setup::new(&self.namespace, BRIEF_TTL)
    }

    /// A lasting client's setup in a namespace that starts with the case's own.
    pub(crate) fn beside(&self, suffix: &str) -> Setup {
        Setup::new(&format!("{}{suffix}", self.namespace), LASTING_TTL)
    }

    /// The same for a brief client. A pause there is brief too, as long as no lasting client uses that namespace.
    pub(crate) fn brief_beside(&self, suffix: &str) -> Setup {
        Setup::new(&format!("{}{suffix}", self.namespace), BRIEF_TTL)
    }

    fn enrol(&self, setup: &Setup, locks: &Locks) {
        self.namespaces.borrow_mut().insert(setup.namespace().into());
        self.clients.borrow_mut().push(locks.clone());
    }

    pub(crate) async fn open(&self, setup: Setup) -> Checked<Locks> {
        let locks = self.fixture.open(&setup).await?;
        self.enrol(&setup, &locks);
        Ok(locks)
    }

    pub(crate) async fn client(&self) -> Checked<Locks> {
        self.open(self.lasting()).await
    }

    /// A lasting client that has taken a lock, so that its next call needs no more than a claim.
    pub(crate) async fn connected(&self) -> Checked<Locks> {
        self.connected_as(self.lasting()).await
    }

    pub(crate) async fn connected_as(&self, setup: Setup) -> Checked<Locks> {
        let locks = self.open(setup).await?;
        locks.lock("probe").await?.release().await?;
        Ok(locks)
    }

    pub(crate) async fn clients(&self, count: usize) -> Checked<Vec<Locks>> {
        futures_util::future::try_join_all((0..count).map(|_| self.client())).await
    }

    /// A client on a link of its own, which has not connected yet.
    pub(crate) async fn unconnected(&self, setup: Setup) -> Checked<(Locks, Rc<dyn Link>)> {
        let (locks, link) = self.fixture.open_linked(&setup).await?;
        let link = Rc::<dyn Link>::from(link);
        self.enrol(&setup, &locks);
        self.links.borrow_mut().push(link.clone());
        Ok((locks, link))
    }

    /// A connected client on a link of its own, so that a fault strikes the request that it is meant for.
    pub(crate) async fn linked(&self, setup: Setup) -> Checked<(Locks, Rc<dyn Link>)> {
        let (locks, link) = self.unconnected(setup).await?;
        if let Some(guard) = locks.try_lock(NAME).await? {
            guard.release().await?;
        }
        Ok((locks, link))
    }

    /// A linked client that has been woken once, so that whatever it is woken on is open.
    pub(crate) async fn listening(&self) -> Checked<(Locks, Rc<dyn Link>)> {
        let (locks, link) = self.linked(self.lasting()).await?;
        let first = self.rival.lock(NAME).await?;
        let waiter = self.waiter(&locks, Mode::Exclusive).await?;
        self.queue_settles().await?;
        first.release().await?;
        waiter.granted().await?.release().await?;
        Ok((locks, link))
    }

    /// A store without marks refuses this before it looks at its server.
    pub(crate) async fn keeps_marks(&self) -> bool {
        let attempt = self.rival.request("first").once_per(LASTING_TTL).acquire().await;
        !attempt.is_err_and(|error| error.kind() == ErrorKind::Unsupported)
    }

    /// A client in another process, which holds [`NAME`].
    pub(crate) async fn holder(&self, setup: Setup) -> Checked<Holder> {
        Holder::start(&self.topology, self.fixture.store_table().await?, setup, NAME).await
    }

    /// Starts a call that joins the name's queue, and returns once its claim is in the store.
    pub(crate) async fn enqueue<T: 'static>(
        &self,
        name: &str,
        call: impl Future<Output = leasehold::Result<T>> + 'static,
    ) -> Checked<Waiter<T>> {
        let before = self.claims(name).await?;
        let waiter = Waiter::start(call);
        if self.guarantees.fair {
            let queued = async || Ok(!waiter.is_waiting() || self.claims(name).await? > before);
            until(PATIENCE, "a waiter's claim to be listed", queued).await?;
        } else {
            sleep(MOMENT).await;
        }
        if !waiter.is_waiting() {
            waiter.0.await??;
            return Err("a call that had to wait was granted at once".into());
        }
        Ok(waiter)
    }

    /// Has `locks` wait for [`NAME`].
    pub(crate) async fn waiter(&self, locks: &Locks, mode: Mode) -> Checked<Waiter<Guard>> {
        let locks = locks.clone();
        self.enqueue(NAME, async move { locks.request(NAME).mode(mode).acquire().await }).await
    }

    pub(crate) async fn claims(&self, name: &str) -> Checked<usize> {
        Ok(self.rival.inspect(name).await?.len())
    }

    /// Waits until the store lists exactly this many claims on the name.
    pub(crate) async fn settles_at(&self, name: &str, count: usize) -> Checked {
        let what = format!("{name:?} to have {count} claims");
        until(PATIENCE, &what, async || Ok(self.claims(name).await? == count)).await
    }

    /// Waits for [`NAME`] to have this many claims, the last from a client that hears no replies. That one does
    /// not come if the backend needs a reply before it places a claim.
    pub(crate) async fn placed_or_stuck(&self, claims: usize) -> Checked {
        tokio::time::timeout(MOMENT * 3, self.settles_at(NAME, claims)).await.unwrap_or(Ok(()))
    }

    /// Waits until [`NAME`] has waiters and no more join them.
    pub(crate) async fn queue_settles(&self) -> Checked {
        let settled = async || {
            let before = self.claims(NAME).await?;
            sleep(MOMENT * 2).await;
            Ok(before > 1 && self.claims(NAME).await? == before)
        };
        until(PATIENCE, "the queue to settle", settled).await
    }

    /// Checks that the name is held against the rival.
    pub(crate) async fn is_taken(&self, name: &str) -> Checked {
        ensure!(self.rival.try_lock(name).await?.is_none(), "{name:?} was granted while another held it");
        Ok(())
    }

    /// Checks that both the guard and the store say that the lock is held.
    pub(crate) async fn is_held(&self, guard: &Guard) -> Checked {
        if let Some(loss) = guard.loss() {
            return Err(format!("{:?} was lost: {loss}", guard.name()).into());
        }
        self.is_taken(guard.name()).await
    }

    /// Checks that the rival gets the name without waiting for a lasting client's claim to expire.
    pub(crate) async fn is_freed(&self, name: &str) -> Checked {
        let guard = soon(&format!("{name:?} to be freed"), self.rival.lock(name)).await??;
        Ok(guard.release().await?)
    }

    /// Has the rival take the lock of a holder that no longer renews, and checks that the holder knew first.
    pub(crate) async fn succeed(&self, guard: &Guard) -> Checked<Guard> {
        let next = self.rival.lock(guard.name());
        let next = within(expiry(guard.ttl()), "a dead holder's lock to be freed", next).await??;
        ensure!(!guard.is_held(), "the lock was granted to another while its holder still reported it held");
        rises(guard.token(), next.token())?;
        Ok(next)
    }

    pub(crate) async fn evict(&self, name: &str, token: Token) -> Checked {
        ensure!(
            self.rival.evict_now(name, token).await?,
            "the claim with token {token} could not be evicted"
        );
        Ok(())
    }

    /// Ends the case's clients, and removes its namespaces from a store that lives on.
    pub(crate) async fn strike(&self) -> Checked {
        self.links.take().iter().for_each(|link| link.heal());
        let clients = self.clients.take();
        // A client that cannot close in good order leaves claims, which the erasure evicts.
        futures_util::future::join_all(clients.iter().map(|locks| locks.close_within(MOMENT))).await;
        if !self.fixture.is_disposable() {
            for namespace in self.namespaces.take() {
                let janitor = self.fixture.open(&Setup::new(&namespace, LASTING_TTL)).await?;
                let erased = erase(&janitor).await;
                let _ = janitor.close().await;
                erased.map_err(|cause| format!("namespace {namespace:?} could not be erased: {cause}"))?;
            }
        }
        Ok(())
    }
}

async fn erase(janitor: &Locks) -> leasehold::Result<()> {
    for claim in list(janitor, "").await? {
        janitor.evict_now(&claim.name, claim.token).await?;
    }
    janitor.erase_namespace().await
}

/// Every page of a listing.
pub(crate) async fn list(locks: &Locks, prefix: &str) -> leasehold::Result<Vec<leasehold::ClaimInfo>> {
    let (mut listing, mut claims) = (locks.list(prefix), Vec::new());
    while let Some(page) = listing.next_page().await? {
        claims.extend(page);
    }
    Ok(claims)
}

pub(crate) fn rises(earlier: Token, later: Token) -> Checked {
    ensure!(later > earlier, "token {later} was granted after token {earlier}");
    Ok(())
}

/// Takes a lock with a client whose store has just come back, which may fail fast for a while yet.
pub(crate) async fn regain(locks: &Locks, name: &str) -> Checked<Guard> {
    let attempts = async {
        loop {
            match locks.lock(name).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => sleep(MOMENT).await,
                outcome => return outcome,
            }
        }
    };
    Ok(soon("the client to work again", attempts).await??)
}

/// Breaks a link for this long. It blocks, so that no other task can stretch the outage.
pub(crate) fn outage(link: &dyn Link, fault: Fault, length: Duration) {
    link.inject(fault);
    std::thread::sleep(length);
    link.heal();
}

/// A call that runs in a task of its own.
pub(crate) struct Waiter<T>(JoinHandle<leasehold::Result<T>>);

impl<T: 'static> Waiter<T> {
    pub(crate) fn start(call: impl Future<Output = leasehold::Result<T>> + 'static) -> Self {
        Self(spawn_local(call))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub(crate) async fn keeps_waiting(&self, why: &str) -> Checked {
        sleep(MOMENT).await;
        ensure!(self.is_waiting(), "a waiter did not wait although {why}");
        Ok(())
    }

    pub(crate) async fn outcome(self) -> Checked<leasehold::Result<T>> {
        Ok(soon("a waiting call to return", self.0).await??)
    }

    pub(crate) async fn granted(self) -> Checked<T> {
        self.granted_within(PATIENCE).await
    }

    /// For a grant that the store must announce, well before a slow re-check would find it.
    pub(crate) async fn woken(self) -> Checked<T> {
        self.granted_within(WAKE_UP + LEEWAY).await
    }

    pub(crate) async fn granted_within(self, limit: Duration) -> Checked<T> {
        Ok(within(limit, "a waiter's grant", self.0).await???)
    }

    /// Drops the call's future, or else what it returned.
    pub(crate) async fn cancel(self) {
        self.0.abort();
        let _ = self.0.await;
    }
}
