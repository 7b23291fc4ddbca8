//! The lines of JSON between a client and its fleet.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::oneshot;

use crate::Result;
use crate::history::{Event, Lock, Time};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Note(Time, Event),
    Access { guard: u64, lock: Lock, write: Option<u64> },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Answer {
        guard: u64,
        value: Option<u64>,
    },
    /// Finish the calls under way, and begin no more.
    Finish,
}

pub(crate) fn encode(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages are plain data") + "\n"
}

#[derive(Debug, Default)]
pub(super) struct Wire {
    askers: Mutex<HashMap<u64, oneshot::Sender<Option<u64>>>>,
    guards: AtomicU64,
    finishing: AtomicBool,
}

impl Wire {
    /// One unbuffered write, so that a kill loses nothing that was reported before it.
    fn send(&self, report: &Report) {
        // It fails only if the fleet has gone, which `listen` notices.
        let _ = std::io::stdout().write_all(encode(report).as_bytes());
    }

    pub fn note(&self, at: Time, event: Event) {
        self.send(&Report::Note(at, event));
    }

    pub fn next_guard(&self) -> u64 {
        self.guards.fetch_add(1, Relaxed)
    }

    pub fn is_finishing(&self) -> bool {
        self.finishing.load(Relaxed)
    }

    /// Reads or writes the resource. `None` is a refusal.
    pub async fn access(&self, guard: u64, lock: &Lock, write: Option<u64>) -> Option<u64> {
        let (asker, answer) = oneshot::channel();
        self.askers.lock().insert(guard, asker);
        self.send(&Report::Access { guard, lock: lock.clone(), write });
        answer.await.ok()?
    }

    pub async fn listen(self: Arc<Self>) -> Result<()> {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Some(line) = lines.next_line().await? {
            match serde_json::from_str(&line)? {
                Order::Answer { guard, value } => {
                    let _ = self.askers.lock().remove(&guard).ok_or("an answer to no question")?.send(value);
                }
                Order::Finish => self.finishing.store(true, Relaxed),
            }
        }
        Ok(())
    }
}
