use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::backend::kit::{Dial, Reconnecting};
use crate::error::{Error, Result};
use crate::runtime::Engine;

const SECOND: Duration = Duration::from_secs(1);

/// Its connections are the numbers of its dials, from 1.
struct Server {
    /// How long a dial takes, or `None` if it is refused.
    delay: fn(u32) -> Option<Duration>,
    dials: Mutex<u32>,
    retired: Mutex<Vec<u32>>,
    usable_from: Mutex<u32>,
}

impl Dial for Server {
    type Connection = u32;

    async fn dial(&self) -> Result<u32> {
        *self.dials.lock() += 1;
        let number = *self.dials.lock();
        sleep((self.delay)(number).ok_or_else(|| Error::unavailable("refused"))?).await;
        Ok(number)
    }

    fn is_usable(&self, connection: &u32) -> bool {
        *connection >= *self.usable_from.lock()
    }

    fn retire(&self, connection: &u32) {
        self.retired.lock().push(*connection);
    }
}

fn reconnecting(delay: fn(u32) -> Option<Duration>) -> Reconnecting<Server> {
    let server = Server { delay, dials: 0.into(), retired: Mutex::default(), usable_from: 0.into() };
    Reconnecting::new(server, Engine::on_current_runtime().unwrap().runtime)
}

#[tokio::test(start_paused = true)]
async fn callers_share_a_dial_that_outlives_them() {
    let link = reconnecting(|_| Some(SECOND));
    assert!(join_all([SECOND / 2; 3].map(|limit| link.get(limit))).await.iter().all(Result::is_err));
    sleep(SECOND).await;
    assert_eq!(link.current(), Some(Arc::new(1)));
    assert_eq!(*link.dialer().dials.lock(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_hangs_is_overtaken_and_replaces_nothing() {
    let link = reconnecting(|number| Some(if number == 1 { SECOND * 10 } else { Duration::ZERO }));
    assert!(link.get(SECOND).await.is_err());
    assert_eq!(*link.get(SECOND / 2).await.unwrap(), 2);
    sleep(SECOND * 10).await;
    assert_eq!(link.current(), Some(Arc::new(2)));
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_fails_is_retired_once_and_replaced() {
    let link = reconnecting(|_| Some(Duration::ZERO));
    let first = link.get(SECOND).await.unwrap();
    assert!(link.discard(&first));
    assert_eq!(*link.get(SECOND).await.unwrap(), 2);
    assert!(!link.discard(&first));

    *link.dialer().usable_from.lock() = 3;
    assert_eq!(*link.get(SECOND).await.unwrap(), 3);
    assert_eq!(*link.dialer().retired.lock(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_or_hangs_up_is_dialled_with_short_pauses() {
    for link in [reconnecting(|_| None), reconnecting(|_| Some(Duration::ZERO))] {
        let began = Instant::now();
        for _ in 0..20 {
            if let Ok(connection) = link.get(SECOND).await {
                link.discard(&connection);
            }
        }
        assert_eq!(*link.dialer().dials.lock(), 20);
        assert!((SECOND..SECOND * 4).contains(&began.elapsed()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_dialled_after_a_close() {
    let link = reconnecting(|_| Some(Duration::ZERO));
    link.close();
    assert!(link.get(SECOND).await.is_err());
    assert_eq!(*link.dialer().dials.lock(), 0);
}
