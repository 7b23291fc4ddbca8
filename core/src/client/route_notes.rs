//! Notes in each store which names the client's routes send elsewhere. A client that lacks such a route would take
//! those locks in the wrong store, beside their holders, and is refused by the note.

use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::select_all;

use crate::Result;
use crate::ledger::{Ledger, Role};
use crate::route::{Route, Routes};
use crate::store::Store;

/// Keeps the notes up in the background, from the first use of either store until the client closes or has gone.
pub(super) fn start(stores: &[Arc<Store>], routes: &Routes) {
    let is_routed_to =
        |store: &&Arc<Store>| !store.is_foreign && routes.iter().any(|route| route.uses(store));
    for store in stores.iter().filter(is_routed_to) {
        // A move has its own record in both stores.
        for route in routes.iter().filter(|route| route.from.is_none() && !route.uses(store)) {
            let used = [store, &route.store].map(|store| store.namespace.first_use().boxed());
            let notes = keep_noted(Arc::downgrade(store), Arc::downgrade(route));
            store.runtime.spawn(store.dispatcher.until_closing(select_all(used).then(|_| notes)));
        }
    }
}

async fn keep_noted(store: Weak<Store>, route: Weak<Route>) {
    while let Some((store, route)) = store.upgrade().zip(route.upgrade()) {
        // No call depends on it, so after a failure there is only the next time.
        let _ = note(&store, &route).await;
        let pause = store.runtime.sleep(store.policy.ttl / 2);
        drop((store, route));
        pause.await;
    }
}

async fn note(store: &Store, route: &Route) -> Result<()> {
    // First, so that the record has a birth by which it is known if the route's store is this one too.
    store.namespace.refresh().await?;
    let target = match route.store.namespace.read_ledger().await {
        Ok((_, ledger)) => ledger,
        Err(error) => route.store.namespace.cached().ok_or(error)?.ledger.clone(),
    };
    // A route that its own store refuses is the wrong one, and must not shut out the clients that are right.
    target.admit_all(&route.scope, &Role::Resident(route.generation))?;
    let change = |ledger: &mut Ledger, _: &_, now| {
        // Two stores of a config may be one namespace of one server.
        if !ledger.history.is_same_record(&target.history) {
            ledger.note_route(&route.scope, &route.store.name, route.generation, store.policy.ttl, now);
        }
    };
    store.namespace.update(change).await.map(drop)
}
