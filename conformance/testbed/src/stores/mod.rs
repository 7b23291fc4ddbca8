//! How each kind of server is started and questioned.

pub(crate) mod cluster;
pub(crate) mod etcd;
pub(crate) mod postgres;
pub(crate) mod redis;
pub(crate) mod sentinel;
pub(crate) mod zookeeper;

/// The value of `name` in a reply made of `name: value` lines.
fn field(reply: &str, name: &str) -> crate::Result<String> {
    let value = reply.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.map(|value| value.trim().to_owned()).ok_or_else(|| format!("no {name} in {reply:?}").into())
}

fn setting(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| default.to_owned())
}
