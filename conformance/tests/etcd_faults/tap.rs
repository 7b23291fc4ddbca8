//! A proxy that tells gRPC calls apart, for the faults that strike one call and spare its connection.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use leasehold_testbed::Result;
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::encoding::{bytes as bytes_field, int64};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;

/// What happens to the calls of one method that begin from now on.
#[derive(Clone, Default)]
pub struct Rule {
    /// The reply waits for this.
    pub held_until: Option<Arc<SetOnce<()>>>,
    pub refused: bool,
    /// Fields to append to each request. In protobuf, the last value of a field counts.
    pub in_request: Vec<u8>,
    /// The same for each reply.
    pub in_reply: Vec<u8>,
    /// Has a read of keys alone tell no leases, as etcd does from 3.7 on.
    pub keys_without_leases: bool,
}

/// A number in the field `tag` of a message.
pub fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut field = Vec::new();
    int64::encode(tag, &value, &mut field);
    field
}

/// A reply's header that tells of this Raft term.
pub fn term(term: u64) -> Vec<u8> {
    let mut header = Vec::new();
    bytes_field::encode(1, &number(4, term.cast_signed()), &mut header);
    header
}

/// `TxnResponse`.
#[derive(Message)]
struct Committed {
    #[prost(bool, tag = "2")]
    succeeded: bool,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    responses: Vec<Bytes>,
}

/// `RangeRequest`.
#[derive(Message)]
struct Range {
    #[prost(bool, tag = "8")]
    keys_only: bool,
}

/// `RangeResponse`, with all of its fields.
#[derive(Message)]
struct Found {
    #[prost(bytes = "bytes", tag = "1")]
    header: Bytes,
    #[prost(bytes = "vec", repeated, tag = "2")]
    keys: Vec<Vec<u8>>,
    #[prost(bool, tag = "3")]
    more: bool,
    #[prost(int64, tag = "4")]
    count: i64,
}

fn without_leases(reply: Bytes) -> Bytes {
    let mut found = Found::decode(reply).unwrap();
    for key in &mut found.keys {
        key.extend(number(6, 0));
    }
    found.encode_to_vec().into()
}

#[derive(Default)]
struct Method {
    rule: Rule,
    calls: usize,
    replies: Vec<Bytes>,
}

#[derive(Clone)]
pub struct Tap {
    pub address: String,
    methods: Arc<Mutex<HashMap<String, Method>>>,
}

impl Tap {
    pub async fn before(member: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tap = Self { address: listener.local_addr().unwrap().to_string(), methods: Arc::default() };
        let serving = tap.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(client, member.clone()));
            }
        });
        tap
    }

    fn with<T>(&self, method: &str, visit: impl FnOnce(&mut Method) -> T) -> T {
        visit(self.methods.lock().entry(method.into()).or_default())
    }

    pub fn set(&self, method: &str, rule: Rule) {
        self.with(method, |method| method.rule = rule);
    }

    pub fn calls(&self, method: &str) -> usize {
        self.with(method, |method| method.calls)
    }

    pub fn replies(&self, method: &str) -> Vec<Bytes> {
        self.with(method, |method| method.replies.clone())
    }

    /// How many transactions have succeeded in doing nothing.
    pub fn empty_transactions(&self) -> usize {
        let replies = self.replies("Txn").into_iter().map(|reply| Committed::decode(reply).unwrap());
        replies.filter(|reply| reply.succeeded && reply.responses.is_empty()).count()
    }

    async fn serve(self, client: TcpStream, member: String) -> Result<()> {
        let member = TcpStream::connect(member).await?;
        client.set_nodelay(true).and(member.set_nodelay(true))?;
        let (member, connection) = h2::client::handshake(member).await?;
        let calls = async {
            let mut client = h2::server::handshake(client).await?;
            while let Some((request, reply)) = client.accept().await.transpose()? {
                tokio::spawn(self.clone().forward(request, reply, member.clone()));
            }
            Ok(())
        };
        tokio::select! {
            ended = connection => Ok(ended?),
            ended = calls => ended,
        }
    }

    async fn forward(
        self,
        request: http::Request<RecvStream>,
        mut reply: SendResponse<Bytes>,
        member: SendRequest<Bytes>,
    ) -> Result<()> {
        let name = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let rule = self.with(&name, |method| {
            method.calls += 1;
            method.rule.clone()
        });
        if rule.refused {
            return Ok(());
        }
        let (head, body) = request.into_parts();
        let (answer, to_member) =
            member.ready().await?.send_request(http::Request::from_parts(head, ()), false)?;
        let hides_leases = Arc::new(AtomicBool::new(false));
        let asks_for_keys = hides_leases.clone();
        tokio::spawn(pump(body, to_member, rule.in_request, move |message| {
            asks_for_keys
                .store(rule.keys_without_leases && Range::decode(&*message).unwrap().keys_only, SeqCst);
            message
        }));
        let (head, body) = answer.await?.into_parts();
        if let Some(released) = rule.held_until {
            released.wait().await;
        }
        let is_whole = head.headers.contains_key("grpc-status");
        let to_client = reply.send_response(http::Response::from_parts(head, ()), is_whole)?;
        pump(body, to_client, rule.in_reply, |message| {
            self.with(&name, |method| method.replies.push(message.clone()));
            if hides_leases.load(SeqCst) { without_leases(message) } else { message }
        })
        .await
    }
}

/// Passes on a stream's messages, each of which has a flag and its length before it.
async fn pump(
    mut from: RecvStream,
    mut to: SendStream<Bytes>,
    more: Vec<u8>,
    edit: impl Fn(Bytes) -> Bytes,
) -> Result<()> {
    let mut buffer = BytesMut::new();
    while let Some(data) = poll_fn(|context| from.poll_data(context)).await.transpose()? {
        from.flow_control().release_capacity(data.len())?;
        buffer.put(data);
        while let Some(length) = buffer.get(1..5).map(|mut length| length.get_u32() as usize)
            && buffer.len() >= 5 + length
        {
            let message = edit(buffer.split_to(5 + length).split_off(5).freeze());
            let length = u32::try_from(message.len() + more.len())?.to_be_bytes();
            to.send_data([&[0][..], &length, &message, &more].concat().into(), false)?;
        }
    }
    match from.trailers().await? {
        Some(trailers) => Ok(to.send_trailers(trailers)?),
        None => Ok(to.send_data(Bytes::new(), true)?),
    }
}
