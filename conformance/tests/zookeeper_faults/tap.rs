//! A proxy that reads the client's side of ZooKeeper's protocol.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;

use crate::scene::*;

pub const GET_DATA: i32 = 4;
pub const GET_CHILDREN: i32 = 8;
pub const MULTI: i32 = 14;
pub const GET_EPHEMERALS: i32 = 103;
const PING: i32 = 11;
const UNKNOWN: i32 = 999;

pub struct Tap {
    address: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    codes: Vec<i32>,
    /// The most requests that a connection has had without an answer.
    most_under_way: i32,
    /// How many bytes the server has sent.
    replied: usize,
    /// After a request with this code, no other is passed on until that is set.
    pause: Option<(i32, Arc<SetOnce<()>>)>,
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
        let mut seen = std::mem::take(&mut self.seen.lock().codes);
        while let Some(at) = seen.iter().position(|code| *code == GET_EPHEMERALS) {
            seen.remove(at);
            if let Some(heartbeat) = seen[..at].iter().rposition(|code| *code == MULTI) {
                seen.remove(heartbeat);
            }
        }
        seen.retain(|code| *code != PING);
        seen
    }

    /// Holds back the requests after the next with this code, until the result is set.
    pub fn pause_after(&self, code: i32) -> Arc<SetOnce<()>> {
        self.seen.lock().pause.insert((code, Arc::default())).1.clone()
    }

    /// How many bytes the server has sent since the last call.
    pub fn take_replied(&self) -> usize {
        std::mem::take(&mut self.seen.lock().replied)
    }

    /// The most requests that were without an answer at once, since the last call.
    pub fn take_most_under_way(&self) -> i32 {
        std::mem::take(&mut self.seen.lock().most_under_way)
    }
}

async fn read_frame(from: &mut OwnedReadHalf) -> Outcome<Vec<u8>> {
    let length = from.read_u32().await?;
    // A four-letter command reads as an absurd length.
    if length >= 1 << 21 {
        return Err("this is no frame".into());
    }
    let mut frame = vec![0; length as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(to: &mut OwnedWriteHalf, frame: &[u8]) -> Outcome {
    Ok(to.write_all(&[&u32::try_from(frame.len())?.to_be_bytes()[..], frame].concat()).await?)
}

fn number_at(frame: &[u8], at: usize) -> Outcome<i32> {
    Ok(i32::from_be_bytes(frame.get(at..at + 4).ok_or("the frame is too short")?.try_into()?))
}

/// The first frame each way opens the session. Each later one starts with an id, which is negative for pings and
/// events. A request has its code after that.
async fn carry(client: TcpStream, server: String, unknown: Option<i32>, seen: Arc<Mutex<Seen>>) -> Outcome {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    let under_way = AtomicI32::new(0);
    let answer = async {
        for index in 0.. {
            let frame = read_frame(&mut replies).await?;
            under_way.fetch_sub(i32::from(index > 0 && number_at(&frame, 0)? > 0), Relaxed);
            seen.lock().replied += frame.len();
            write_frame(&mut to_client, &frame).await?;
        }
        Outcome::Ok(())
    };
    let ask = async {
        for index in 0.. {
            let (mut frame, mut pause) = (read_frame(&mut requests).await?, None);
            if index > 0 {
                let (code, counts) = (number_at(&frame, 4)?, i32::from(number_at(&frame, 0)? > 0));
                let seen = &mut *seen.lock();
                seen.codes.push(code);
                pause = seen.pause.take_if(|(after, _)| *after == code);
                seen.most_under_way = seen.most_under_way.max(under_way.fetch_add(counts, Relaxed) + counts);
                frame[4..8]
                    .copy_from_slice(&if unknown == Some(code) { UNKNOWN } else { code }.to_be_bytes());
            }
            write_frame(&mut to_server, &frame).await?;
            if let Some((_, resumed)) = pause {
                resumed.wait().await;
            }
        }
        Ok(())
    };
    tokio::try_join!(answer, ask).map(drop)
}
