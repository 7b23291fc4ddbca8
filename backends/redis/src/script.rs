//! The Lua scripts, and the commands that run them.

use std::sync::LazyLock;

use redis::Cmd;

/// A script's text and its SHA-1.
#[derive(Debug)]
pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

macro_rules! script {
    ($name:ident = $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(concat!($(include_str!(concat!("scripts/", $file))),+)));
    };
}

script!(QUEUE = "batch.lua", "queue.lua");
script!(REDLOCK = "batch.lua", "redlock.lua");
script!(INSPECT = "inspect.lua");
script!(WRITE_RECORD = "write_record.lua");
script!(COPY_RECORD = "copy_record.lua");
script!(VOTE_RECORD = "vote_record.lua");

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// The start of a call by hash, to which that many keys and then the arguments are added.
    pub(crate) fn call(&self, keys: usize) -> Cmd {
        let mut command = Cmd::with_capacity(8 + 6 * keys, 128 + 192 * keys);
        command.arg("EVALSHA").arg(&self.hash).arg(keys);
        command
    }

    /// The same call with the script's text, which a server that lacks the script runs and keeps.
    pub(crate) fn with_source(&self, call: &Cmd) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source);
        for argument in call.args_iter().skip(2) {
            if let redis::Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}
