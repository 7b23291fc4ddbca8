//! What a test can stage.

use leasehold::testing::TestStore;
use leasehold::{Config, ErrorKind, Loss, Result};
use tokio::time::{Instant, sleep};

use super::SECOND;
use crate::kind;

#[tokio::test(start_paused = true)]
async fn an_unnoticed_loss_gives_two_holders_until_the_next_renewal() -> Result<()> {
    let store = TestStore::new();
    let (first, second) = (store.client()?, store.client()?);
    let stale = first.lock("a").await?;
    assert!(store.lose_unnoticed("a") && !store.lose_unnoticed("a"));
    let fresh = second.try_lock("a").await?.unwrap();
    assert!(stale.is_held() && fresh.is_held() && stale.token() < fresh.token());
    assert_eq!(stale.lost().await, Loss::Removed);
    assert!(fresh.is_held());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_loss_starts_no_pause() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let guard = locks.lock("a").await?;
    store.lose("a");
    drop(guard);
    sleep(SECOND).await;
    let began = Instant::now();
    drop((locks.lock("a").await?, store.client()?.lock("b").await?));
    assert!(began.elapsed() < SECOND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_client_can_be_cut_off() -> Result<()> {
    let store = TestStore::new();
    let (locks, link) = store.linked_client()?;
    let guard = locks.lock("a").await?;
    link.cut();
    let next = store.client()?.lock("a").await?;
    assert_eq!(guard.loss(), Some(Loss::Expired));
    assert_eq!(kind(locks.lock("b").await), ErrorKind::Unavailable);
    link.heal();
    locks.lock("b").await?.release().await?;
    next.release().await
}

#[tokio::test(start_paused = true)]
async fn routes_keep_their_terms_and_their_stores_fail_apart() -> Result<()> {
    let config = Config::from_toml(
        "stores.default.backend = 'memory'\nstores.money.backend = 'memory'\n\
         routes = [{prefix = 'pay/', store = 'money', require = 'cp', max_hold = '5s'}]",
    )?;
    assert_eq!(kind(TestStore::new().routes(&config)?.client()), ErrorKind::Misconfigured);
    let money = TestStore::new().cp();
    let locks = TestStore::new().store("money", &money).routes(&config)?.client()?;
    assert_eq!(locks.lock("pay/1").await?.lost().await, Loss::MaxHold);
    money.set_available(false);
    assert_eq!(kind(locks.lock("pay/2").await), ErrorKind::Unavailable);
    locks.lock("cart/2").await?.release().await
}
