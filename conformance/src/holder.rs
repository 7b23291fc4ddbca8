//! A holder in another process, which can be killed or frozen. It is the test program itself, started again.

use std::io::BufRead;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Token;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::check::{Checked, PATIENCE, within};
use crate::stage::NAME;
use crate::{Fixture, Result, Setup};

/// Long, so that whatever is kept for each name stands out.
const NAME_BYTES: usize = 400;

const TOPOLOGY_VARIABLE: &str = "LEASEHOLD_CONFORMANCE_HOLDER";

/// The first line of the holder's input, as the table may hold a password. Each further line is a
/// number of new names to lock and release, and is answered with a [`Status`].
#[derive(Serialize, Deserialize)]
struct Summons {
    store_table: String,
    setup: Setup,
}

/// What the holder's guard says.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) held: bool,
    pub(crate) token: Token,
    pub(crate) ttl: Duration,
    pub(crate) heap: Option<usize>,
}

/// The process ends when this is dropped.
pub(crate) struct Holder {
    child: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    /// Returns once the process holds [`NAME`].
    pub(crate) async fn start(topology: &str, store_table: String, setup: Setup) -> Checked<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(TOPOLOGY_VARIABLE, topology).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let (questions, answers) =
            child.stdin.take().zip(child.stdout.take()).ok_or("no pipes to the holder")?;
        let mut holder = Self { child, questions, answers: BufReader::new(answers).lines() };
        holder.say(&serde_json::to_string(&Summons { store_table, setup })?).await?;
        holder.answer().await?;
        Ok(holder)
    }

    async fn say(&mut self, line: &str) -> Checked {
        Ok(self.questions.write_all(format!("{line}\n").as_bytes()).await?)
    }

    async fn answer(&mut self) -> Checked<Status> {
        let line = within(PATIENCE * 2, "the holder's answer", self.answers.next_line()).await??;
        Ok(serde_json::from_str(&line.ok_or("the holder's process ended")?)?)
    }

    pub(crate) async fn status(&mut self) -> Checked<Status> {
        self.cycle(0).await
    }

    /// Has the holder lock and release this many long names that it has not used before.
    pub(crate) async fn cycle(&mut self, names: usize) -> Checked<Status> {
        self.say(&names.to_string()).await?;
        self.answer().await
    }

    pub(crate) async fn kill(&mut self) -> Checked {
        Ok(self.child.kill().await?)
    }

    pub(crate) fn freeze(&self) -> Checked {
        self.set_frozen(true)
    }

    /// Returns what the guard says first: the question is waiting when the process wakes.
    pub(crate) async fn thaw(&mut self) -> Checked<Status> {
        self.say("0").await?;
        self.set_frozen(false)?;
        self.answer().await
    }

    #[cfg(unix)]
    fn set_frozen(&self, frozen: bool) -> Checked {
        use rustix::process::{Pid, Signal, kill_process};
        let pid =
            self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or("the holder has ended")?;
        Ok(kill_process(pid, if frozen { Signal::STOP } else { Signal::CONT })?)
    }

    #[cfg(not(unix))]
    fn set_frozen(&self, _frozen: bool) -> Checked {
        Err("only Unix can freeze a process".into())
    }
}

/// The topology, if this process was started as a holder.
pub(crate) fn summoned_for() -> Option<String> {
    std::env::var(TOPOLOGY_VARIABLE).ok()
}

/// Holds the lock until the input ends.
pub(crate) fn serve(fixture: &dyn Fixture) -> ExitCode {
    let hold = || -> Result<()> {
        let mut questions = std::io::stdin().lock().lines();
        let Summons { store_table, setup } = serde_json::from_str(&questions.next().ok_or("no input")??)?;
        let locks = fixture.open_elsewhere(setup.config(&store_table)?)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let guard = runtime.block_on(locks.lock(NAME))?;
        loop {
            let status = Status {
                held: guard.is_held(),
                token: guard.token(),
                ttl: guard.ttl(),
                heap: fixture.heap_in_use(),
            };
            println!("{}", serde_json::to_string(&status)?);
            let Some(names) = questions.next().transpose()? else { return Ok(()) };
            let cycle =
                async |_| locks.lock(format!("{:0>NAME_BYTES$}", fastrand::u64(..))).await?.release().await;
            runtime.block_on(
                stream::iter(0..names.parse::<usize>()?).map(cycle).buffered(8).try_collect::<()>(),
            )?;
        }
    };
    hold().map_or_else(
        |cause| {
            eprintln!("the holder failed: {cause}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
