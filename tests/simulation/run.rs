//! One seed, from its plan to the search for what it left behind.

use std::cell::Cell;
use std::sync::{Arc, Once};
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::backend::{Flaw, TTL};
use crate::client::Client;
use crate::judge::{Judge, Promise, Report};
use crate::neglect::Neglect;
use crate::network::{LATEST, millis};
use crate::plan::{Config, Event, Plan};
use crate::task::{STARVED, Task};

thread_local! {
    /// tokio keeps a panic in one of the client's tasks to itself.
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub fn simulate(seed: u64, flaw: Option<Flaw>, traced: bool) -> Report {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            print(panic);
        }));
    });
    let mut random = Rng::with_seed(seed);
    // The jitter of the client's retries.
    fastrand::seed(random.u64(..));
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let plan = Arc::new(Plan::draw(&mut random));
        let judge = Judge::new(&plan, traced);
        judge.note(format_args!("{plan:?}"));
        tokio::select! {
            biased;
            () = judge.objection.notified() => {}
            () = play(&plan, &judge, flaw, random) => {}
        }
        judge.require(Promise::HonestErrors, !PANICKED.take(), format_args!("a task panicked"));
        std::mem::take(&mut *judge.report())
    })
}

async fn play(plan: &Arc<Plan>, judge: &Arc<Judge>, flaw: Option<Flaw>, mut random: Rng) {
    let open = |number| Arc::new(Client::open(judge, plan, number, flaw, &mut random));
    let (clients, mut tasks): (Vec<_>, _) = ((0..plan.clients.len()).map(open).collect(), JoinSet::new());
    if plan.event == Event::DataLoss {
        // A client's first use cannot tell an emptied store from a new one.
        for client in &clients {
            while client.locks.try_lock("first").await.is_err() {
                sleep(TTL / 6).await;
            }
        }
    }
    for (client, (_, count)) in clients.iter().zip(&plan.clients) {
        let is_blocked = plan.neglect && random.bool();
        let blocked = if is_blocked { Neglect::draw(&mut random, 1000) } else { Neglect::none() };
        for number in 0..*count {
            let (plan, judge, client) = (plan.clone(), judge.clone(), client.clone());
            let task = Task { plan, judge, client, number, blocked, random: random.fork() };
            tasks.spawn(async move {
                // Until a client has used `from`, neither store knows of the move, and the new config is unsafe.
                while task.client.config == Config::New && !is_moving(&task.judge) {
                    sleep(TTL / 6).await;
                }
                blocked.apply(task.run()).await;
            });
        }
    }
    let operated = timeout(STARVED, operate(plan, judge, &clients[0], &mut random)).await;
    judge.require(Promise::Recovery, operated.is_ok(), format_args!("the operator's work never ended"));
    while tasks.join_next().await.is_some() {}
    wind_down(plan, judge, clients).await;
}

fn is_moving(judge: &Judge) -> bool {
    judge.stores[1].table().record.as_ref().is_some_and(|record| record.text.contains("state"))
}

async fn operate(plan: &Plan, judge: &Judge, client: &Client, random: &mut Rng) {
    sleep(millis(random, if plan.event == Event::DataLoss { 300 } else { 1500 })).await;
    match plan.event {
        Event::None | Event::OtherLibrary => {}
        Event::Close => drop(client.locks.close_within(millis(random, 500)).await),
        Event::Evictions => evict(plan, judge, client, random).await,
        Event::DataLoss => lose_data(judge, random).await,
        Event::Move => cut_over(judge, client, random).await,
    }
}

async fn evict(plan: &Plan, judge: &Judge, client: &Client, random: &mut Rng) {
    for _ in 0..4 {
        let name = plan.names[random.usize(..plan.names.len())];
        let claims = client.locks.inspect(name).await.unwrap_or_default();
        if let Some(place) = random.choice(0..claims.len().min(3)) {
            let token = claims[place].token;
            if random.bool() {
                drop(client.locks.evict_now(name, token).await);
            } else {
                judge.count("evictions");
                let outcome = client.locks.evict(name, token).await;
                let complaint = format_args!("an eviction ended as {outcome:?}");
                judge.require(Promise::Recovery, outcome.is_ok() || !judge.calm, complaint);
            }
        }
        sleep(millis(random, 500)).await;
    }
}

async fn lose_data(judge: &Judge, random: &mut Rng) {
    let store = &judge.stores[0];
    for _ in 0..random.u8(1..=2) {
        let mut copy = store.table().clone();
        sleep(millis(random, 500)).await;
        match random.u8(..3) {
            0 => {
                judge.lost_data("flushed");
                store.table().flush();
            }
            1 => {
                judge.lost_data("made anew");
                copy.flush();
                copy.counter = 0;
                store.restart_from(copy);
            }
            _ => {
                judge.lost_data("restored");
                store.restart_from(copy);
            }
        }
        sleep(millis(random, 4000)).await;
    }
}

/// The operator may give either command up at any of its steps, and so leaves records half changed.
async fn cut_over(judge: &Judge, client: &Client, random: &mut Rng) {
    // Of how many commands in 10.
    let given_up = [0, 5, 9][random.usize(..3)];
    let patience = |random: &mut Rng| if random.u8(..10) < given_up { millis(random, 200) } else { STARVED };
    loop {
        let outcome = timeout(patience(random), client.locks.cutover("").run()).await;
        judge.note(format_args!("the cutover ends: {:?}", outcome.as_ref().map(Result::is_ok)));
        if matches!(outcome, Ok(Ok(()))) {
            return judge.count("cutovers");
        }
        if random.u8(..4) > 0 {
            let outcome = timeout(patience(random), client.locks.cutover("").abandon()).await;
            judge.note(format_args!("the abandon ends: {:?}", outcome.as_ref().map(Result::is_ok)));
            if matches!(outcome, Ok(Ok(()))) {
                judge.count("abandoned moves");
            }
        }
        let longest = [100, 1000][random.usize(..2)];
        sleep(millis(random, longest)).await;
    }
}

async fn wind_down(plan: &Plan, judge: &Judge, clients: Vec<Arc<Client>>) {
    let backends: Vec<_> = clients.iter().flat_map(|client| client.backends.clone()).collect();
    backends.iter().for_each(|backend| backend.network.heal());
    // Without faults, nothing is left to expire. With them, a request may yet arrive and its claim last a TTL.
    let all_released = judge.calm && !matches!(plan.event, Event::Close | Event::DataLoss);
    sleep(if all_released { TTL / 3 } else { Duration::from_millis(LATEST) * 2 + TTL * 2 }).await;
    let left = judge.stores.iter().flat_map(|store| store.table().list(|_| true)).count();
    judge.require(Promise::NoResidue, left == 0, format_args!("the stores keep claims on {left} names"));
    let keeps_nothing = |client: Option<usize>| {
        let others = backends.iter().filter(|backend| Some(backend.client) != client);
        let kept: usize = others.map(|backend| backend.claims_alive()).sum();
        judge.require(Promise::NoResidue, kept == 0, format_args!("the clients keep {kept} claims"));
    };
    // A closed client may keep what it had until it is dropped.
    keeps_nothing((plan.event == Event::Close).then_some(0));

    for client in clients {
        let shut_out = match plan.event {
            Event::Move => client.config == Config::Old,
            event => event == Event::Close && client.number == 0,
        };
        let attempt = async || {
            client.locks.request_all(plan.names).wait(Duration::ZERO).acquire().await?.release().await
        };
        let mut outcome = attempt().await;
        // A client that has been idle may be the first to find that the store has lost data.
        if let Some(pause) = outcome.as_ref().err().and_then(leasehold::Error::paused_for) {
            sleep(pause + TTL / 3).await;
            outcome = attempt().await;
        }
        let outcome = outcome.map_err(|error| error.kind());
        let complaint = format_args!("after the faults, client {} gets {outcome:?}", client.number);
        judge.require(Promise::Recovery, outcome.is_err() == shut_out, complaint);
    }
    sleep(TTL * 3).await;
    keeps_nothing(None);
    let tasks = Handle::current().metrics().num_alive_tasks();
    judge.require(Promise::NoResidue, tasks == 0, format_args!("{tasks} tasks outlive their clients"));
}
