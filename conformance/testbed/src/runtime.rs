//! The testbed's own runtime, which a blocked test cannot stall, and waiting on conditions.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;

/// How long servers get to start or to agree. Generous, because test machines are crowded.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("testbed").enable_all().build();
    runtime.expect("the testbed's runtime starts")
});

/// Runs a future to its end from synchronous code, whether or not that code is inside a runtime.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Polls until `probe` gives a value. After `limit`, fails with `what` and the probe's last error.
pub async fn eventually<T, F>(what: &str, limit: Duration, mut probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let deadline = Instant::now() + limit;
    loop {
        let cause = match timeout(limit, probe()).await {
            Ok(Ok(Some(value))) => return Ok(value),
            Ok(Ok(None)) => String::new(),
            Ok(Err(error)) => format!(": {error}"),
            Err(_) => ": no answer".to_owned(),
        };
        if Instant::now() >= deadline {
            return Err(format!("waited {limit:?} for {what}{cause}").into());
        }
        sleep(Duration::from_millis(40)).await;
    }
}

/// Bounds one question to a server that may never answer.
pub(crate) async fn briefly<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(Duration::from_secs(5), question).await.map_err(|_| "the server did not answer")?
}
