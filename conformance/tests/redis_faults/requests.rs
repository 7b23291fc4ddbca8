//! How many requests a call takes, and which thread sends them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold::{Guard, Locks};
use leasehold_testbed::{Topology, eventually};
use tokio::runtime::Builder;

use crate::scene::{LONG, PATIENCE, SHORT, Scene, Waiter, until_renewed};

/// Opens the connection and loads the script.
async fn warm_up(locks: &Locks) {
    for _ in 0..100 {
        locks.lock("warm").await.unwrap().release().await.unwrap();
    }
}

async fn scripts_run(scene: &Scene) -> u64 {
    let stats: String = scene.redis.member(0).redis_command("INFO commandstats").await.unwrap();
    stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_cycle_takes_two_requests() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    warm_up(&locks).await;
    let before = link.sent().chunks;
    locks.lock("job").await.unwrap().release().await.unwrap();
    assert_eq!(link.sent().chunks - before, 2);
}

#[tokio::test]
async fn concurrent_calls_and_renewals_share_requests() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    warm_up(&locks).await;
    let before = scripts_run(&scene).await;
    let guards = try_join_all((0..1000).map(|index| locks.lock(format!("job/{index}")))).await.unwrap();
    for guard in &guards {
        assert!(guard.is_held());
    }
    until_renewed(&guards[0]).await;
    let requests = scripts_run(&scene).await - before;
    assert!(requests < 200, "{requests} requests");
}

#[tokio::test]
async fn each_call_in_a_shared_request_gets_its_own_answer() {
    const ROUNDS: usize = 10;
    const CALLS: usize = 20;
    let scene = Scene::single().await;
    let (locks, other) = (scene.client(LONG).await, scene.client(LONG).await);
    warm_up(&locks).await;
    let _busy = other.lock("busy").await.unwrap();
    let mut held = Vec::new();
    let mut requests = 0;
    for round in 0..ROUNDS {
        let mut names: Vec<_> = (0..CALLS).map(|index| format!("job/{round}/{index}")).collect();
        // The script has an early exit for free locks, and leaves that halfway for one that is busy.
        if round % 2 == 1 {
            names[CALLS / 2] = "busy".into();
        }
        let before = scripts_run(&scene).await;
        let releases = try_join_all(held.drain(..).map(Guard::release));
        let tries = try_join_all(names.iter().map(|name| locks.try_lock(name)));
        let (_, guards) = tokio::try_join!(releases, tries).unwrap();
        requests += scripts_run(&scene).await - before;
        for (name, guard) in names.iter().zip(guards) {
            let stored = other.inspect(name).await.unwrap()[0].token;
            assert_eq!(guard.as_ref().map(Guard::token), (name != "busy").then_some(stored), "{name}");
            held.extend(guard);
        }
    }
    assert!(requests < (ROUNDS * CALLS) as u64, "{requests} requests");
}

#[tokio::test]
async fn a_waiter_is_granted_without_another_request() {
    let scene = Scene::single().await;
    let (holder, other) = (scene.client(LONG).await, scene.client(LONG).await);
    let mut counts = Vec::new();
    // The first wait opens the subscription, and asks once more when that is ready.
    for _ in 0..3 {
        let held = holder.lock("job").await.unwrap();
        let waiter = Waiter::enqueue(&other, "job").await;
        let before = scripts_run(&scene).await;
        held.release().await.unwrap();
        let next = waiter.granted().await;
        counts.push(scripts_run(&scene).await - before);
        next.release().await.unwrap();
    }
    assert_eq!(counts.last(), Some(&1));
}

#[tokio::test]
async fn a_client_works_on_after_a_runtime_that_used_it_has_ended_or_blocked() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    let on_own_runtime = |locks: Locks| {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(warm_up(&locks));
        let held = runtime.block_on(locks.lock("job")).unwrap();
        // Nothing runs on this runtime meanwhile.
        std::thread::sleep(SHORT + Duration::from_millis(500));
        held
    };
    let other = locks.clone();
    let held = tokio::task::spawn_blocking(move || on_own_runtime(other)).await.unwrap();
    assert!(held.is_held() && locks.try_lock("job").await.unwrap().is_none());
    held.release().await.unwrap();
    assert!(locks.try_lock("job").await.unwrap().is_some());
}

#[tokio::test]
async fn a_runtime_without_drivers_locks_without_a_panic() {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add((std::thread::current().name() == Some("driverless")).into(), Ordering::SeqCst);
        report(panic);
    }));
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let work = move || Builder::new_current_thread().build().unwrap().block_on(warm_up(&locks));
    std::thread::Builder::new().name("driverless".into()).spawn(work).unwrap().join().unwrap();
    assert_eq!(PANICS.load(Ordering::SeqCst), 0);
}

/// How often each command has run, inside scripts too, since this was last called.
async fn commands_run(scene: &Scene) -> HashMap<String, u64> {
    let stats: String = scene.redis.member(0).redis_command("INFO commandstats").await.unwrap();
    scene.command("CONFIG RESETSTAT").await;
    let count = |line: &str| {
        let (command, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        Some((command.to_owned(), rest.split(',').next()?.parse().ok()?))
    };
    stats.lines().filter_map(count).collect()
}

#[tokio::test]
async fn a_permit_costs_the_server_no_more_with_ten_times_the_waiters() {
    let scene = Scene::single().await;
    let clients = join_all((0..40).map(|_| scene.client(LONG))).await;
    let mut costs = Vec::new();
    for (name, crowd) in [("warm", 40), ("few", 4), ("many", 40)] {
        let permit = async |locks: &Locks| locks.request(name).permits(2).acquire().await.unwrap();
        let held = (permit(&clients[0]).await, permit(&clients[0]).await);
        let pass = async |locks| permit(locks).await.release().await.unwrap();
        let open = async {
            let lined_up =
                || async { Ok((clients[0].inspect(name).await?.len() == crowd + 2).then_some(())) };
            eventually("the crowd", PATIENCE, lined_up).await.unwrap();
            commands_run(&scene).await;
            drop(held);
        };
        tokio::join!(join_all(clients[..crowd].iter().map(pass)), open);
        let mut commands = commands_run(&scene).await;
        commands.remove("ping");
        assert_eq!(commands.get("hgetall"), None, "nothing reads the whole queue");
        costs.push(commands.values().sum::<u64>() / crowd as u64);
    }
    assert!(costs[2] <= 2 * costs[1], "{costs:?}");
}

#[tokio::test]
async fn a_listing_scans_each_key_once_however_many_pages_it_has() {
    for topology in [Topology::redis(), Topology::redlock(3)] {
        let scene = Scene::new(topology).await;
        let locks = scene.client(LONG).await;
        let _held = try_join_all((0..2500).map(|index| locks.lock(format!("job/{index}")))).await.unwrap();
        commands_run(&scene).await;
        let (mut listing, mut names, mut pages) = (locks.list(""), HashSet::new(), 0);
        while let Some(page) = listing.next_page().await.unwrap() {
            names.extend(page.into_iter().map(|claim| claim.name));
            pages += 1;
        }
        let scans = commands_run(&scene).await["scan"];
        assert!(names.len() == 2500 && pages > 2 && scans <= pages + 2, "{scans} scans for {pages} pages");
    }
}
