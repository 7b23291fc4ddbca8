//! Looks for signs that the database has gone back in time, by comparing it with the note in the record.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use leasehold_core::backend::{DataLoss, Endpoint, Review};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use crate::connection::Access;
use crate::error::{Failure, column, garbled};
use crate::inbox::{Origin, Transaction};
use crate::options::Failover;
use crate::store::{ON_PRIMARY, Store};
use crate::survey::survey;

/// How long a review waits for the endpoints that it does not need.
const SURVEY_LIMIT: Duration = Duration::from_millis(250);

const SYSTEM: &str = "(SELECT system_identifier FROM pg_control_system())";
const TIMELINE: &str = "left(pg_walfile_name(pg_current_wal_lsn()), 8)";

/// What the record says of the database. A service may hide the first two, or show them only to some roles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    /// Chosen by `initdb`.
    system: Option<i64>,
    /// Changes with each promotion, and each recovery to a point in time.
    timeline: Option<String>,
    /// The object id of `leasehold_claims`.
    table: i64,
    /// Whether commits wait for a standby.
    synchronous: bool,
    /// When the server was started on which the last loss was found.
    lost_on: Option<i64>,
}

/// The database as it is now.
struct Found {
    note: Note,
    started: i64,
    /// It was promoted after it had replayed commits as they were made. A recovery replays only those from before
    /// its start.
    was_streaming: bool,
}

#[derive(Default)]
pub(crate) struct Reviewer {
    systems: Mutex<Systems>,
}

/// The system that each endpoint last led to.
#[derive(Default)]
struct Systems {
    of_endpoint: HashMap<Endpoint, i64>,
    /// The start of the primary under which they were last seen to agree.
    agreed_under: Option<i64>,
}

impl Reviewer {
    pub(crate) async fn review(&self, store: &Store, noted: Option<&str>) -> Result<Review> {
        let mut review = Review::default();
        let found = look(store).await?;
        self.ensure_one_system(store, found.as_ref().map(|found| found.started)).await?;
        let Some(found) = found else { return Ok(review) };

        let noted: Option<Note> = noted.and_then(|text| serde_json::from_str(text).ok());
        let cause = noted.as_ref().and_then(|noted| {
            sign_of_loss(noted, &found, store.failover, store.inbox.was_rewound(found.started))
        });
        let mut note = found.note;
        if let Some(cause) = cause {
            review.loss = Some(DataLoss::new(cause, Duration::ZERO));
            note.lost_on = Some(found.started);
        } else if let Some(noted) = noted.clone() {
            // What this client cannot read stays, or clients with different rights would rewrite each other's notes.
            note.system = note.system.or(noted.system);
            note.timeline = note.timeline.or(noted.timeline);
            note.lost_on = noted.lost_on;
        }
        if noted.as_ref() != Some(&note) {
            review.note = Some(serde_json::to_string(&note).map_err(garbled)?);
        }
        Ok(review)
    }

    /// Clients that list two systems would take the same lock in each. An endpoint that is down counts as what it was.
    async fn ensure_one_system(&self, store: &Store, started: Option<i64>) -> Result<()> {
        let is_known = started.is_some() && self.systems.lock().agreed_under == started;
        if store.endpoints.len() < 2 || is_known {
            return Ok(());
        }
        let servers = survey(store, SURVEY_LIMIT).await.into_iter().flatten().flatten();
        let mut systems = self.systems.lock();
        systems.of_endpoint.extend(servers.filter_map(|server| Some((server.endpoint, server.system?))));
        if systems.of_endpoint.values().collect::<HashSet<_>>().len() > 1 {
            let endpoints: Vec<_> = store.endpoints.iter().map(Endpoint::to_string).collect();
            return Err(Error::misconfigured(format_args!(
                "endpoints: {} are not one deployment, so their locks do not exclude each other; list only one \
                 primary and its standbys",
                endpoints.join(", ")
            )));
        }
        systems.agreed_under = started;
        Ok(())
    }
}

fn sign_of_loss(
    noted: &Note,
    found: &Found,
    failover: Option<Failover>,
    was_rewound: bool,
) -> Option<&'static str> {
    fn differ<T: PartialEq>(before: &Option<T>, now: &Option<T>) -> bool {
        before.is_some() && now.is_some() && before != now
    }
    let has_every_commit =
        failover == Some(Failover::Synchronous) && noted.synchronous && found.was_streaming;
    if differ(&noted.system, &found.note.system) {
        Some("the database was restored to another server")
    } else if noted.table != found.note.table {
        Some("the tables were restored")
    } else if differ(&noted.timeline, &found.note.timeline) && !has_every_commit {
        Some("the server was recovered from a backup, or is a standby that may have lagged")
    } else if was_rewound && noted.lost_on != Some(found.started) {
        Some("the server lacks transactions that had been committed")
    } else {
        None
    }
}

/// Reads as much as the server allows. Returns `None` if there are no tables.
async fn look(store: &Store) -> Result<Option<Found>> {
    for (system, timeline) in [(SYSTEM, TIMELINE), (SYSTEM, "NULL"), ("NULL", TIMELINE)] {
        match store.run(Access::Existing, &query(system, timeline), &[]).await {
            Ok(rows) => return rows.first().map(|row| read(store, row)).transpose(),
            Err(Failure::Unsupported(_)) => {}
            Err(failure) => return Err(failure.into()),
        }
    }
    let rows = store.run(Access::Existing, &query("NULL", "NULL"), &[]).await?;
    rows.first().map(|row| read(store, row)).transpose()
}

fn query(system: &str, timeline: &str) -> String {
    format!(
        "{ON_PRIMARY} SELECT {system}::bigint AS system, {timeline}::text AS timeline,
             (SELECT typrelid::bigint FROM pg_catalog.pg_type
              WHERE oid = pg_typeof(NULL::@schema@.leasehold_claims)) AS claims,
             current_setting('synchronous_standby_names') <> '' AS synchronous,
             (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint AS started,
             txid_snapshot_xmax(txid_current_snapshot()) AS next_transaction,
             coalesce(pg_last_xact_replay_timestamp() > pg_postmaster_start_time(), false) AS was_streaming"
    )
}

fn read(store: &Store, row: &Row) -> Result<Found> {
    let note = Note {
        system: column(row, "system")?,
        timeline: column(row, "timeline")?,
        table: column(row, "claims")?,
        synchronous: column(row, "synchronous")?,
        lost_on: None,
    };
    let started = column(row, "started")?;
    let transaction = Transaction::Next(column(row, "next_transaction")?);
    store.inbox.observe(Origin { started, table: Some(note.table), transaction });
    Ok(Found { note, started, was_streaming: column(row, "was_streaming")? })
}
