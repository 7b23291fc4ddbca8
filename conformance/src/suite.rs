//! The cases as a test program.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::{Fixture, Runner, Verdict, cases, holder, log_watch};

/// Cases mostly wait, so far more run at once than there are cores.
const CASES_AT_ONCE: usize = 64;

static PANICKED: AtomicBool = AtomicBool::new(false);

/// Runs every case on each of its topologies, as tests named `topology::promise::case`.
///
/// It takes the arguments of any Rust test program. A case that is not offered or not testable shows as
/// ignored, with the reason. A panic on any thread fails the run.
#[derive(Default)]
#[must_use]
pub struct Suite {
    runners: Vec<Runner>,
}

impl Suite {
    /// A suite without topologies.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a topology. Its fixture is dropped after its last case, and should start nothing until it is used.
    pub fn topology(mut self, name: &str, fixture: impl Fixture) -> Self {
        self.runners.push(Runner::new(name, fixture));
        self
    }

    /// Runs the tests. Call it from the `main` of a test with `harness = false`, which the cases also start
    /// as their holders in other processes.
    pub fn run(self) -> ExitCode {
        if let Some(topology) = holder::summoned_for() {
            let runner = self.runners.iter().find(|runner| runner.topology() == topology);
            return runner.map_or(ExitCode::FAILURE, |runner| holder::serve(runner.fixture()));
        }
        log_watch::install();
        watch_for_panics();
        let mut arguments = Arguments::from_args();
        arguments.test_threads.get_or_insert(CASES_AT_ONCE);
        let trials = self.runners.into_iter().map(Arc::new).flat_map(|runner| {
            cases().map(move |case| {
                let runner = runner.clone();
                Trial::ignorable_test(format!("{}::{case}", runner.topology()), move || {
                    match runner.run(case) {
                        Verdict::Passed => Ok(Completion::Completed),
                        Verdict::Failed(reason) => Err(reason.into()),
                        other => Ok(Completion::ignored_with(other)),
                    }
                })
            })
        });
        let conclusion = libtest_mimic::run(&arguments, trials.collect());
        if PANICKED.load(Relaxed) {
            eprintln!("error: a thread panicked during the run; its message is above");
            return ExitCode::FAILURE;
        }
        conclusion.exit_code()
    }
}

/// A client survives a panic in its backend, so no case need fail for one.
fn watch_for_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, Relaxed);
        print(panic);
    }));
}
