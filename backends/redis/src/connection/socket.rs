//! A TCP stream that needs no I/O driver from those who use it.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// How a [`Socket`] learns of what arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookout {
    /// The reactor wakes its reader.
    Reactor,
    /// The next read keeps its thread for up to this long. After that there is nobody.
    Once(Duration),
    /// Reads find nothing, and no thread is woken.
    Nobody,
}

pub(super) struct Socket {
    stream: Option<Stream>,
    lookout: Arc<Mutex<Lookout>>,
    reactor: Handle,
}

enum Stream {
    Watched(TcpStream),
    Polled(std::net::TcpStream),
}

impl Socket {
    /// The current runtime watches it.
    pub(super) fn new(stream: TcpStream, lookout: Arc<Mutex<Lookout>>) -> Self {
        Self { stream: Some(Stream::Watched(stream)), lookout, reactor: Handle::current() }
    }

    fn stream(&mut self) -> io::Result<&mut Stream> {
        let stream = match (self.stream.take(), *self.lookout.lock() != Lookout::Reactor) {
            (Some(Stream::Watched(stream)), true) => Stream::Polled(stream.into_std()?),
            (Some(Stream::Polled(stream)), false) => {
                let _context = self.reactor.enter();
                Stream::Watched(TcpStream::from_std(stream)?)
            }
            (stream, _) => stream.ok_or(io::ErrorKind::NotConnected)?,
        };
        Ok(self.stream.insert(stream))
    }
}

fn if_ready(result: io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (lookout, socket) = (self.lookout.clone(), self.get_mut());
        match socket.stream()? {
            Stream::Watched(stream) => Pin::new(stream).poll_read(context, buffer),
            Stream::Polled(stream) => {
                let Lookout::Once(limit) = std::mem::replace(&mut *lookout.lock(), Lookout::Nobody) else {
                    return Poll::Pending;
                };
                let limit = limit.try_into().unwrap_or_default();
                if poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&limit)) != Ok(1) {
                    return Poll::Pending;
                }
                let room = buffer.initialize_unfilled_to(buffer.remaining().min(512));
                if_ready(stream.read(room)).map_ok(|length| buffer.advance(length))
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.get_mut().stream()? {
            Stream::Watched(stream) => Pin::new(stream).poll_write(context, bytes),
            Stream::Polled(stream) => if_ready(stream.write(bytes)),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
