//! Orders of several steps, each under a lock that outlasts its TTL. One order goes through, one is compensated
//! after a step fails, and two lose their lock midway: the next holder finishes one, and undoes the other.
//!
//!     cargo run --example saga -- config/memory.toml
//!
//! It takes about two TTLs.

use std::process::ExitCode;
use std::sync::Mutex;

use leasehold::{Locks, Outcome, Token};
use tokio::sync::Notify;

type Error = Box<dyn std::error::Error>;

const STEPS: [&str; 3] = ["reserve stock", "charge the card", "book the courier"];

/// Stands in for an order's row in a database, which outlives any holder and checks tokens.
struct Order {
    name: &'static str,
    courier_answers: bool,
    journal: Mutex<Journal>,
    progressed: Notify,
}

#[derive(Clone, Copy, Default)]
struct Journal {
    token: Option<Token>,
    steps_done: usize,
    undoing: bool,
}

impl Order {
    fn new(name: &'static str, courier_answers: bool) -> Self {
        Self { name, courier_answers, journal: Mutex::default(), progressed: Notify::new() }
    }

    /// Changes the journal and returns it, unless a later holder has been at it.
    fn write(&self, token: Token, change: impl FnOnce(&mut Journal)) -> Option<Journal> {
        let mut journal = self.journal.lock().ok().filter(|journal| journal.token <= Some(token))?;
        journal.token = Some(token);
        change(&mut journal);
        Some(*journal)
    }

    /// Takes the order on from wherever the journal says it is. Returns how many steps stand in the end.
    async fn process(&self, locks: &Locks) -> leasehold::Result<Outcome<Option<usize>>> {
        let guard = locks.lock(self.name).await?;
        let (token, step_time) = (guard.token(), guard.ttl() / 2);
        let saga = async {
            let mut journal = self.write(token, |_| {})?;
            while let Some(step) = STEPS.get(journal.steps_done).filter(|_| !journal.undoing) {
                tokio::time::sleep(step_time).await;
                let works = *step != "book the courier" || self.courier_answers;
                journal = self.write(token, |journal| {
                    journal.steps_done += usize::from(works);
                    journal.undoing = !works;
                })?;
                println!("{}: {step}: {}", self.name, if works { "done" } else { "failed" });
                self.progressed.notify_one();
            }
            while journal.undoing && journal.steps_done > 0 {
                journal = self.write(token, |journal| journal.steps_done -= 1)?;
                println!("{}: {}: undone", self.name, STEPS[journal.steps_done]);
            }
            Some(journal.steps_done)
        };
        Ok(guard.run(saga).await)
    }

    /// The first worker loses the lock after one step, to an operator who evicts it. The second takes over.
    async fn process_with_a_loss(
        &self,
        first: &Locks,
        second: &Locks,
    ) -> Result<Outcome<Option<usize>>, Error> {
        let take_over = async {
            self.progressed.notified().await;
            for holder in second.inspect(self.name).await? {
                second.evict_now(self.name, holder.token).await?;
            }
            println!("{}: its worker is evicted", self.name);
            self.process(second).await
        };
        match tokio::try_join!(self.process(first), take_over)? {
            (Outcome::Cancelled(loss) | Outcome::Late(None, loss), outcome) => {
                println!("{}: the first worker stopped, because {loss}", self.name);
                Ok(outcome)
            }
            (other, _) => Err(format!("the first worker went on without its lock: {other:?}").into()),
        }
    }
}

async fn demonstrate() -> Result<(), Error> {
    let config = std::env::args_os().nth(1).unwrap_or("config/memory.toml".into());
    let (first, second) = (Locks::from_file(&config).await?, Locks::from_file(&config).await?);
    let orders = [("order/1", true), ("order/2", false), ("order/3", true), ("order/4", false)];
    let [placed, failed, resumed, undone] = orders.map(|(name, courier)| Order::new(name, courier));
    let (placed, failed, resumed, undone) = tokio::join!(
        placed.process(&first),
        failed.process(&first),
        resumed.process_with_a_loss(&first, &second),
        undone.process_with_a_loss(&first, &second),
    );
    let outcomes = [placed?, failed?, resumed?, undone?];
    if outcomes != [STEPS.len(), 0, STEPS.len(), 0].map(|steps| Outcome::Finished(Some(steps))) {
        return Err(format!("an order is half done: {outcomes:?}").into());
    }
    println!("every order is whole or wholly undone");
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    demonstrate()
        .await
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
