//! Takes over the task that moves a client's bytes.
//!
//! Left to itself, that task reconnects with a backoff that can double an outage, goes on doing so after its
//! client was dropped, and keeps the session alive meanwhile. Owning it is the only way to stop it.

use std::future::poll_fn;
use std::pin::{Pin, pin};

use parking_lot::Mutex;
use spawns_core::{Spawn, Task};
use zookeeper_client::{Client, Error};

/// Does a connection's reading and writing while it is polled. Dropping it closes the socket, not the session.
pub type Pump = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
struct Catcher(Mutex<Option<Pump>>);

impl Spawn for Catcher {
    fn spawn(&self, task: Task) {
        *self.0.lock() = Some(Box::into_pin(task.future));
    }
}

/// Awaits `connecting`, and returns the task that it spawns without running it.
pub async fn catch(connecting: impl Future<Output = Result<Client, Error>>) -> Result<(Client, Pump), Error> {
    let catcher = Catcher::default();
    let mut connecting = pin!(connecting);
    let client = poll_fn(|context| {
        let _scope = spawns_core::enter(&catcher);
        connecting.as_mut().poll(context)
    })
    .await?;
    let unowned = || Error::UnexpectedError("the client started its task elsewhere".into());
    Ok((client, catcher.0.into_inner().ok_or_else(unowned)?))
}
