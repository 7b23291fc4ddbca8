//! The example of a command with an outside backend. This program runs itself again, as that command.

#[path = "../examples/own_command.rs"]
mod example;

use std::process::{Command, ExitCode};

fn expect(url: &str, arguments: &str, status: i32, words: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env("AS_COMMAND", "1").args(["--url", url]).args(arguments.split(' '));
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.code() == Some(status) && text.contains(words), "{url} {arguments}: {text}");
}

fn main() -> ExitCode {
    if std::env::var_os("AS_COMMAND").is_some() {
        return example::main();
    }
    expect("shelf://localhost?drawer=3", "run job -- printenv LEASEHOLD_NAME", 0, "job");
    expect("shelfs://localhost?drawer=3", "check", 0, "ok, with");
    expect("shelf://localhost?drawer=3", "verify", 0, "passed");
    expect("shelf://localhost?drawer=300", "check", 78, "stores.default.drawer: expected a whole number");
    expect("shelf://localhost?drawer=3&draw=1", "list", 78, "stores.default.draw: is an unknown key");
    ExitCode::SUCCESS
}
