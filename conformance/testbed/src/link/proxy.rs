//! A TCP proxy to one port that misbehaves on demand.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::readdress::Readdress;
use crate::Result;
use crate::port::{self, Port, loopback};
use crate::runtime::RUNTIME;

/// How long a close waits behind requests that were held back. A server may discard what it has not yet begun
/// on a closed connection, and the point of holding them is that they take effect late.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Gate {
    #[default]
    Open,
    Hold,
    Drop,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    pub gate: Gate,
    pub delay: Duration,
}

/// Connections are numbered as they are accepted.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub cut: bool,
    pub requests: Flow,
    pub replies: Flow,
    pub next_connection: u64,
    pub closed_below: u64,
    pub spared_from: Option<u64>,
    pub forgotten_below: u64,
    pub forget_after: Option<Duration>,
}

impl Faults {
    fn on(&self, connection: u64) -> Self {
        let spared = self.spared_from.is_some_and(|first| connection >= first);
        let cut = connection < self.closed_below || self.cut && !spared;
        Self { cut, ..if spared { Self::default() } else { *self } }
    }
}

#[derive(Debug)]
pub(super) struct Shared {
    pub faults: watch::Sender<Faults>,
    pub bytes: AtomicU64,
    pub chunks: AtomicU64,
    target: u16,
    readdress: Readdress,
}

#[derive(Debug)]
pub(super) struct Proxy {
    pub port: Port,
    pub shared: Arc<Shared>,
    /// The tasks that listen: on 127.0.0.1, and perhaps on a second address.
    tasks: Mutex<Vec<AbortHandle>>,
}

impl Proxy {
    pub fn open(port: Port, target: u16, swaps: &[(u16, u16)]) -> Result<Self> {
        let _context = RUNTIME.enter();
        let listener = port::bind(loopback(port.number))?.listen(1024)?;
        let shared = Arc::new(Shared {
            faults: watch::Sender::default(),
            bytes: AtomicU64::new(0),
            chunks: AtomicU64::new(0),
            target,
            readdress: Readdress::new(swaps),
        });
        let task = RUNTIME.spawn(accept(listener, shared.clone())).abort_handle();
        Ok(Self { port, shared, tasks: Mutex::new(vec![task]) })
    }

    pub fn listen_also_on(&self, address: Ipv4Addr) -> Result<()> {
        let _context = RUNTIME.enter();
        let listener = port::bind((address, self.port.number).into())?.listen(1024)?;
        let mut tasks = self.tasks.lock();
        tasks.drain(1..).for_each(|task| task.abort());
        tasks.push(RUNTIME.spawn(accept(listener, self.shared.clone())).abort_handle());
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.tasks.get_mut().iter().for_each(AbortHandle::abort);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let mut number = 0;
        shared.faults.send_if_modified(|faults| {
            number = faults.next_connection;
            faults.next_connection += 1;
            false
        });
        let last_used = Mutex::new(Some(Instant::now()));
        connections.spawn(Connection { shared: shared.clone(), number, last_used }.serve(client));
        while connections.try_join_next().is_some() {}
    }
}

/// Bytes and when they were read. No bytes stand for the end of the stream.
type Chunk = (Instant, Vec<u8>);

struct Connection {
    shared: Arc<Shared>,
    number: u64,
    /// When it last carried anything. `None` once it was forgotten for being idle.
    last_used: Mutex<Option<Instant>>,
}

impl Connection {
    fn faults(&self) -> Faults {
        self.shared.faults.borrow().on(self.number)
    }

    async fn until(&self, condition: impl Fn(Faults) -> bool) {
        let _ = self.shared.faults.subscribe().wait_for(|faults| condition(faults.on(self.number))).await;
    }

    async fn forget_when_idle(&self) {
        loop {
            self.until(|faults| faults.forget_after.is_some()).await;
            let limit = self.faults().forget_after;
            let Some(due) = self.last_used.lock().zip(limit).map(|(used, limit)| used + limit) else {
                continue;
            };
            if due <= Instant::now() {
                *self.last_used.lock() = None;
                return;
            }
            tokio::select! {
                () = tokio::time::sleep_until(due.into()) => {}
                () = self.until(|faults| faults.forget_after != limit) => {}
            }
        }
    }

    /// Counts as a use of the connection, unless it is forgotten.
    fn is_remembered(&self) -> bool {
        let used = self.last_used.lock().as_mut().map(|used| *used = Instant::now());
        used.is_some() && self.number >= self.shared.faults.borrow().forgotten_below
    }

    async fn serve(self, client: TcpStream) {
        let _ = client.set_nodelay(true);
        let (from_client, to_client) = client.into_split();
        let (request_queue, requests) = mpsc::unbounded_channel();
        let count = |chunk: &[u8]| {
            self.shared.bytes.fetch_add(chunk.len() as u64, Relaxed);
            self.shared.chunks.fetch_add(1, Relaxed);
            chunk.to_vec()
        };
        let listen = async {
            tokio::join!(read(from_client, request_queue, count), self.forget_when_idle());
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.until(|faults| faults.cut) => {}
            () = listen => {}
            () = self.relay(requests, to_client) => {}
        }
    }

    async fn relay(&self, requests: mpsc::UnboundedReceiver<Chunk>, to_client: OwnedWriteHalf) {
        self.until(|faults| faults.requests.gate == Gate::Open).await;
        let Ok(server) = TcpStream::connect(loopback(self.shared.target)).await else { return };
        let _ = server.set_nodelay(true);
        let (from_server, to_server) = server.into_split();
        let (reply_queue, replies) = mpsc::unbounded_channel();
        let mut readdress = self.shared.readdress.clone();
        let feed = async {
            tokio::join!(
                self.deliver(requests, to_server, |faults| faults.requests),
                read(from_server, reply_queue, |chunk| readdress.apply(chunk)),
            );
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = feed => {}
            () = self.deliver(replies, to_client, |faults| faults.replies) => {}
        }
    }

    async fn deliver(
        &self,
        mut queue: mpsc::UnboundedReceiver<Chunk>,
        mut to: OwnedWriteHalf,
        flow: fn(Faults) -> Flow,
    ) {
        let mut close_after = Instant::now();
        while let Some((read_at, bytes)) = queue.recv().await {
            let delay = flow(self.faults()).delay;
            if !delay.is_zero() {
                tokio::select! {
                    () = sleep_until(read_at + delay) => {}
                    () = self.until(|faults| flow(faults).delay.is_zero()) => {}
                }
            }
            self.until(|faults| flow(faults).gate != Gate::Hold).await;
            if !self.is_remembered() {
                return std::future::pending().await;
            }
            if flow(self.faults()).gate == Gate::Drop {
                return self.until(|faults| flow(faults).gate == Gate::Open).await;
            }
            if bytes.is_empty() {
                return sleep_until(close_after).await;
            }
            if read_at.elapsed() > delay + LINGER {
                close_after = Instant::now() + LINGER;
            }
            // A receiver that is gone must not stop the other direction, which may have more to deliver.
            let _ = to.write_all(&bytes).await;
        }
    }
}

async fn read(
    mut from: OwnedReadHalf,
    queue: mpsc::UnboundedSender<Chunk>,
    mut pass: impl FnMut(&[u8]) -> Vec<u8>,
) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let bytes = pass(&buffer[..length]);
        if !bytes.is_empty() {
            let _ = queue.send((Instant::now(), bytes));
        }
    }
    let _ = queue.send((Instant::now(), Vec::new()));
}

/// tokio rounds a timer up to the next millisecond, which would double the shortest delays.
async fn sleep_until(deadline: Instant) {
    let left = move || deadline.saturating_duration_since(Instant::now());
    if left() > Duration::from_millis(5) {
        tokio::time::sleep_until(deadline.into()).await;
    } else if !left().is_zero() {
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(left())).await;
    }
}
