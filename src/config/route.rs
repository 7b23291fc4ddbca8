//! One route's table.

use leasehold_core::RouteSpec;
use serde::Deserialize;

use super::fault::Fault;
use super::values::{Span, Word};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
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
    pub(super) fn spec(&self) -> Result<RouteSpec, Fault> {
        // Names may hold spaces, but a stray one here would silently send a route's locks to another store.
        if self.prefix.trim() != self.prefix {
            return Err(Fault::at(
                "prefix",
                format_args!("{:?} starts or ends with a space; remove it", self.prefix),
            ));
        }
        let mut spec = RouteSpec::default();
        spec.require_cp = match self.require.as_ref().map(Word::as_str) {
            None => false,
            Some("cp") => true,
            Some(other) => {
                return Err(Fault::at("require", format_args!("can only be \"cp\", not {other:?}")));
            }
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
