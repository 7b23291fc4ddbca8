//! Runs a request on a session, against the tables wherever they are, and makes them if they are needed.

use std::time::Duration;

use leasehold_core::Error;
use tokio_postgres::Row;

use super::session::{Parameter, Session};
use crate::error::{Failure, column, only_row};
use crate::layout::{self, Tables};

/// How long an update of the procedures waits for another, which may be part of a long migration.
const UPDATE_PATIENCE: Duration = Duration::from_millis(50);

const IS_RESTORING: &str = "SELECT count(*) > 0 AS restoring FROM pg_catalog.pg_stat_activity
                            WHERE application_name = 'pg_restore' AND datname = current_database()";

/// What a request needs of the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Nothing: it asks about the server.
    Server,
    /// It returns no rows if there are no tables.
    Existing,
    /// It makes the tables if there are none, and brings old procedures up to date.
    Create,
}

/// A statement, in which `@schema@` stands for the schema of the tables.
pub(crate) struct Request<'a> {
    pub(crate) access: Access,
    pub(crate) statement: &'a str,
    pub(crate) parameters: &'a [Parameter<'a>],
    /// A statement that must succeed afterwards, on the same session, for the rows to count.
    pub(crate) confirmation: Option<&'a str>,
    /// How long it may take to get a session, and then again to get the answer.
    pub(crate) limit: Duration,
}

impl<'a> Request<'a> {
    pub(crate) fn new(
        access: Access,
        statement: &'a str,
        parameters: &'a [Parameter<'a>],
        limit: Duration,
    ) -> Self {
        Self { access, statement, parameters, confirmation: None, limit }
    }

    /// It is sent again only after it failed for want of the layout, and so was not applied.
    pub(super) async fn run(&self, session: &Session) -> Result<Vec<Row>, Failure> {
        if self.access == Access::Server {
            return session.query(self.statement, self.parameters).await;
        }
        if self.access == Access::Create && session.take_update() {
            // The old procedures work too, so only a broken connection fails the request.
            if let Err(broken @ Failure::Broken(_)) = install(session, UPDATE_PATIENCE).await {
                return Err(broken);
            }
        }
        if let Some(rows) = self.attempt(session).await? {
            return Ok(rows);
        }

        // Another client may have made the tables meanwhile, or they were dropped or moved.
        session.locate().await?;
        if let Some(rows) = self.attempt(session).await? {
            return Ok(rows);
        }
        if self.access == Access::Existing && session.tables().is_none() {
            return Ok(Vec::new());
        }

        install(session, self.limit / 2).await?;
        session.locate().await?;
        let tables = session.tables().ok_or_else(|| {
            Error::unavailable("another client was making tables, and made none for this one")
        })?;
        self.send(session, &tables).await
    }

    /// Returns `None` if some of the layout is not where the session last saw it.
    async fn attempt(&self, session: &Session) -> Result<Option<Vec<Row>>, Failure> {
        let Some(tables) = session.tables() else { return Ok(None) };
        match self.send(session, &tables).await {
            Err(Failure::Absent(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn send(&self, session: &Session, tables: &Tables) -> Result<Vec<Row>, Failure> {
        let rows = session.query(&tables.qualify(self.statement), self.parameters).await?;
        if let Some(confirmation) = self.confirmation {
            session.query(&tables.qualify(confirmation), &[]).await?;
        }
        Ok(rows)
    }
}

async fn install(session: &Session, patience: Duration) -> Result<(), Failure> {
    // `pg_restore --clean` drops the tables first, and fails if they are back before it has made them.
    if column(&only_row(session.query(IS_RESTORING, &[]).await?)?, "restoring")? {
        return Err(
            Error::unavailable("the tables are missing, and pg_restore is at work in the database").into()
        );
    }
    session.script(&layout::installation(session.context.lock_schema.as_deref(), patience)).await
}
