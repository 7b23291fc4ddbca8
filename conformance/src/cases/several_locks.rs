//! Several locks are taken all or none, without deadlock, and are lost as one.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{ErrorKind, Locks, Loss};

use crate::Fault;
use crate::check::{Checked, PATIENCE, ensure, refused, soon, within};
use crate::ledger::Ledger;
use crate::stage::Stage;

list!("several_locks":
    a_dead_holder_knows_first_and_frees_them_all[Link],
    losing_one_loses_the_guard,
    a_wait_limit_leaves_none_held,
    a_cancelled_request_leaves_none_held,
    one_guard_holds_them_all_and_has_each_token,
    opposite_orders_do_not_deadlock,
);

const NAMES: [&str; 3] = ["a", "b", "c"];

async fn one_guard_holds_them_all_and_has_each_token(stage: &Stage) -> Checked {
    let guard = stage.client().await?.lock_all(["c", "a", "b", "a"]).await?;
    ensure!(guard.guards().len() == 3, "a name given twice makes {} guards", guard.guards().len());
    for part in guard.guards() {
        stage.is_held(part).await?;
        ensure!(guard.token(part.name()) == Some(part.token()), "{:?} has two tokens", part.name());
    }
    guard.release().await?;
    try_join_all(NAMES.map(|name| stage.is_freed(name))).await.map(drop)
}

async fn a_wait_limit_leaves_none_held(stage: &Stage) -> Checked {
    let (locks, _busy) = (stage.client().await?, stage.rival.lock("b").await?);
    ensure!(locks.request_all(NAMES).try_acquire().await?.is_none(), "a set with a busy lock was granted");
    let attempt = locks.request_all(NAMES).wait(Duration::from_secs(2)).acquire().await;
    refused(ErrorKind::Busy, "a timed wait for a set with a busy lock", attempt)?;
    stage.settles_at("b", 1).await?;
    try_join_all(["a", "c"].map(|name| stage.is_freed(name))).await.map(drop)
}

async fn a_cancelled_request_leaves_none_held(stage: &Stage) -> Checked {
    let (locks, _busy) = (stage.client().await?, stage.rival.lock("c").await?);
    stage.enqueue("c", async move { locks.lock_all(NAMES).await }).await?.cancel().await;
    stage.settles_at("c", 1).await?;
    try_join_all(["a", "b"].map(|name| stage.is_freed(name))).await.map(drop)
}

async fn opposite_orders_do_not_deadlock(stage: &Stage) -> Checked {
    let (ledger, clients) = (Ledger::default(), stage.clients(3).await?);
    let contend = async |(locks, names): (&Locks, [&str; 3])| -> Checked {
        for _ in 0..4 {
            let guard = locks.lock_all(names).await?;
            ledger.visit(guard.guards().last().ok_or("the guard has no parts")?).await?;
            guard.release().await?;
        }
        Ok(())
    };
    let orders = [NAMES, ["c", "b", "a"], ["b", "c", "a"]];
    let all = try_join_all(clients.iter().zip(orders).map(contend));
    within(PATIENCE * 2, "clients with opposite orders", all).await?.map(drop)
}

async fn losing_one_loses_the_guard(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock_all(NAMES).await?;
    stage.evict("b", guard.token("b").ok_or("the guard lacks a token")?).await?;
    let loss = soon("the guard to notice an eviction", guard.lost()).await?;
    ensure!(loss == Loss::Removed && !guard.is_held(), "after an eviction, the loss is {loss:?}");
    refused(ErrorKind::Lost, "the release of a lost guard", guard.release().await)?;
    try_join_all(NAMES.map(|name| stage.settles_at(name, 0))).await.map(drop)
}

async fn a_dead_holder_knows_first_and_frees_them_all(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock_all(NAMES).await?;
    link.inject(Fault::Cut);
    try_join_all(guard.guards().iter().map(|part| stage.succeed(part))).await?;
    ensure!(!guard.is_held(), "the guard is held although its parts are lost");
    Ok(())
}
