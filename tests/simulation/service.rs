//! A fleet runs a singleton, partitions and a schedule through faults and a rolling deploy, which may change the count.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use leasehold::{Locks, Term, Tick, Token};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::backend::TTL;
use crate::calendar::Calendar;
use crate::client::Client;
use crate::judge::{Judge, Promise};
use crate::network::millis;
use crate::plan::{Config, Event, Plan};

const REPLICAS: usize = 3;
const OLD_COUNT: u32 = 5;

/// A term whose work has begun and has not been dropped.
struct Work {
    replica: usize,
    /// Of a partition, how many there are.
    count: Option<u32>,
    term: Term,
}

struct Fleet {
    judge: Arc<Judge>,
    random: Mutex<Rng>,
    working: Mutex<Vec<Work>>,
    tokens: Mutex<BTreeMap<String, Token>>,
}

/// Ends a [`Work`] when it is dropped.
struct Presence(Arc<Fleet>, Token);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.working.lock().unwrap().retain(|work| work.term.token() != self.1);
    }
}

impl Fleet {
    fn enter(self: &Arc<Self>, replica: usize, count: Option<u32>, term: &Term) -> Presence {
        let (name, token) = (term.guard().name(), term.token());
        self.judge.note(format_args!("replica {replica} begins {name} under {token}"));
        let mut working = self.working.lock().unwrap();
        let conflicts = |other: &&Work| {
            other.term.guard().name() == name
                || count.zip(other.count).is_some_and(|(own, others)| own != others)
        };
        let rival = working.iter().find(conflicts).map(|other| other.term.guard().name());
        self.judge.require(
            Promise::Exclusion,
            rival.is_none(),
            format_args!("{name} began beside {rival:?}"),
        );
        let earlier = self.tokens.lock().unwrap().insert(name.into(), token);
        self.judge.require(
            Promise::Fencing,
            earlier < Some(token),
            format_args!("{name} got {token} after {earlier:?}"),
        );
        working.push(Work { replica, count, term: term.clone() });
        Presence(self.clone(), token)
    }

    fn up_to(&self, most_ms: u64) -> Duration {
        millis(&mut self.random.lock().unwrap(), most_ms)
    }

    async fn stand(self: Arc<Self>, replica: usize, count: Option<u32>, term: Term) {
        let _presence = self.enter(replica, count, &term);
        term.stopping().await;
        sleep(self.up_to(500)).await;
    }

    async fn tick(self: Arc<Self>, replica: usize, tick: Tick, term: Term) -> Result<(), &'static str> {
        let _presence = self.enter(replica, None, &term);
        let is_due = self.age_of(tick.time()).is_some() && self.last_success() < Some(tick.time());
        self.judge.require(
            Promise::Exclusion,
            is_due,
            format_args!("tick {tick} is early, or has succeeded"),
        );
        sleep(self.up_to(500)).await;
        if self.random.lock().unwrap().u8(..4) == 0 { Err("it failed") } else { Ok(()) }
    }

    fn age_of(&self, time: SystemTime) -> Option<Duration> {
        self.judge.stores[0].table().calendar.as_ref()?.date().duration_since(time).ok()
    }

    /// As the store has it.
    fn last_success(&self) -> Option<SystemTime> {
        let details = self.judge.stores[0].table().calendar.as_ref()?.marks.get("report")?.0.clone();
        let second =
            serde_json::from_str::<serde_json::Value>(&details).ok()?["schedule"]["succeeded"].as_u64()?;
        Some(UNIX_EPOCH + Duration::from_secs(second))
    }

    fn start(self: &Arc<Self>, locks: &Locks, replica: usize, count: u32) {
        let [one, two, three, fleet] = [(); 4].map(|()| self.clone());
        let relay = locks.singleton("relay").run(move |term| one.clone().stand(replica, None, term));
        let orders = locks
            .partitions("orders", count)
            .run(move |_, term| two.clone().stand(replica, Some(count), term));
        let schedule = locks.schedule("report", "*/2 * * * * *").unwrap();
        let reports = schedule.run(move |tick, term| three.clone().tick(replica, tick, term));
        tokio::spawn(async move {
            let ended = futures_util::future::try_join3(relay, orders, reports).await;
            fleet.judge.require(
                Promise::Recovery,
                ended.is_ok(),
                format_args!("replica {replica} ended: {ended:?}"),
            );
        });
    }

    /// Checks that the new replicas do all the work, in even shares.
    fn require_steady(&self, count: u32) {
        let working = self.working.lock().unwrap();
        let share =
            |replica| working.iter().filter(|work| work.replica == replica && work.count.is_some()).count();
        let mut shares: Vec<_> = (REPLICAS..2 * REPLICAS).map(share).collect();
        shares.sort_unstable();
        let is_even = shares.iter().sum::<usize>() == count as usize && shares[REPLICAS - 1] - shares[0] <= 1;
        self.judge.require(
            Promise::Recovery,
            is_even,
            format_args!("{count} partitions are shared as {shares:?}"),
        );
        let has_relay = working.iter().any(|work| work.term.guard().name() == "relay");
        self.judge.require(Promise::Recovery, has_relay, format_args!("nobody runs the singleton"));
        let lag = self.last_success().and_then(|tick| self.age_of(tick));
        let keeps_up = lag.is_some_and(|lag| lag < TTL * 3);
        self.judge.require(Promise::Recovery, keeps_up, format_args!("the last success was {lag:?} ago"));
    }
}

async fn play(mut random: Rng) -> Option<(Promise, String)> {
    let plan =
        Plan { event: Event::None, clients: vec![(Config::Old, 0); 2 * REPLICAS], ..Plan::draw(&mut random) };
    let judge = Judge::new(&plan, false);
    judge.stores[0].table().calendar = Some(Calendar::new());
    let clients: Vec<_> =
        (0..2 * REPLICAS).map(|number| Client::open(&judge, &plan, number, None, &mut random)).collect();
    let new_count = if random.bool() { OLD_COUNT } else { 7 };
    let fleet = Arc::new(Fleet {
        judge,
        random: Mutex::new(random),
        working: Mutex::default(),
        tokens: Mutex::default(),
    });

    let (old, new) = clients.split_at(REPLICAS);
    old.iter().for_each(|client| fleet.start(&client.locks, client.number, OLD_COUNT));
    for (old, new) in old.iter().zip(new) {
        sleep(fleet.up_to(4000)).await;
        fleet.start(&new.locks, new.number, new_count);
        sleep(fleet.up_to(1000)).await;
        _ = old.locks.close_within(fleet.up_to(1000)).await;
    }
    clients.iter().flat_map(|client| &client.backends).for_each(|backend| backend.network.heal());
    sleep(TTL * 7).await;
    fleet.require_steady(new_count);
    fleet.judge.report().broken.take()
}

#[test]
fn the_promises_of_services_hold() {
    // A seed costs about as much as fifty of the plain locks'.
    for seed in crate::seeds().step_by(50) {
        let mut random = Rng::with_seed(seed);
        fastrand::seed(random.u64(..));
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        assert_eq!(runtime.block_on(play(random)), None, "seed {seed}");
    }
}
