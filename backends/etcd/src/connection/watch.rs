//! Many watches on one stream.

use std::collections::HashMap;
use std::convert::Infallible;

use etcd_client::{WatchClient, WatchOptions, WatchResponse};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use crate::error::{Cause, Failure, Reply};

type Listener = UnboundedSender<Reply<WatchResponse>>;

enum Command {
    Start { id: i64, key: Vec<u8>, options: WatchOptions, listener: Listener },
    Stop(i64),
}

/// A connection's stream. It opens with its first watch, and ends all of them when it fails.
pub(super) struct WatchStream {
    commands: UnboundedSender<Command>,
    next_id: i64,
}

impl WatchStream {
    pub fn open(client: WatchClient, left: CancellationToken) -> Self {
        let (commands, inbox) = unbounded_channel();
        tokio::spawn(left.run_until_cancelled_owned(serve(client, inbox)));
        Self { commands, next_id: 0 }
    }

    pub fn is_open(&self) -> bool {
        !self.commands.is_closed()
    }

    /// etcd serves a watch that starts in the past only every 100 ms.
    pub fn start(&mut self, key: &[u8], options: WatchOptions) -> Watch {
        // grpc-proxy ignores the id that is asked for, and counts from 0 in the order of the requests. So does this.
        let id = self.next_id;
        self.next_id += 1;
        let (listener, replies) = unbounded_channel();
        let options = options.with_watch_id(id);
        let _ = self.commands.send(Command::Start { id, key: key.into(), options, listener });
        Watch { id, replies, commands: self.commands.clone() }
    }
}

fn ended() -> Failure {
    Failure::member("the watch stream ended")
}

async fn serve(mut client: WatchClient, mut inbox: UnboundedReceiver<Command>) {
    let listeners = Mutex::new(HashMap::new());
    let Some(Command::Start { id, key, options, listener }) = inbox.recv().await else { return };
    listeners.lock().insert(id, listener);
    let served = async {
        let (mut requests, mut replies) = client.watch(key, Some(options)).await?.split();
        let send = async {
            loop {
                match inbox.recv().await.ok_or_else(ended)? {
                    Command::Start { id, key, options, listener } => {
                        listeners.lock().insert(id, listener);
                        requests.watch(key, Some(options)).await?;
                    }
                    Command::Stop(id) => {
                        listeners.lock().remove(&id);
                        requests.cancel(id).await?;
                    }
                }
            }
        };
        let receive = async {
            loop {
                let reply = replies.message().await?.ok_or_else(ended)?;
                // Once the stream's token has expired, etcd refuses new watches without saying which, and some
                // versions blame the user's permissions.
                if reply.created() && reply.canceled() {
                    return Err(Failure::new(Cause::Token, reply.cancel_reason()));
                }
                if let Some(listener) = listeners.lock().get(&reply.watch_id()) {
                    let _ = listener.send(Ok(reply));
                }
            }
        };
        tokio::select! {
            failed = send => failed,
            failed = receive => failed,
        }
    };
    let Err(failure): Reply<Infallible> = served.await;
    // Closed first, so that a listener which tries again gets a new stream.
    inbox.close();
    while let Ok(command) = inbox.try_recv() {
        if let Command::Start { id, listener, .. } = command {
            listeners.lock().insert(id, listener);
        }
    }
    for listener in listeners.into_inner().into_values() {
        let _ = listener.send(Err(failure.clone()));
    }
}

/// One watch, which ends when dropped.
pub(crate) struct Watch {
    id: i64,
    replies: UnboundedReceiver<Reply<WatchResponse>>,
    commands: UnboundedSender<Command>,
}

impl Watch {
    pub(super) async fn confirmed(mut self) -> Reply<Self> {
        self.replies.recv().await.ok_or_else(ended)??;
        Ok(self)
    }

    /// The next changes, which are whole revisions, in order. After a failure some may have been missed.
    /// Cancel safe.
    pub async fn next(&mut self) -> Reply<WatchResponse> {
        // Why the stream ended may concern another watch. Starting this one again finds out.
        let reply = self.replies.recv().await.and_then(Result::ok).ok_or_else(ended)?;
        if reply.canceled() {
            return Err(Failure::new(Cause::Compacted, "the watch fell behind a compaction"));
        }
        Ok(reply)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop(self.id));
    }
}
