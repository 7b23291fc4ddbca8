//! Compares a route with the stores' records and claims, to find a move's state and steps taken out of order.

use std::sync::Arc;

use super::{MovePhase, RouteReport};
use crate::backend::{Finding, Severity};
use crate::ledger::{Entry, Ledger, Role, State};
use crate::route::Route;
use crate::route::moving::{opening, source_role};
use crate::store::{SCRATCH, Store};
use crate::{ClaimInfo, Result};

/// After so many pages in a row without a claim, a listing is walking keys of others, which `check` must not wait for.
const MOST_EMPTY_PAGES: u32 = 8;

/// The records of the stores that could be read.
pub(super) struct Ledgers<'a>(pub(super) Vec<(&'a Arc<Store>, Ledger)>);

impl Ledgers<'_> {
    pub(super) async fn check(&self, route: &Route) -> RouteReport {
        let mut check = Check { route, findings: Vec::new() };
        let mut phase = None;
        match (self.of(&route.store.name), route.from.as_ref().map(|old| self.of(&old.name))) {
            (Some((_, ledger)), None) => check.settled(ledger, self).await,
            (Some((_, ledger)), Some(Some((old, old_ledger)))) => {
                phase = Some(check.moving(ledger, old, old_ledger).await);
            }
            _ => check.say(Severity::Unknown, "not checked, because a store of it could not be read".into()),
        }
        if let Some(other) = route.also.as_ref().filter(|other| self.of(&other.name).is_some()) {
            check.shared(other).await;
        }
        RouteReport {
            prefix: route.scope.prefix.clone(),
            store: route.store.name.to_string(),
            from: route.from.as_ref().map(|old| old.name.to_string()),
            phase,
            findings: check.findings,
        }
    }

    fn of(&self, name: &str) -> Option<(&Arc<Store>, &Ledger)> {
        self.0.iter().find(|(store, _)| *store.name == *name).map(|(store, ledger)| (*store, ledger))
    }
}

struct Check<'a> {
    route: &'a Route,
    findings: Vec<Finding>,
}

impl Check<'_> {
    /// A route without `from`.
    async fn settled(&mut self, ledger: &Ledger, all: &Ledgers<'_>) {
        let Route { scope, store, generation, .. } = self.route;
        self.refuse(
            ledger
                .admit_all(scope, &Role::Resident(*generation))
                .map_err(|error| error.in_store(&store.name)),
        );
        let arrived = ledger.moves(&scope.prefix).next().filter(|entry| entry.state == State::Arrived);
        if let Some(entry) = arrived
            && let Some((old, old_ledger)) = all.of(&entry.peer)
        {
            self.final_bar(entry, old, old_ledger);
        }
        for (other, _) in all.0.iter().filter(|(other, _)| !self.route.uses(other) && !other.is_foreign) {
            let tag = arrived.map(|entry| entry.id.as_str());
            let Some(stray) = self.claim_in(other, tag).await else { continue };
            // Two stores of a config may be one namespace of one server.
            let twin =
                store.search(&stray.name, 1, |claim| claim.since == stray.since && claim.pid == stray.pid);
            if twin.await.is_ok_and(|twins| twins.claims.is_empty()) {
                self.split(&stray);
            }
        }
    }

    async fn moving(&mut self, ledger: &Ledger, old: &Arc<Store>, old_ledger: &Ledger) -> MovePhase {
        let Route { scope, store, generation, .. } = self.route;
        let Some(entry) = ledger.find_move(scope, *generation) else {
            self.refuse(opening(self.route, old, old_ledger, ledger).map(drop));
            if let Some(early) = self.claim_in(store, None).await {
                self.split(&early);
            }
            self.old_config(old, None, "a cutover now would shut it out").await;
            return MovePhase::NotStarted;
        };
        if entry.state == State::Arrived {
            self.refuse(ledger.admit_all(scope, &Role::Resident(*generation)));
            self.final_bar(entry, old, old_ledger);
            match self.claim_in(old, Some(&entry.id)).await {
                Some(straggler) => self.split(&straggler),
                None => {
                    self.say(Severity::Note, "the move is closed; roll out the config without `from`".into())
                }
            }
            return MovePhase::Closed;
        }
        let barred = old_ledger.find_move(scope, *generation).is_some_and(Entry::is_bar);
        if entry.state == State::Abandoned {
            let (severity, message) = if barred {
                (Severity::Error, "the old store is still barred; run `leasehold cutover --abandon` again")
            } else {
                (
                    Severity::Note,
                    "the move is abandoned; roll the old config back out, or run `leasehold cutover`",
                )
            };
            self.say(severity, message.into());
            return MovePhase::Abandoned;
        }
        self.refuse(
            old_ledger.admit_all(scope, &source_role(old, entry)).map_err(|error| error.in_store(&old.name)),
        );
        let fate = if barred { "it is refused its next lock" } else { "a cutover now would shut it out" };
        self.old_config(old, Some(&entry.id), fate).await;
        if barred {
            self.say(
                Severity::Warning,
                "the cutover has not finished; if it is not running, run it again".into(),
            );
        }
        if barred { MovePhase::CuttingOver } else { MovePhase::Open }
    }

    /// Warns of a claim in the old store that takes no part in move `id`.
    async fn old_config(&mut self, old: &Arc<Store>, id: Option<&str>, fate: &str) {
        if let Some(ClaimInfo { name, host, pid, .. }) = self.claim_in(old, id).await {
            let message = format!("process {pid} on {host:?} claims {name:?} with the old config; {fate}");
            self.say(Severity::Warning, message);
        }
    }

    /// A route that takes another library's lock too.
    async fn shared(&mut self, other: &Arc<Store>) {
        let guarantees = self.route.guarantees();
        let order = if guarantees.fair { "" } else { " keep no order among themselves or with ours, and" };
        let weaker = if self.route.store.guarantees.is_cp() && !guarantees.is_cp() {
            ", and no longer CP"
        } else {
            ""
        };
        let message = format!(
            "with `also`, its locks are exclusive only{weaker}; the other library's clients{order} get no fencing token"
        );
        self.say(Severity::Note, message);
        self.refuse(other.self_test(&self.route.scope.prefix).await.map(drop));
    }

    fn final_bar(&mut self, entry: &Entry, old: &Store, old_ledger: &Ledger) {
        let prefix = &entry.scope.prefix;
        let old = &old.name;
        let fault = match old_ledger.moves(prefix).find(|bar| bar.generation >= entry.generation) {
            None => format!(
                "store {old:?} has lost its mark of the cutover, the bar, so it would serve a client of the old config"
            ),
            Some(bar) if bar.state == State::Leaving => "the cutover stopped just before its end".into(),
            Some(_) => return,
        };
        self.say(
            Severity::Warning,
            format!("{fault}; run `leasehold cutover {prefix:?}` with the moving config"),
        );
    }

    /// A claim on one of the route's names in `store`, other than those of clients that take part in move `id`.
    async fn claim_in(&mut self, store: &Arc<Store>, id: Option<&str>) -> Option<ClaimInfo> {
        let scope = &self.route.scope;
        let wanted = |claim: &ClaimInfo| {
            scope.covers(&claim.name)
                && !claim.name.contains(SCRATCH)
                && (id.is_none() || claim.moving.as_deref() != id)
        };
        let trouble = match store.search_briefly(&scope.prefix, 1, MOST_EMPTY_PAGES, wanted).await {
            Ok(found) if found.claims.is_empty() && found.next.is_some() => {
                format!("store {:?} has too many other keys; `leasehold list` walks them all", store.name)
            }
            Ok(found) => return found.claims.into_iter().next(),
            Err(error) => error.to_string(),
        };
        self.say(Severity::Unknown, format!("its claims could not be listed: {trouble}"));
        None
    }

    fn split(&mut self, claim: &ClaimInfo) {
        let ClaimInfo { name, store, host, pid, .. } = claim;
        let message = format!(
            "process {pid} on {host:?} claims {name:?} in store {store:?} alone, so it and clients of the other store \
             do not exclude each other; stop it, and change stores only by a move with `from`"
        );
        self.say(Severity::Error, message);
    }

    fn refuse(&mut self, admitted: Result<()>) {
        if let Err(error) = admitted {
            self.say(Severity::Error, error.to_string());
        }
    }

    fn say(&mut self, severity: Severity, message: String) {
        self.findings.push(Finding::new(severity, message));
    }
}
