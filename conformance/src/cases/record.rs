//! A namespace remembers the highest generation that it has seen, so tokens never fall.

use leasehold::{ErrorKind, Locks};

use crate::check::{Checked, PATIENCE, ensure, refused, soon, until};
use crate::stage::{NAME, Stage, rises};

list!("record":
    tokens_rise_with_the_generation[Settings],
    a_new_client_of_a_lower_generation_is_refused[Settings],
    a_running_client_of_a_lower_generation_is_refused[Settings],
    a_higher_generation_waits_for_the_holder_of_a_lower[Settings],
    erasing_a_namespace_forgets_its_generation[Settings],
    a_client_works_on_after_its_namespace_was_erased,
    an_outdated_copy_does_not_overwrite_the_record[Settings],
    a_copy_from_before_an_erasure_is_outdated[Settings],
);

async fn of_generation(stage: &Stage, generation: u8) -> Checked<Locks> {
    stage.open(stage.lasting().with("generation", generation)).await
}

async fn tokens_rise_with_the_generation(stage: &Stage) -> Checked {
    for generation in [0, 1, 127] {
        let guard = of_generation(stage, generation).await?.lock(NAME).await?;
        let token = guard.token();
        ensure!(
            token.get() >> 56 == u64::from(generation),
            "token {token} is not of generation {generation}"
        );
        guard.release().await?;
    }
    Ok(())
}

async fn a_new_client_of_a_lower_generation_is_refused(stage: &Stage) -> Checked {
    of_generation(stage, 2).await?.lock(NAME).await?.release().await?;
    let attempt = of_generation(stage, 1).await?.lock(NAME).await;
    let error = refused(ErrorKind::Misconfigured, "a lock of a lower generation", attempt)?;
    ensure!(error.to_string().contains("generation"), "the error does not name the generation: {error}");
    Ok(())
}

async fn a_running_client_of_a_lower_generation_is_refused(stage: &Stage) -> Checked {
    let names = [NAME, "b", "c", "d"];
    let mut running = Vec::new();
    for name in names {
        let locks = stage.client().await?;
        locks.lock(name).await?.release().await?;
        running.push(locks);
    }
    let newer = of_generation(stage, 1).await?;
    newer.lock(NAME).await?.release().await?;
    // A client learns of the change once, so each name, and with it each shard, gets a client of its own.
    for (locks, name) in running.iter().zip(names) {
        refused(ErrorKind::Misconfigured, "a lock of an outdated generation", locks.lock(name).await)?;
        stage.settles_at(name, 0).await?;
    }
    Ok(())
}

async fn a_higher_generation_waits_for_the_holder_of_a_lower(stage: &Stage) -> Checked {
    let old = stage.rival.lock(NAME).await?;
    let (token, newer) = (old.token(), of_generation(stage, 1).await?);
    ensure!(newer.try_lock(NAME).await?.is_none(), "generations do not exclude each other");
    old.release().await?;
    rises(token, newer.lock(NAME).await?.token())
}

async fn erasing_a_namespace_forgets_its_generation(stage: &Stage) -> Checked {
    let newer = of_generation(stage, 3).await?;
    newer.lock(NAME).await?.release().await?;
    stage.settles_at(NAME, 0).await?;
    newer.erase_namespace().await?;
    Ok(stage.client().await?.lock(NAME).await?.release().await?)
}

/// To the client, another's erasure is a loss of data, which it waits out.
async fn a_client_works_on_after_its_namespace_was_erased(stage: &Stage) -> Checked {
    let locks = stage.connected_as(stage.brief_beside("-erased")).await?;
    let other = stage.open(stage.brief_beside("-erased")).await?;
    until(PATIENCE, "the erasure", async || Ok(other.erase_namespace().await.is_ok())).await?;
    let _guard = soon("a lock after the erasure", locks.lock(NAME)).await??;
    ensure!(other.try_lock(NAME).await?.is_none(), "a lock taken after the erasure does not exclude");
    Ok(())
}

async fn an_outdated_copy_does_not_overwrite_the_record(stage: &Stage) -> Checked {
    let older = stage.open(stage.lasting().with_route("routed/", 1)).await?;
    older.lock(NAME).await?.release().await?;
    of_generation(stage, 2).await?.lock(NAME).await?.release().await?;
    // Its first lock on the route makes it record that generation, on top of the record that it knows.
    refused(ErrorKind::Misconfigured, "a lock of a lower generation", older.lock("routed/1").await).map(drop)
}

async fn a_copy_from_before_an_erasure_is_outdated(stage: &Stage) -> Checked {
    let older = of_generation(stage, 1).await?;
    older.lock(NAME).await?.release().await?;
    stage.settles_at(NAME, 0).await?;
    stage.rival.erase_namespace().await?;
    // As many writes as before, so that versions which begin again end up the same.
    of_generation(stage, 2).await?.lock(NAME).await?.release().await?;
    refused(ErrorKind::Misconfigured, "a lock of a lower generation", older.lock(NAME).await).map(drop)
}
