//! The client processes, the resource that they update, and the history that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use leasehold_testbed::{Deployment, eventually};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::Result;
use crate::check::PROGRESS_LIMIT;
use crate::client::Plan;
use crate::client::wire::{Order, Report, encode};
use crate::history::{ClientId, Entry, Event, History, Time};
use crate::resource::Resource;

/// Client processes, which are killed when this is dropped.
#[derive(Debug)]
pub struct Fleet {
    program: PathBuf,
    shared: Arc<Mutex<Shared>>,
    clients: Mutex<BTreeMap<ClientId, Handle>>,
}

#[derive(Debug, Default)]
struct Shared {
    started: ClientId,
    entries: Vec<Entry>,
    resource: Resource,
}

#[derive(Debug)]
struct Handle {
    controls: UnboundedSender<Control>,
    minder: JoinHandle<()>,
}

#[derive(Debug)]
enum Control {
    Signal(Signal),
    Finish,
    Close,
}

impl Fleet {
    /// An empty fleet. `program` is the path of `leasehold-soak`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), shared: Arc::default(), clients: Mutex::default() }
    }

    /// Starts a client.
    pub fn start(&self, plan: &Plan) -> Result<ClientId> {
        self.start_with(plan, &[])
    }

    /// Starts a client with these variables in its environment.
    pub(crate) fn start_with(&self, plan: &Plan, variables: &[(&str, PathBuf)]) -> Result<ClientId> {
        let mut command = Command::new(&self.program);
        command.envs(variables.iter().cloned());
        command.arg("--client").arg(encode(plan)).stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of its own, a frozen client gets HUP from the kernel if this process dies.
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let client = {
            let mut shared = self.shared.lock();
            shared.started += 1;
            shared.started
        };
        let (controls, inbox) = unbounded_channel();
        let shared = self.shared.clone();
        let minder = tokio::spawn(async move {
            let event = match mind(client, child, inbox, &shared).await {
                Ok(None) => return,
                Ok(Some(killed)) => Entry { at: killed, client, event: Event::Killed },
                Err(how) => Entry { at: Time::now(), client, event: Event::Crashed { how: how.to_string() } },
            };
            shared.lock().entries.push(event);
        });
        self.clients.lock().insert(client, Handle { controls, minder });
        Ok(client)
    }

    fn control(&self, client: ClientId, control: Control) {
        if let Some(handle) = self.clients.lock().get(&client) {
            // A client that has ended needs no control, and is in the history if it crashed.
            let _ = handle.controls.send(control);
        }
    }

    pub(crate) fn freeze(&self, client: ClientId) {
        self.control(client, Control::Signal(Signal::STOP));
    }

    pub(crate) fn thaw(&self, client: ClientId) {
        self.control(client, Control::Signal(Signal::CONT));
    }

    /// Kills a client, and returns once all that it reported is in the history.
    pub async fn kill(&self, client: ClientId) {
        self.control(client, Control::Signal(Signal::KILL));
        self.reap(client).await;
    }

    async fn reap(&self, client: ClientId) {
        let Some(mut handle) = self.clients.lock().remove(&client) else { return };
        if timeout(PROGRESS_LIMIT, &mut handle.minder).await.is_err() {
            self.record_for(
                client,
                Event::Crashed { how: format!("did not exit within {PROGRESS_LIMIT:?}") },
            );
        }
    }

    /// Lets every client finish its calls, records what is left in each store, and closes the clients.
    ///
    /// The clients are still connected while the stores are read, so a stray claim on a live lease shows.
    pub async fn wind_down(&self, stores: &[&Deployment], namespace: &str) -> Result<()> {
        let clients: Vec<_> = self.clients.lock().keys().copied().collect();
        clients.iter().for_each(|client| self.control(*client, Control::Finish));
        let busy = |entries: &[Entry]| -> Vec<ClientId> {
            let done =
                entries.iter().filter(|entry| matches!(entry.event, Event::Idle | Event::Crashed { .. }));
            let done: Vec<_> = done.map(|entry| entry.client).collect();
            clients.iter().copied().filter(|client| !done.contains(client)).collect()
        };
        if self.until("idle clients", |entries| busy(entries).is_empty()).await.is_err() {
            for client in self.read(busy) {
                let how = format!("did not finish its calls within {PROGRESS_LIMIT:?}");
                self.record_for(client, Event::Crashed { how });
            }
        }
        for store in stores {
            let emptied = || async { Ok(store.residue(namespace).await?.is_empty().then_some(())) };
            if eventually("an empty store", PROGRESS_LIMIT, emptied).await.is_err() {
                self.record(Event::Left { keys: store.residue(namespace).await? });
            }
        }
        clients.iter().for_each(|client| self.control(*client, Control::Close));
        for client in clients {
            self.reap(client).await;
        }
        Ok(())
    }

    /// Enters an event that is no client's, and returns its position among the entries.
    pub fn record(&self, event: Event) -> usize {
        self.record_for(0, event)
    }

    fn record_for(&self, client: ClientId, event: Event) -> usize {
        let entries = &mut self.shared.lock().entries;
        entries.push(Entry { at: Time::now(), client, event });
        entries.len() - 1
    }

    /// Looks at the entries so far, in their order of arrival.
    pub fn read<T>(&self, look: impl FnOnce(&[Entry]) -> T) -> T {
        look(&self.shared.lock().entries)
    }

    /// Waits until the entries meet a condition, and fails with `what` if clients have had time enough.
    pub async fn until(&self, what: &str, met: impl Fn(&[Entry]) -> bool) -> Result<()> {
        let limit = PROGRESS_LIMIT + Duration::from_secs(1);
        eventually(what, limit, || async { Ok(self.read(&met).then_some(())) }).await
    }

    /// The history so far.
    pub fn history(&self) -> History {
        History::new(self.read(<[Entry]>::to_vec))
    }
}

/// Serves one client until it ends. Returns when it was killed, if it was.
async fn mind(
    client: ClientId,
    mut child: Child,
    mut controls: UnboundedReceiver<Control>,
    shared: &Mutex<Shared>,
) -> Result<Option<Time>> {
    let mut reports = BufReader::new(child.stdout.take().ok_or("has no output")?).lines();
    let mut orders = child.stdin.take();
    // It stays this child's until the wait below.
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or("has no process id")?;
    let mut killed = None;
    loop {
        let order = tokio::select! {
            biased;
            control = controls.recv() => match control.ok_or("was abandoned")? {
                Control::Signal(signal) => {
                    kill_process(pid, signal)?;
                    killed = killed.or((signal == Signal::KILL).then(Time::now));
                    None
                }
                Control::Finish => Some(Order::Finish),
                Control::Close => {
                    orders = None;
                    None
                }
            },
            line = reports.next_line() => match line? {
                Some(line) => shared.lock().serve(client, serde_json::from_str(&line)?),
                None => break,
            },
        };
        if let (Some(order), Some(orders)) = (order, &mut orders) {
            // It fails only if the client has ended, which its status tells.
            let _ = orders.write_all(encode(&order).as_bytes()).await;
        }
    }
    let status = child.wait().await?;
    if status.success() || killed.is_some() { Ok(killed) } else { Err(format!("ended with {status}").into()) }
}

impl Shared {
    fn serve(&mut self, client: ClientId, report: Report) -> Option<Order> {
        let (at, event, order) = match report {
            Report::Note(at, event) => (at, event, None),
            Report::Access { guard, lock, write } => {
                let (value, event) = self.resource.access(guard, lock, write);
                (Time::now(), event, Some(Order::Answer { guard, value }))
            }
        };
        self.entries.push(Entry { at, client, event });
        order
    }
}
