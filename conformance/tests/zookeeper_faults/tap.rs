//! A proxy that reads the client's side of ZooKeeper's protocol.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::scene::*;

pub const GET_CHILDREN: i32 = 8;
pub const MULTI: i32 = 14;
pub const GET_EPHEMERALS: i32 = 103;
const PING: i32 = 11;
const UNKNOWN: i32 = 999;

pub struct Tap {
    address: String,
    seen: Arc<Mutex<Vec<i32>>>,
}

impl Tap {
    /// The server gets requests of the kind `unknown` with a code that it does not know.
    pub async fn open(server: String, unknown: Option<i32>) -> Outcome<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let tap = Self { address: listener.local_addr()?.to_string(), seen: Arc::default() };
        let seen = tap.seen.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server.clone(), unknown, seen.clone()));
            }
        });
        Ok(tap)
    }

    pub fn table(&self, namespace: &str) -> String {
        bare_table(std::slice::from_ref(&self.address), namespace) + "ttl = \"60s\"\n"
    }

    /// The codes of the requests since the last call, without pings and heartbeats.
    pub fn take(&self) -> Vec<i32> {
        let mut seen = std::mem::take(&mut *self.seen.lock());
        while let Some(at) = seen.iter().position(|code| *code == GET_EPHEMERALS) {
            seen.remove(at);
            if let Some(heartbeat) = seen[..at].iter().rposition(|code| *code == MULTI) {
                seen.remove(heartbeat);
            }
        }
        seen.retain(|code| *code != PING);
        seen
    }
}

async fn carry(
    client: TcpStream,
    server: String,
    unknown: Option<i32>,
    seen: Arc<Mutex<Vec<i32>>>,
) -> Outcome {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
    // The first frame opens the session. Each later one starts with its id and its code.
    for index in 0.. {
        let length = requests.read_u32().await?;
        // A four-letter command reads as an absurd length.
        let mut frame = vec![0; if length < 1 << 21 { length as usize } else { 0 }];
        requests.read_exact(&mut frame).await?;
        if index > 0 {
            let code = i32::from_be_bytes(frame.get(4..8).ok_or("no request")?.try_into()?);
            seen.lock().push(code);
            frame[4..8].copy_from_slice(&if unknown == Some(code) { UNKNOWN } else { code }.to_be_bytes());
        }
        to_server.write_all(&[&length.to_be_bytes()[..], &frame].concat()).await?;
    }
    Ok(())
}
