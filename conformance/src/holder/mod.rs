//! A holder in another process, which can be killed or frozen. It is the test program itself, started again.

mod messages;
mod program;
#[cfg(unix)]
mod unix;

use std::process::Stdio;

pub(crate) use messages::Kept;
use messages::{Forked, Question, Start, Status, TOPOLOGY_VARIABLE};
pub(crate) use program::{serve, summoned_for};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::Setup;
use crate::check::{Checked, PATIENCE, within};

/// The process ends when this is dropped.
pub(crate) struct Holder {
    child: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    /// Returns once the process holds the name.
    pub(crate) async fn start(
        topology: &str,
        store_table: String,
        setup: Setup,
        name: &str,
    ) -> Checked<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env(TOPOLOGY_VARIABLE, topology).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let questions = child.stdin.take().ok_or("no pipe to the holder")?;
        let answers = child.stdout.take().ok_or("no pipe from the holder")?;
        let mut holder = Self { child, questions, answers: BufReader::new(answers).lines() };
        holder.ask::<Status>(Start { store_table, setup, name: name.into() }).await?;
        Ok(holder)
    }

    async fn send(&mut self, message: impl Serialize) -> Checked {
        let line = serde_json::to_string(&message)? + "\n";
        Ok(self.questions.write_all(line.as_bytes()).await?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Checked<T> {
        let line = within(PATIENCE * 2, "the holder's answer", self.answers.next_line()).await??;
        Ok(serde_json::from_str(&line.ok_or("the holder's process ended")?)?)
    }

    async fn ask<T: DeserializeOwned>(&mut self, message: impl Serialize) -> Checked<T> {
        self.send(message).await?;
        self.receive().await
    }

    pub(crate) async fn status(&mut self) -> Checked<Status> {
        self.cycle(0).await
    }

    /// Has the holder lock and release this many long names that it has not used before.
    pub(crate) async fn cycle(&mut self, names: usize) -> Checked<Status> {
        self.ask(Question::Cycle(names)).await
    }

    /// From now on the holder can open no file and no connection.
    pub(crate) async fn use_up_descriptors(&mut self) -> Checked<Status> {
        self.ask(Question::UseUpDescriptors).await
    }

    /// Has the holder fork. The child releases the guard, asks for another lock, drops the client and ends.
    pub(crate) async fn fork(&mut self) -> Checked<Forked> {
        self.ask(Question::Fork).await
    }

    /// Has the holder close its client. Only Linux shows what it keeps then.
    pub(crate) async fn close(mut self) -> Checked<Kept> {
        self.ask(Question::Close).await
    }

    pub(crate) async fn kill(&mut self) -> Checked {
        Ok(self.child.kill().await?)
    }

    pub(crate) fn freeze(&self) -> Checked {
        self.set_frozen(true)
    }

    /// Returns what the guard says first: the question is waiting when the process wakes.
    pub(crate) async fn thaw(&mut self) -> Checked<Status> {
        self.send(Question::Cycle(0)).await?;
        self.set_frozen(false)?;
        self.receive().await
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
