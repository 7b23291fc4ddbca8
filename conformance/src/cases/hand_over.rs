//! A client may pass a lock from one of its calls to the next without waiting for the store, and no promise suffers.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Mode;
use tokio::time::timeout;

use crate::Fault;
use crate::check::{Checked, LEEWAY, PATIENCE, ensure, soon, until};
use crate::ledger::Ledger;
use crate::stage::{NAME, Stage, rises};

list!("hand_over":
    a_claim_that_expired_with_the_holders_is_not_granted[Link, Fair],
    the_next_call_is_granted_before_the_release_arrives[Link, Fair, HandOver],
    another_clients_claim_in_between_gets_its_turn[Fair],
    a_readers_release_admits_no_writer_past_another_reader[Shared, Fair],
    a_busy_client_lets_another_in[Fair],
);

async fn the_next_call_is_granted_before_the_release_arrives(stage: &Stage) -> Checked {
    let (locks, link) = stage.listening().await?;
    let first = locks.lock(NAME).await?;
    let (token, waiter) = (first.token(), stage.waiter(&locks, Mode::Exclusive).await?);
    // Time for the client to hear what the rival has seen.
    stage.queue_settles().await?;
    link.inject(Fault::Silence);
    drop(first);
    let next = waiter.woken().await?;
    rises(token, next.token())?;
    ensure!((Duration::from_nanos(1)..next.ttl()).contains(&next.valid_for()), "the grant has no lease");
    link.heal();
    stage.settles_at(NAME, 1).await?;
    ensure!(
        stage.rival.inspect(NAME).await?.iter().all(|claim| claim.token == next.token()),
        "the store lists another holder"
    );
    stage.is_held(&next).await?;
    next.release().await?;
    stage.is_freed(NAME).await
}

async fn another_clients_claim_in_between_gets_its_turn(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let first = locks.lock(NAME).await?;
    let between = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    let last = stage.waiter(&locks, Mode::Exclusive).await?;
    drop(first);
    let between = between.granted().await?;
    last.keeps_waiting("another client holds the lock").await?;
    let token = between.token();
    between.release().await?;
    rises(token, last.granted().await?.token())
}

async fn a_readers_release_admits_no_writer_past_another_reader(stage: &Stage) -> Checked {
    let (locks, other) = (stage.client().await?, stage.rival.request(NAME).shared().acquire().await?);
    let own = locks.request(NAME).shared().acquire().await?;
    let writer = stage.waiter(&locks, Mode::Exclusive).await?;
    own.release().await?;
    writer.keeps_waiting("another client reads").await?;
    other.release().await?;
    writer.granted().await.map(drop)
}

async fn a_claim_that_expired_with_the_holders_is_not_granted(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let first = locks.lock(NAME).await?;
    let waiter = Box::pin(stage.waiter(&locks, Mode::Exclusive).await?.outcome());
    link.inject(Fault::Silence);
    let _successor = stage.succeed(&first).await?;
    drop(first);
    let granted = matches!(timeout(LEEWAY / 2, waiter).await, Ok(Ok(Ok(_))));
    ensure!(!granted, "a lock was handed over while another client held it");
    Ok(())
}

async fn a_busy_client_lets_another_in(stage: &Stage) -> Checked {
    let (locks, ledger) = (stage.client().await?, Ledger::default());
    let endless = try_join_all((0..20).map(|_| ledger.contend(&locks, Mode::Exclusive, usize::MAX)));
    let turns = async {
        until(PATIENCE, "the busy client to queue", async || Ok(stage.claims(NAME).await? > 1)).await?;
        soon("another client's turns", ledger.contend(&stage.rival, Mode::Exclusive, 3)).await?
    };
    tokio::select! {
        failed = endless => failed.map(drop),
        served = turns => served,
    }
}
