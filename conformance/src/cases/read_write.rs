//! Readers share a lock, a writer has it alone, and no writer starves.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Mode;

use super::tool;
use crate::Fault;
use crate::check::{Checked, ensure};
use crate::ledger::Ledger;
use crate::stage::{NAME, Stage, rises};

list!("read_write":
    a_dead_reader_knows_first_and_gives_way[Shared, Link],
    losing_one_reader_spares_the_other[Shared],
    a_writer_waits_for_every_reader[Shared],
    a_waiting_writer_holds_up_later_readers[Shared, Fair],
    a_writers_release_admits_all_readers_behind_it[Shared],
    readers_enter_when_the_writer_ahead_is_cancelled[Shared, Fair],
    a_cancelled_reader_leaves_no_claim[Shared],
    readers_and_writers_never_overlap[Shared],
    one_clients_readers_do_not_go_one_at_a_time[Shared, Link],
);

async fn a_writer_waits_for_every_reader(stage: &Stage) -> Checked {
    let (clients, mut readers) = (stage.clients(3).await?, Vec::new());
    for locks in &clients {
        readers.push(locks.request(NAME).shared().try_acquire().await?.ok_or("readers exclude each other")?);
    }
    let tokens: Vec<_> = readers.iter().map(leasehold::Guard::token).collect();
    let writer = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    // The nearest reader leaves first, and the writer must then look further ahead.
    while let Some(reader) = readers.pop() {
        writer.keeps_waiting("a reader holds the lock").await?;
        reader.release().await?;
    }
    let written = writer.granted().await?.token();
    tokens.into_iter().try_for_each(|read| rises(read, written))
}

async fn a_waiting_writer_holds_up_later_readers(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let reader = locks.request(NAME).shared().acquire().await?;
    let writer = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    ensure!(locks.request(NAME).shared().try_acquire().await?.is_none(), "a reader passed a waiting writer");
    let late = stage.waiter(&locks, Mode::Shared).await?;
    reader.release().await?;
    let writer = writer.granted().await?;
    late.keeps_waiting("a writer holds the lock").await?;
    let written = writer.token();
    writer.release().await?;
    rises(written, late.granted().await?.token())
}

async fn a_writers_release_admits_all_readers_behind_it(stage: &Stage) -> Checked {
    let (writer, mut readers) = (stage.rival.lock(NAME).await?, Vec::new());
    for locks in stage.clients(2).await?.iter().cycle().take(4) {
        readers.push(stage.waiter(locks, Mode::Shared).await?);
    }
    writer.release().await?;
    let readers = try_join_all(readers.into_iter().map(|reader| reader.woken())).await?;
    try_join_all(readers.iter().map(|reader| stage.is_held(reader))).await.map(drop)
}

async fn readers_enter_when_the_writer_ahead_is_cancelled(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let first = stage.rival.request(NAME).shared().acquire().await?;
    let writer = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    let readers = [stage.waiter(&locks, Mode::Shared).await?, stage.waiter(&locks, Mode::Shared).await?];
    writer.cancel().await;
    let _readers = try_join_all(readers.map(|reader| reader.woken())).await?;
    stage.is_held(&first).await
}

async fn readers_and_writers_never_overlap(stage: &Stage) -> Checked {
    let (ledger, clients) = (Ledger::default(), stage.clients(3).await?);
    let modes = [Mode::Shared, Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Exclusive];
    let contenders = clients.iter().cycle().zip(modes).map(|(locks, mode)| ledger.contend(locks, mode, 6));
    try_join_all(contenders).await?;
    stage.is_freed(NAME).await
}

async fn a_cancelled_reader_leaves_no_claim(stage: &Stage) -> Checked {
    tool::a_cancelled_waiter_leaves_no_claim(stage, Mode::Shared).await
}

async fn a_dead_reader_knows_first_and_gives_way(stage: &Stage) -> Checked {
    tool::a_dead_holder_knows_first_and_gives_way(stage, Mode::Shared).await
}

async fn losing_one_reader_spares_the_other(stage: &Stage) -> Checked {
    tool::losing_one_claim_spares_the_other_holder(stage, Mode::Shared).await
}

async fn one_clients_readers_do_not_go_one_at_a_time(stage: &Stage) -> Checked {
    const ROUND_TRIP: Duration = Duration::from_millis(100);
    let (locks, link) = stage.linked(stage.lasting()).await?;
    link.inject(Fault::DelayReplies(ROUND_TRIP));
    let read = |_| locks.request(NAME).shared().wait(ROUND_TRIP * 100).acquire();
    let readers = try_join_all((0..300).map(read)).await?;
    stage.is_taken(NAME).await?;
    drop(readers);
    stage.is_freed(NAME).await
}
