//! Core against a model of the promises, on paused time, over a backend that fails, loses replies and reorders.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use leasehold::backend::{
    Claim, ClaimId, Clock, LockBackend, Page, Placement, Record, Scan, Schedule, async_trait,
};
use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold::{Error, ErrorKind, Guarantees, Loss, Mode, MultiGuard, Result, Token};
use leasehold_core::{Client, ClientBuilder, StorePolicy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const TTL: Duration = Duration::from_secs(3);
const NAMES: [&str; 3] = ["a", "b", "c"];

fn millis(random: &mut fastrand::Rng, most: u64) -> Duration {
    Duration::from_millis(random.u64(0..=most))
}

struct Unreliable {
    inner: Arc<MemoryBackend>,
    on_caller: bool,
    healed: Arc<AtomicBool>,
    /// The source of faults, and the end of the present outage.
    weather: Mutex<(fastrand::Rng, Instant)>,
}

impl Unreliable {
    async fn send<T, F>(&self, request: impl FnOnce(Arc<MemoryBackend>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let request = request(self.inner.clone());
        if self.healed.load(SeqCst) {
            return request.await;
        }
        let (fate, there, back, late) = {
            let (random, outage_ends) = &mut *self.weather.lock().unwrap();
            if random.u8(..150) == 0 {
                *outage_ends = Instant::now() + millis(random, 5000);
            }
            let fate = if Instant::now() < *outage_ends { 0 } else { random.u8(..30) };
            (fate, millis(random, 30), millis(random, 30), millis(random, 4000))
        };
        // Once sent, a request arrives whether or not its caller still waits.
        let delivery = (fate != 0).then(|| {
            tokio::spawn(async move {
                sleep(if fate == 1 { late } else { there }).await;
                request.await
            })
        });
        let answer = match delivery {
            Some(delivery) if fate > 2 => delivery.await.unwrap(),
            _ => Err(Error::unavailable("no reply")),
        };
        sleep(back).await;
        answer
    }
}

#[async_trait]
impl LockBackend for Unreliable {
    fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let (claim, record) = (claim.clone(), record.clone());
        self.send(|store| async move { store.acquire(&claim, &record).await }).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.inner.wait(claim).await?;
        self.send(|_| async { Ok(()) }).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let claims = claims.to_vec();
        self.send(|store| async move { store.renew(&claims, timeout).await }).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let claim = claim.clone();
        self.send(|store| async move { store.release(&claim).await }).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        self.inner.inspect(scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        self.inner.evict(name, id).await
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.send(|store| async move { store.read_record().await }).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let text = text.to_owned();
        self.send(|store| async move { store.write_record(expected, &text).await }).await
    }

    async fn erase(&self) -> Result<()> {
        self.inner.erase().await
    }

    fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.on_caller = self.on_caller;
        schedule
    }
}

#[derive(Default)]
struct Model {
    guards: Vec<Weak<MultiGuard>>,
    /// By name, the highest token so far, and the highest exclusive one.
    tokens: HashMap<String, (Option<Token>, Option<Token>)>,
    grants: u32,
    losses: u32,
}

impl Model {
    fn grant(&mut self, granted: &Arc<MultiGuard>, seed: u64) {
        self.grants += 1;
        self.guards.retain(|guard| guard.strong_count() > 0);
        self.guards.push(Arc::downgrade(granted));
        let live: Vec<_> = self.guards.iter().filter_map(Weak::upgrade).collect();
        for guard in granted.guards() {
            let parts = live.iter().flat_map(|other| other.guards());
            let holders: Vec<_> =
                parts.filter(|other| other.name() == guard.name() && other.is_held()).collect();
            let tolerates = |mode| match mode {
                Mode::Shared => true,
                Mode::Permits(count) => holders.len() <= count as usize,
                _ => holders.len() == 1,
            };
            assert!(
                guard.is_held() && holders.iter().all(|other| tolerates(other.mode())),
                "seed {seed}: {holders:?}"
            );

            let (highest, exclusive) = self.tokens.entry(guard.name().into()).or_default();
            let (token, alone) = (Some(guard.token()), guard.mode() == Mode::Exclusive);
            assert!(token > if alone { *highest } else { *exclusive }, "seed {seed}: the token fell");
            (*highest, *exclusive) = (token.max(*highest), if alone { token } else { *exclusive });
        }
    }
}

async fn take_turns(client: Client, model: Arc<Mutex<Model>>, mut random: fastrand::Rng, seed: u64) {
    for _ in 0..25 {
        let names = [(); 2].map(|()| NAMES[random.usize(..NAMES.len())]);
        let modes = [Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Permits(2), Mode::Permits(3)];
        let mut request = client.request_all(&names[..random.usize(1..=2)]).mode(modes[random.usize(..5)]);
        let wait = random.bool().then(|| millis(&mut random, 2000));
        if let Some(wait) = wait {
            request = request.wait(wait);
        }
        if random.u8(..5) == 0 {
            request = request.max_hold(millis(&mut random, 400) + Duration::from_millis(1));
        }
        let (began, cancel) = (Instant::now(), random.u8(..4) == 0);
        let patience = if cancel { millis(&mut random, 150) } else { Duration::from_secs(3600) };
        let result = timeout(patience, request.acquire()).await;
        assert!(cancel || result.is_ok(), "seed {seed}: a call starved");
        let limit =
            wait.filter(|wait| !wait.is_zero()).map_or(Duration::MAX, |wait| wait + Duration::from_millis(2));
        assert!(began.elapsed() <= limit, "seed {seed}: a timed call was late");
        let guard = match result {
            Ok(Ok(guard)) => Arc::new(guard),
            Ok(Err(error)) if error.kind() == ErrorKind::Busy && wait.is_some() => continue,
            Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => panic!("seed {seed}: {error}"),
            _ => {
                sleep(millis(&mut random, 500)).await;
                continue;
            }
        };
        model.lock().unwrap().grant(&guard, seed);
        let longest = if random.u8(..10) == 0 { 8000 } else { 200 };
        sleep(millis(&mut random, longest)).await;
        // Nobody evicts here, so a removal would be the store's expiry overtaking the guard's deadline.
        assert!(
            guard.guards().iter().all(|part| part.loss() != Some(Loss::Removed)),
            "seed {seed}: loss came late"
        );
        model.lock().unwrap().losses += u32::from(guard.loss() == Some(Loss::Expired));
        if random.bool() {
            let _ = timeout(millis(&mut random, 100), Arc::into_inner(guard).unwrap().release()).await;
        }
    }
}

async fn simulate(seed: u64) -> Result<(u32, u32)> {
    let (mut random, store) = (fastrand::Rng::with_seed(seed), MemoryStore::with_clock(Clock::tokio()));
    let (model, healed) = (Arc::<Mutex<Model>>::default(), Arc::new(AtomicBool::new(false)));
    let (mut clients, mut tasks) = (Vec::new(), JoinSet::new());
    for on_caller in [false, true, random.bool()] {
        let (mut builder, mut policy) = (ClientBuilder::on_current_runtime()?, StorePolicy::default());
        policy.ttl = TTL;
        let inner = Arc::new(MemoryBackend::new(store.clone(), TTL, builder.runtime()));
        let weather = Mutex::new((random.fork(), Instant::now()));
        builder.store(
            "default",
            Arc::new(Unreliable { inner, on_caller, healed: healed.clone(), weather }),
            policy,
        );
        let client = builder.build(&[])?;
        for _ in 0..4 {
            tasks.spawn(take_turns(client.clone(), model.clone(), random.fork(), seed));
        }
        clients.push(client);
    }
    tasks.join_all().await;
    healed.store(true, SeqCst);
    // The latest request arrives 4 s late, and its claim lasts one TTL.
    sleep(Duration::from_secs(4) + TTL).await;
    for client in clients {
        assert_eq!(client.list("").next_page().await?, None, "seed {seed}: claims were left behind");
        assert!(client.request_all(NAMES).try_acquire().await?.is_some(), "seed {seed}: no recovery");
        client.close(Duration::ZERO).await?;
    }
    let model = model.lock().unwrap();
    Ok((model.grants, model.losses))
}

#[tokio::test(start_paused = true)]
async fn every_promise_holds_under_seeded_faults() -> Result<()> {
    let (mut grants, mut losses) = (0, 0);
    for seed in 0..40 {
        // Seeds the jitter of the retries.
        fastrand::seed(seed);
        let counts = simulate(seed).await?;
        (grants, losses) = (grants + counts.0, losses + counts.1);
    }
    assert!(
        grants > 2000 && losses > 10,
        "the faults were too many or too few: {grants} grants, {losses} losses"
    );
    Ok(())
}
