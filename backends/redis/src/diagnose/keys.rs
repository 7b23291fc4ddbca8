//! Looks for keys in the namespace that no client would use. Those that block a name are found by listing.

use std::sync::Arc;

use leasehold_core::backend::{Endpoint, Severity};

use crate::connection::Pool;
use crate::scan::glance;

/// They do no harm, so a glance is enough.
pub(super) async fn finding(pool: &Pool, server: &Arc<Endpoint>) -> Option<(Severity, String)> {
    let layout = &pool.servers.layout;
    let (keys, _) = glance(pool, std::slice::from_ref(server), &layout.all_keys()).await.ok()?;
    let some: Vec<_> = keys.iter().filter(|key| !layout.has(key)).take(10).collect();
    (!some.is_empty())
        .then(|| (Severity::Note, format!("the namespace has keys that are no locks, such as {some:?}")))
}
