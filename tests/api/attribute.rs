//! `#[leasehold::locked]`.

use std::fmt::Display;
use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Locks, Loss, Mode, Owner, Result, Token, locked};
use tokio::time::{Instant, sleep};

use crate::kind;

#[locked(locks = locks, name = "order/{customer}/{id}", wait = "2s", max_hold = "1m", token = token)]
async fn work(locks: &Locks, customer: &str, id: u32, lasting: Duration) -> Result<Token> {
    let holders = locks.inspect(format!("order/{customer}/{id}")).await?;
    assert_eq!(holders[0].token, token);
    sleep(lasting).await;
    Ok(token)
}

struct Cart {
    owner: Owner,
    name: String,
    items: Vec<u32>,
}

impl Cart {
    #[locked(locks = self.owner, name = self.name, wait = Duration::ZERO)]
    async fn add(&mut self, item: &str) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
        if item.is_empty() {
            return Ok(Box::new("nothing"));
        }
        self.items.push(item.parse()?);
        Ok(Box::new(self.count().await?.to_string()))
    }

    #[locked(locks = self.owner, name = self.name, wait = "0s")]
    async fn count(&self) -> Result<impl Display> {
        Ok(self.items.len())
    }
}

#[locked(locks = locks, name = "pool/{guard}", permits = 3, require_cp, min_hold = "5s")]
async fn pooled<T: Display>(locks: Locks, guard: T) -> Result<Mode> {
    Ok(locks.inspect(format!("pool/{guard}")).await?[0].mode)
}

#[tokio::test(start_paused = true)]
async fn the_name_is_built_from_the_arguments_and_the_limits_apply() -> Result<()> {
    let locks = TestStore::new().client()?;
    let held = locks.lock("order/ann/1").await?;
    let began = Instant::now();
    assert_eq!(kind(work(&locks, "ann", 1, Duration::ZERO).await), ErrorKind::Busy);
    assert_eq!(began.elapsed().as_secs(), 2);
    assert!(work(&locks, "ann", 2, Duration::ZERO).await? > held.token());
    let stuck = work(&locks, "ann", 2, Duration::from_secs(61)).await;
    assert_eq!(stuck.unwrap_err().loss(), Some(Loss::MaxHold));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_method_keeps_its_early_returns_errors_and_coercions_and_can_reenter() -> Result<()> {
    let locks = TestStore::new().client()?;
    let mut cart = Cart { owner: locks.owner(), name: "cart".into(), items: Vec::new() };
    assert_eq!(cart.add("").await.unwrap().to_string(), "nothing");
    assert!(cart.add("x").await.is_err_and(|error| error.is::<std::num::ParseIntError>()));
    assert_eq!(cart.add("7").await.unwrap().to_string(), "1");
    assert!(locks.inspect("cart").await?.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_mode_and_the_demands_reach_the_request() -> Result<()> {
    assert_eq!(kind(pooled(TestStore::new().client()?, 1).await), ErrorKind::Unsupported);
    let began = Instant::now();
    assert_eq!(tokio::spawn(pooled(TestStore::new().cp().client()?, 1)).await.unwrap()?, Mode::Permits(3));
    assert_eq!(began.elapsed().as_secs(), 5);
    Ok(())
}
