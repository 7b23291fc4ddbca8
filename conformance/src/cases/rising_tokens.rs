//! Tokens follow the clock, so they rise after a loss of data and after a change of store, in one generation.

use leasehold::{Config, Locks, Token};
use tokio::time::sleep;

use crate::check::{Checked, MOMENT};
use crate::stage::{NAME, Stage, regain, rises};

list!("rising_tokens":
    a_new_clients_token_rises_after_a_loss_of_data[Forget],
    a_running_clients_token_rises_after_a_loss_of_data[Forget],
    tokens_rise_through_a_change_of_store_and_back[Forget],
);

/// The first and the last token of several grants, so that a counter that starts anew falls behind.
async fn tokens(locks: &Locks) -> Checked<(Token, Token)> {
    let first = regain(locks, NAME).await?.token();
    sleep(MOMENT).await;
    let mut last = first;
    for _ in 0..5 {
        let guard = locks.lock(NAME).await?;
        last = guard.token();
        guard.release().await?;
    }
    Ok((first, last))
}

async fn a_new_clients_token_rises_after_a_loss_of_data(stage: &Stage) -> Checked {
    let (_, before) = tokens(&stage.rival).await?;
    stage.rival.close().await?;
    stage.fixture.forget(&stage.namespace).await?;
    rises(before, stage.client().await?.lock(NAME).await?.token())
}

async fn a_running_clients_token_rises_after_a_loss_of_data(stage: &Stage) -> Checked {
    let setup = stage.brief_beside("-lost");
    let locks = stage.open(setup.clone()).await?;
    let (_, before) = tokens(&locks).await?;
    stage.fixture.forget(setup.namespace()).await?;
    rises(before, regain(&locks, NAME).await?.token())
}

/// The fleet is stopped for each change. The other store is in this process.
async fn tokens_rise_through_a_change_of_store_and_back(stage: &Stage) -> Checked {
    let (_, here) = tokens(&stage.rival).await?;
    stage.rival.close().await?;
    sleep(MOMENT).await;
    let config = format!("[stores.default]\nbackend = 'memory'\nnamespace = {:?}", stage.namespace);
    let (first_elsewhere, last_elsewhere) =
        tokens(&Locks::from_config(&Config::from_toml(&config)?).await?).await?;
    rises(here, first_elsewhere)?;
    sleep(MOMENT).await;
    rises(last_elsewhere, stage.client().await?.lock(NAME).await?.token())
}
