//! What needs no server: the config, core's logic on the memory store, the macro and monitoring.

mod attribute;
mod blocking;
mod blocking_and_async;
mod bystanders;
#[cfg(feature = "full")]
mod config;
mod deadlines;
mod errors;
mod hand_over;
mod manual;
mod monitoring;
mod moving;
mod properties;
mod requests;
mod service;
mod timing;

/// A namespace of the process-wide memory store that no other test uses.
fn namespace() -> String {
    format!("t{:x}", fastrand::u64(..))
}

fn client(toml: &str) -> leasehold::Result<leasehold::Locks> {
    leasehold::Locks::builder(leasehold::Config::from_toml(toml)?).build()
}

fn kind<T: std::fmt::Debug>(result: leasehold::Result<T>) -> leasehold::ErrorKind {
    result.unwrap_err().kind()
}
