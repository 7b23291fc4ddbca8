//! What one caller does with its future never affects another.

use leasehold::Locks;

use crate::check::{Checked, ensure, soon};
use crate::neglect::{Parked, while_blocked};
use crate::stage::{NAME, Stage};

list!("independence":
    a_parked_lock_holds_up_no_try,
    a_parked_try_holds_up_no_other,
    a_parked_release_holds_up_no_next_lock,
    a_parked_first_call_holds_up_no_other,
    a_parked_crowd_holds_up_no_other_name,
    parked_questions_hold_up_no_other_call,
    a_parked_reader_holds_up_no_other[Shared],
    a_parked_call_of_an_owner_holds_up_none_of_its_others,
    a_blocked_runtime_holds_up_no_other_thread,
);

/// More calls than a client has under way at once.
const CROWD: usize = 300;

async fn lock_and_release(locks: &Locks, name: &str) -> Checked {
    let guard = soon("a free lock, beside a call that nobody polls", locks.lock(name)).await??;
    Ok(soon("a release, beside a call that nobody polls", guard.release()).await??)
}

/// The parked call came first, so the lock is its own.
async fn a_parked_lock_holds_up_no_try(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let parked = Parked::after_one_poll(locks.lock(NAME));
    let tried = soon("a try behind a parked call", locks.try_lock(NAME)).await??;
    ensure!(tried.is_none(), "a try overtook an earlier call");
    stage.is_held(&parked.resume().await??).await
}

async fn a_parked_try_holds_up_no_other(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let _guard = stage.rival.lock(NAME).await?;
    let parked = Parked::after_one_poll(locks.try_lock(NAME));
    let tried = soon("a try behind a parked one", locks.try_lock(NAME)).await??;
    ensure!(tried.is_none() && parked.resume().await??.is_none(), "a held lock was granted");
    Ok(())
}

async fn a_parked_release_holds_up_no_next_lock(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let parked = Parked::after_one_poll(locks.lock(NAME).await?.release());
    lock_and_release(&locks, NAME).await?;
    Ok(parked.resume().await??)
}

/// A client's first call connects and reads the record, which all others need too.
async fn a_parked_first_call_holds_up_no_other(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let _parked = Parked::after_one_poll(locks.lock("parked"));
    lock_and_release(&locks, NAME).await
}

async fn a_parked_crowd_holds_up_no_other_name(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let call = |index| Parked::after_one_poll(locks.lock(format!("crowd/{index}")));
    let _parked: Vec<_> = (0..CROWD).map(call).collect();
    lock_and_release(&locks, NAME).await
}

async fn parked_questions_hold_up_no_other_call(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let _parked: Vec<_> = (0..CROWD).map(|_| Parked::after_one_poll(locks.inspect(NAME))).collect();
    soon("a question behind parked ones", locks.inspect(NAME)).await??;
    lock_and_release(&locks, NAME).await
}

async fn a_parked_reader_holds_up_no_other(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let read = || locks.request(NAME).shared().acquire();
    let writer = stage.rival.lock(NAME).await?;
    let _parked = Parked::after(stage.settles_at(NAME, 2), read()).await?;
    let reader = stage.enqueue(NAME, read()).await?;
    writer.release().await?;
    reader.woken().await.map(drop)
}

/// The lock is granted to the owner, whose other call enters it again.
async fn a_parked_call_of_an_owner_holds_up_none_of_its_others(stage: &Stage) -> Checked {
    let owner = stage.connected().await?.owner();
    let _parked = Parked::after_one_poll(owner.lock(NAME));
    let guard = soon("an owner's lock, behind its parked call", owner.lock(NAME)).await??;
    stage.is_held(&guard).await
}

async fn a_blocked_runtime_holds_up_no_other_thread(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let _release = Parked::after_one_poll(locks.lock("released").await?.release());
    let _lock = Parked::after_one_poll(locks.request(NAME).acquire());
    while_blocked(async move || {
        lock_and_release(&locks, "released").await?;
        ensure!(soon("a try", locks.try_lock(NAME)).await??.is_none(), "a try overtook an earlier call");
        Ok(())
    })
}
