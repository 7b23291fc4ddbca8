//! What the test program does when it is started as a holder.

use std::io::BufRead;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::{Guard, Locks};
use serde::Serialize;

use super::messages::{Kept, Question, Start, Status, TOPOLOGY_VARIABLE};
use crate::check::PATIENCE;
use crate::{Fixture, Result};

/// Long, so that whatever is kept for each name stands out.
const NAME_BYTES: usize = 400;

/// How many clients are closed. What a library keeps once for the process, such as a reactor, is less than one each.
const CLOSED: usize = 5;

const THREADS: &str = "/proc/self/task";
const DESCRIPTORS: &str = "/proc/self/fd";

/// The topology, if this process was started as a holder.
pub(crate) fn summoned_for() -> Option<String> {
    std::env::var(TOPOLOGY_VARIABLE).ok()
}

/// Holds the lock, and answers questions until the input ends.
pub(crate) fn serve(fixture: &dyn Fixture) -> ExitCode {
    match hold(fixture) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("the holder failed: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn hold(fixture: &dyn Fixture) -> Result<()> {
    let mut lines = std::io::stdin().lock().lines();
    let Start { store_table, setup, name } = serde_json::from_str(&lines.next().ok_or("no input")??)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let threads_before = count_entries(THREADS);
    let descriptors_before = count_entries(DESCRIPTORS);
    let locks = fixture.open_elsewhere(setup.config(&store_table)?)?;
    let guard = runtime.block_on(locks.lock(name))?;
    answer(status(fixture, &guard))?;

    for line in lines {
        match serde_json::from_str(&line?)? {
            Question::Cycle(names) => {
                runtime.block_on(cycle(&locks, names))?;
                answer(status(fixture, &guard))?;
            }
            #[cfg(unix)]
            Question::UseUpDescriptors => {
                super::unix::use_up_descriptors()?;
                answer(status(fixture, &guard))?;
            }
            #[cfg(unix)]
            Question::Fork => match super::unix::fork()? {
                super::unix::Side::Child(child) => child.use_and_exit(locks, guard),
                super::unix::Side::Parent(report) => answer(report)?,
            },
            #[cfg(not(unix))]
            Question::UseUpDescriptors | Question::Fork => return Err("only Unix can do that".into()),
            Question::Close => {
                runtime.block_on(guard.release())?;
                runtime.block_on(locks.close())?;
                let mut others = Vec::new();
                for _ in 1..CLOSED {
                    let other = fixture.open_elsewhere(setup.config(&store_table)?)?;
                    runtime.block_on(cycle(&other, 1))?;
                    runtime.block_on(other.close())?;
                    others.push(other);
                }
                return answer(kept_beyond(threads_before, descriptors_before));
            }
        }
    }
    Ok(())
}

fn answer(message: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&message)?);
    Ok(())
}

fn status(fixture: &dyn Fixture, guard: &Guard) -> Status {
    Status { held: guard.is_held(), token: guard.token(), ttl: guard.ttl(), heap: fixture.heap_in_use() }
}

async fn cycle(locks: &Locks, names: usize) -> leasehold::Result<()> {
    let one = async |_| locks.lock(format!("{:0>NAME_BYTES$}", fastrand::u64(..))).await?.release().await;
    stream::iter(0..names).map(one).buffered(8).try_collect().await
}

/// A folder that does not exist has none.
fn count_entries(folder: &str) -> usize {
    std::fs::read_dir(folder).map_or(0, Iterator::count)
}

/// What each closed client adds to these counts. It waits for that to be nothing, since a thread takes a moment to end.
fn kept_beyond(threads: usize, descriptors: usize) -> Kept {
    let began = Instant::now();
    loop {
        let kept = Kept {
            threads: count_entries(THREADS).saturating_sub(threads) / CLOSED,
            descriptors: count_entries(DESCRIPTORS).saturating_sub(descriptors) / CLOSED,
        };
        if kept == Kept::default() || began.elapsed() > PATIENCE {
            return kept;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
