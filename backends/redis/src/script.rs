//! The Lua scripts, and the commands that run them.

use std::sync::LazyLock;

use redis::Cmd;

/// A script's text and its SHA-1.
#[derive(Debug)]
pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

/// A script is its texts one after the other.
macro_rules! script {
    ($name:ident = $($text:expr),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| Script::new(concat!($($text),+)));
    };
}

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!("scripts/", $file, ".lua"))),+) };
}

script!(
    QUEUE = lua!("batch", "lone_releases", "call", "sequence", "lone_acquires", "keep", "claim", "queue")
);
script!(REDLOCK = "local answers = {}\n", lua!("batch", "call", "sequence", "keep", "claim", "redlock"));
script!(INSPECT = lua!("call", "inspect"));
script!(MARK = lua!("call", "keep", "mark"));
script!(READ_INDEX = lua!("call", "read_index"));
script!(FIND_ENDED = lua!("call", "find_ended"));
script!(SWEEP = lua!("call", "sweep"));
script!(JOIN = lua!("call", "join"));
script!(FOREIGN = lua!("call", "foreign"));
script!(WRITE_RECORD = lua!("call", "write_record"));
script!(COPY_RECORD = lua!("call", "copy_record"));
script!(VOTE_RECORD = lua!("call", "vote_record"));

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// The start of a call by hash, to which that many keys and then the arguments are added.
    pub(crate) fn call(&self, keys: usize) -> Cmd {
        let mut command = Cmd::with_capacity(8 + 6 * keys, 128 + 256 * keys);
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
