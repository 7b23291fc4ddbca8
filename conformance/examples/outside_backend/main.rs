//! A backend that knows only `leasehold::backend`, and the few lines that give it the whole suite.
//!
//! `cargo run -p leasehold-conformance --example outside_backend`

mod backend;
mod table;

use backend::TableBackend;
use leasehold_conformance::{Plugin, Suite};
use table::Table;

fn main() -> std::process::ExitCode {
    let fixture = Plugin::with_stores_that_forget(
        Table::default,
        Table::names,
        Table::forget,
        |table, settings, runtime| Ok(TableBackend { table, ttl: settings.ttl, runtime }),
    );
    Suite::new().topology("table", fixture).run()
}
