//! One route's table.

use leasehold_core::RouteSpec;
use serde::Deserialize;

use super::fault::{Fault, read_table};
use super::screen;
use super::values::{Span, Word};
use crate::backend::Value;

#[derive(Clone, Deserialize)]
pub(super) struct RouteTable {
    prefix: String,
    store: String,
    from: Option<String>,
    also: Option<String>,
    require: Option<Word>,
    max_hold: Option<Span>,
    generation: Option<u8>,
}

impl RouteTable {
    pub(super) fn read(table: &Value) -> Result<Self, Fault> {
        let route = read_table(table)?;
        if let Value::Table(table) = table {
            for (key, value) in table {
                screen::refuse_blank(key, value)?;
                screen::refuse_password(key, value)?;
            }
        }
        Ok(route)
    }

    pub(super) fn spec(&self) -> Result<RouteSpec, Fault> {
        // Names may hold spaces, but a stray one here would silently send a route's locks to another store.
        if self.prefix.trim() != self.prefix {
            return Err(Fault::at("prefix", "starts or ends with a space; remove it"));
        }
        let mut spec = RouteSpec::default();
        spec.require_cp = match self.require.as_ref().map(Word::as_str) {
            None => false,
            Some("cp") => true,
            Some(_) => return Err(Fault::at("require", "can only be \"cp\"")),
        };
        spec.prefix = self.prefix.clone();
        spec.store = self.store.trim().into();
        spec.from = self.from.as_deref().map(|store| store.trim().into());
        spec.also = self.also.as_deref().map(|store| store.trim().into());
        spec.max_hold = self.max_hold.map(|span| span.0);
        spec.generation = self.generation;
        Ok(spec)
    }
}
