mod batcher;
mod endpoints;
mod mailbox;
mod reconnecting;
#[cfg(feature = "tls")]
mod tls;
