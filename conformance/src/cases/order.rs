//! Claims are served in the order in which they reach the store, and waiters are woken by the store.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::{select_all, try_join_all};
use leasehold::{Locks, Mode};
use tokio::time::sleep;

use crate::check::{Checked, MOMENT, PATIENCE, WAKE_UP, ensure, until};
use crate::stage::{NAME, Stage, Waiter};
use crate::{Fault, Link};

list!("order":
    a_hundred_waiters_make_next_to_no_requests[Link, Fair],
    a_release_wakes_no_herd[Link, Fair],
    a_waiter_is_woken_after_a_reconnect[Link],
    a_release_during_a_cut_is_not_missed[Link],
    a_release_before_the_waiter_listens_is_not_missed[Link],
    clients_are_served_first_come[Fair],
    one_clients_calls_keep_their_order[Fair],
    a_try_does_not_jump_the_queue[Fair],
    tight_loops_do_not_starve_a_waiter[Fair],
    a_waiter_moves_up_when_the_one_ahead_leaves[Fair],
    waiters_are_woken_within_a_second,
);

async fn clients_are_served_first_come(stage: &Stage) -> Checked {
    let mut guard = stage.rival.lock(NAME).await?;
    let mut calls = Vec::new();
    for (place, locks) in stage.clients(4).await?.iter().enumerate() {
        let waiter = stage.waiter(locks, Mode::Exclusive).await?;
        calls.push(Box::pin(async move { (place, waiter.granted().await) }));
    }
    for due in 0..calls.len() {
        guard.release().await?;
        let ((place, granted), _, rest) = select_all(calls).await;
        ensure!(place == due, "waiter {place} was served when waiter {due} was due");
        (guard, calls) = (granted?, rest);
    }
    Ok(())
}

/// More calls than a client keeps in the store at once.
async fn one_clients_calls_keep_their_order(stage: &Stage) -> Checked {
    let (locks, served) = (stage.client().await?, RefCell::new(Vec::new()));
    let call = async |place| {
        let guard = locks.lock(NAME).await?;
        served.borrow_mut().push(place);
        guard.release().await
    };
    // So few futures are first polled in the order given.
    try_join_all((0..20).map(call)).await?;
    ensure!(served.borrow().is_sorted(), "calls were served in the order {:?}", served.borrow());
    Ok(())
}

async fn a_try_does_not_jump_the_queue(stage: &Stage) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    guard.release().await?;
    stage.is_taken(NAME).await?;
    waiter.granted().await.map(drop)
}

async fn tight_loops_do_not_starve_a_waiter(stage: &Stage) -> Checked {
    let (greedy, grants) = (stage.clients(2).await?, Cell::new(0));
    let guard = stage.rival.lock(NAME).await?;
    let spin = async |locks: &Locks| -> Checked {
        loop {
            let guard = locks.lock(NAME).await?;
            grants.set(grants.get() + 1);
            tokio::task::yield_now().await;
            guard.release().await?;
        }
    };
    let wait = async {
        stage.settles_at(NAME, 3).await?;
        let waiter = stage.waiter(&stage.rival, Mode::Exclusive).await?;
        guard.release().await?;
        let _guard = waiter.granted().await?;
        ensure!(grants.get() == 2, "two earlier waiters had {} turns before the third had one", grants.get());
        Ok(())
    };
    tokio::select! {
        failed = try_join_all(greedy.iter().map(spin)) => failed.map(drop),
        served = wait => served,
    }
}

async fn a_waiter_moves_up_when_the_one_ahead_leaves(stage: &Stage) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    let ahead = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    let behind = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    ahead.cancel().await;
    stage.settles_at(NAME, 2).await?;
    behind.keeps_waiting("the lock is still held").await?;
    guard.release().await?;
    behind.woken().await.map(drop)
}

async fn waiters_are_woken_within_a_second(stage: &Stage) -> Checked {
    let clients = stage.clients(2).await?;
    let (mut guard, mut delays) = (stage.rival.lock(NAME).await?, Vec::new());
    for locks in clients.iter().cycle().take(5) {
        let waiter = stage.waiter(locks, Mode::Exclusive).await?;
        guard.release().await?;
        let released = Instant::now();
        guard = waiter.granted().await?;
        delays.push(released.elapsed());
    }
    // The machine may stall now and then, whereas a waiter that is not woken is late each time.
    let late = delays.iter().filter(|delay| **delay > WAKE_UP).count();
    ensure!(late <= 1, "waiters were woken after {delays:.1?}");
    Ok(())
}

async fn a_waiter_is_woken_after_a_reconnect(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    sleep(MOMENT).await;
    link.inject(Fault::Disconnect);
    sleep(WAKE_UP * 2).await;
    guard.release().await?;
    waiter.woken().await.map(drop)
}

async fn a_release_during_a_cut_is_not_missed(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    sleep(MOMENT).await;
    link.inject(Fault::Cut);
    guard.release().await?;
    link.heal();
    waiter.woken().await.map(drop)
}

/// The waiter hears that it must wait only after the release.
async fn a_release_before_the_waiter_listens_is_not_missed(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = stage.rival.lock(NAME).await?;
    link.inject(Fault::DelayReplies(MOMENT * 2));
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    guard.release().await?;
    link.heal();
    waiter.woken().await.map(drop)
}

/// A client's first waiter may open a connection to be woken on, and poll until it has that.
async fn begins_to_listen(link: &dyn Link) -> Checked {
    let is_quiet = async || {
        let before = link.requests();
        sleep(MOMENT).await;
        Ok(link.requests() == before)
    };
    until(PATIENCE, "a pause in a waiter's requests", is_quiet).await
}

async fn a_hundred_waiters_make_next_to_no_requests(stage: &Stage) -> Checked {
    const WATCHED: Duration = Duration::from_secs(3);
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = stage.rival.lock(NAME).await?;
    let call = |locks: Locks| Waiter::start(async move { locks.lock(NAME).await?.release().await });
    let waiters: Vec<_> = std::iter::repeat_n(locks, 100).map(call).collect();
    stage.queue_settles().await?;
    begins_to_listen(&*link).await?;
    let before = link.requests();
    sleep(WATCHED).await;
    let requests = link.requests() - before;
    ensure!(requests <= 30, "100 idle waiters made {requests} requests in {WATCHED:?}");
    guard.release().await?;
    for waiter in waiters {
        waiter.granted().await?;
    }
    Ok(())
}

async fn a_release_wakes_no_herd(stage: &Stage) -> Checked {
    const HAND_OVERS: usize = 22;
    let ((bystander, link), (control, control_link)) = (stage.listening().await?, stage.listening().await?);
    // Renewals, heartbeats and re-checks go on meanwhile, as they do for a client that waits where nothing happens.
    let _still = stage.rival.lock("still").await?;
    let _control = stage.enqueue("still", async move { control.lock("still").await }).await?;

    let (mut guard, mut ahead) = (stage.rival.lock(NAME).await?, Vec::new());
    // Two more than are served, so that nothing happens next to the bystander.
    for client in stage.clients(3).await?.iter().cycle().take(HAND_OVERS + 2) {
        ahead.push(stage.waiter(client, Mode::Exclusive).await?);
    }
    let last = stage.waiter(&bystander, Mode::Exclusive).await?;
    stage.queue_settles().await?;
    begins_to_listen(&*link).await?;
    let before = (link.requests(), control_link.requests());
    for waiter in ahead.drain(..HAND_OVERS) {
        guard.release().await?;
        guard = waiter.granted().await?;
        sleep(MOMENT / 10).await;
    }
    let (requests, upkeep) = (link.requests() - before.0, control_link.requests() - before.1);
    // One round of upkeep, on each of its connections, may fall inside for one client only.
    ensure!(
        requests <= upkeep + HAND_OVERS as u64 * 2 / 3,
        "during {HAND_OVERS} hand-overs far ahead a waiter made {requests} requests, and one elsewhere {upkeep}"
    );
    last.keeps_waiting("others are ahead of it").await
}
