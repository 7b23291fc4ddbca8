//! A proxy that stands for a managed service: it refuses commands in words of its own, and moves between servers.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

/// What the server is sent in place of a command.
type Rule = dyn Fn(Vec<String>) -> Vec<String> + Send + Sync;

pub struct Front {
    port: u16,
    server: Arc<AtomicU16>,
}

impl Front {
    /// `refusal` gives the error that a command is refused with, if it is.
    pub fn new(server: u16, refusal: impl Fn(&[String]) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::rewriting(server, move |words| match refusal(&words) {
            // The server says the refusal, so that replies keep their order.
            Some(text) => vec!["EVAL".into(), "return {err = ARGV[1]}".into(), "0".into(), text],
            None => words,
        })
    }

    pub fn rewriting(server: u16, rule: impl Fn(Vec<String>) -> Vec<String> + Send + Sync + 'static) -> Self {
        let (listener, rule) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(rule));
        let front = Self { port: listener.local_addr().unwrap().port(), server: Arc::new(server.into()) };
        let server = front.server.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (port, rule) = (server.load(Ordering::SeqCst), rule.clone());
                thread::spawn(move || relay(client, port, &*rule));
            }
        });
        front
    }

    /// The start of a store's table.
    pub fn table(&self) -> String {
        format!("backend = 'redis'\nendpoints = ['127.0.0.1:{}']\nnamespace = 'shop'\n", self.port)
    }

    /// Open connections stay where they are.
    pub fn lead_to(&self, server: u16) {
        self.server.store(server, Ordering::SeqCst);
    }
}

fn relay(client: TcpStream, port: u16, rule: &Rule) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.set_nodelay(true).and(client.set_nodelay(true))?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || std::io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both)));
    let mut parser = redis::Parser::new();
    while let Ok(command) = parser.parse_value(&client) {
        let words: Vec<String> = redis::from_redis_value(command).unwrap();
        server.write_all(&redis::Cmd::new().arg(rule(words)).get_packed_command())?;
    }
    server.shutdown(Shutdown::Both)
}
