//! Four-letter commands, and what they tell of a server that gives no session.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

#[cfg(feature = "tls")]
use leasehold_core::backend::kit::tls;
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

#[cfg(feature = "tls")]
use super::tunnel;

const LONGEST_REPLY: u64 = 64 * 1024;
/// How long a server is given to end a connection for which it has no room.
const SILENCE: Duration = Duration::from_millis(500);
const RESET_PATIENCE: Duration = Duration::from_millis(10);

/// The reply to a command, on a connection of its own. It is empty if the server hangs up.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
pub async fn send(
    settings: &Settings,
    endpoint: &Endpoint,
    socket: SocketAddr,
    command: &str,
) -> Result<String> {
    #[cfg(feature = "tls")]
    if let Some(certificates) = settings.credentials().await?.tls {
        let reply = exchange(tunnel::connect(&certificates, endpoint, socket).await?, command).await;
        let failure = |error| Error::unavailable(format_args!("TLS: {error}"));
        return reply.map_err(|error| tls::refusal(&error).unwrap_or_else(|| failure(error)));
    }
    match TcpStream::connect(socket).await {
        Ok(stream) => Ok(exchange(stream, command).await.unwrap_or_default()),
        Err(error) if is_reset(&error) => Ok(String::new()),
        Err(error) => Err(Error::unavailable(error)),
    }
}

/// Finds out why a server gave no session, which the client does not say. Gives `None` if it serves now.
pub async fn explain_refusal(
    settings: &Settings,
    endpoint: &Endpoint,
    socket: SocketAddr,
    runtime: &Runtime,
) -> Option<Error> {
    let mut status = match send(settings, endpoint, socket, "srvr").await {
        Ok(status) => status,
        Err(error) => return Some(error),
    };
    if status.is_empty() && settings.tls.is_none() {
        match status_after_silence(socket, runtime).await {
            Ok(later) => status = later,
            Err(error) if is_reset(&error) => {
                let cause = "the server has no connection to spare for this host; raise its maxClientCnxns";
                return Some(Error::server_full(cause));
            }
            Err(_) => {}
        }
    }
    if status.is_empty() {
        let advice = "check the port, the tls settings and the server's maxClientCnxns";
        return Some(Error::unavailable(format_args!("the connection was closed; {advice}")));
    }
    status.contains("not currently serving").then(|| Error::unavailable("the member has no quorum"))
}

/// Asks for the status only after a silence. A full server resets the connection before that, while a proxy without a
/// server ends it in the ordinary way, and a TLS port waits for the first bytes.
async fn status_after_silence(socket: SocketAddr, runtime: &Runtime) -> io::Result<String> {
    let mut stream = TcpStream::connect(socket).await?;
    let mut byte = [0];
    tokio::select! {
        read = stream.read(&mut byte) => read?,
        () = runtime.sleep(SILENCE) => return Ok(exchange(stream, "srvr").await.unwrap_or_default()),
    };
    // The server ends its side of the connection just before it resets it.
    tokio::select! {
        _ = stream.ready(Interest::ERROR) => {}
        () = runtime.sleep(RESET_PATIENCE) => {}
    }
    stream.take_error()?.map_or(Ok(String::new()), Err)
}

fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, command: &str) -> io::Result<String> {
    // A TLS port needs a fifth byte to see that this is no TLS, and to hang up.
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    match stream.take(LONGEST_REPLY).read_to_end(&mut reply).await {
        // The server may end its reply by resetting the connection.
        Err(error) if reply.is_empty() => Err(error),
        _ => Ok(String::from_utf8_lossy(&reply).into_owned()),
    }
}
