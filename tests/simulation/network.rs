//! One client's way to one store, on which requests and replies are delayed, lost and repeated.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use leasehold::backend::Signals;
use leasehold::{Error, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::judge::Judge;
use crate::store::{Store, Table};

/// The most that a sound request or reply takes, in milliseconds.
const BRISK: u64 = 20;
/// The most that any takes. It is above the TTL.
pub const LATEST: u64 = 4000;

pub fn millis(random: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(random.u64(0..=most))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// Of how many requests in 100 something goes wrong.
    pub faults: u8,
    /// How long the server takes over each request, one after another.
    pub service: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Sound,
    Lost,
    Unanswered,
    Late,
    AnsweredLate,
    Repeated,
}

pub struct Network {
    pub store: Arc<Store>,
    pub judge: Arc<Judge>,
    pub signals: Signals,
    name: String,
    state: Mutex<State>,
}

struct State {
    weather: Weather,
    random: Rng,
    /// The end of an outage, and what happens to every request until then.
    outage: (Instant, Fate),
    /// The latest run of the server that has answered.
    run: u64,
}

impl State {
    fn fate(&mut self) -> Fate {
        use Fate::*;
        if Instant::now() < self.outage.0 {
            return self.outage.1;
        }
        if self.random.u8(..100) >= self.weather.faults {
            return Sound;
        }
        let fate = [Lost, Unanswered, Late, AnsweredLate, Repeated][self.random.usize(..5)];
        if self.random.u8(..6) == 0 {
            self.outage = (Instant::now() + millis(&mut self.random, 5000), fate);
        }
        fate
    }
}

impl Network {
    pub fn new(name: String, store: Arc<Store>, judge: Arc<Judge>, weather: Weather, random: Rng) -> Self {
        let state = Mutex::new(State { weather, random, outage: (Instant::now(), Fate::Sound), run: 0 });
        Self { store, judge, signals: Signals::default(), name, state }
    }

    pub fn heal(&self) {
        let mut state = self.state.lock().unwrap();
        (state.weather.faults, state.outage.1) = (0, Fate::Sound);
    }

    /// Once sent, a request arrives whether or not its caller still waits, unless the server restarts first.
    pub async fn send<T: Send + 'static>(
        &self,
        (verb, lock): (&str, &str),
        limit: Duration,
        request: impl Fn(&mut Table) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let (fate, service, there, back, late) = {
            let state = &mut *self.state.lock().unwrap();
            let (fate, random) = (state.fate(), &mut state.random);
            (
                fate,
                state.weather.service,
                millis(random, BRISK),
                millis(random, BRISK),
                millis(random, LATEST),
            )
        };
        self.judge.note(format_args!("{} sends {verb} {lock}: {fate:?}", self.name));
        let request = Arc::new(request);
        let run = self.store.table().run;
        let deliver = |after| {
            let (store, judge, request) = (self.store.clone(), self.judge.clone(), request.clone());
            tokio::spawn(async move {
                sleep(after).await;
                if !service.is_zero() {
                    let begins = store.table().busy_until.unwrap_or_else(Instant::now).max(Instant::now());
                    store.table().busy_until = Some(begins + service);
                    sleep_until(begins + service).await;
                }
                let is_connected = store.table().run == run;
                let reply = is_connected.then(|| request(&mut store.table()));
                judge.audit();
                reply
            })
        };
        if fate == Fate::Repeated {
            deliver(there + late);
        }
        let delivery = (fate != Fate::Lost).then(|| deliver(if fate == Fate::Late { late } else { there }));
        let exchange = async {
            let reply = match delivery.filter(|_| fate != Fate::Unanswered) {
                Some(delivery) => Some(delivery.await.ok()??),
                None => None,
            };
            // A broken connection is noticed at once about as often as late.
            let slow = fate == Fate::AnsweredLate || reply.is_none() && there > back;
            sleep(if slow { late } else { back }).await;
            reply
        };
        let reply =
            timeout(limit, exchange).await.ok().flatten().ok_or_else(|| Error::unavailable("no reply"))?;
        let mut state = self.state.lock().unwrap();
        if run > state.run {
            state.run = run;
            self.signals.doubt();
        }
        Ok(reply)
    }
}
