//! A member's clock. No gRPC call tells the time, but the plain HTTP that is served on the same port does.

use std::time::SystemTime;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::member::Connection;

/// More than any answer's headers.
const LONGEST: u64 = 8 << 10;

pub(super) async fn ask(connection: &Connection, is_secure: bool) -> Option<SystemTime> {
    let date = if is_secure {
        let request = http::Request::get("/version").body(tonic::body::Body::empty()).ok()?;
        let reply = connection.channel.clone().oneshot(request).await.ok()?;
        reply.headers().get(http::header::DATE)?.to_str().ok()?.to_owned()
    } else {
        // Without TLS, etcd takes all of HTTP/2 for gRPC.
        let mut stream = TcpStream::connect(connection.address.socket).await.ok()?;
        let request = format!("GET /version HTTP/1.0\r\nHost: {}\r\n\r\n", connection.address);
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut reply = String::new();
        stream.take(LONGEST).read_to_string(&mut reply).await.ok()?;
        reply.lines().find_map(|line| line.strip_prefix("Date: "))?.to_owned()
    };
    httpdate::parse_http_date(&date).ok()
}
