//! What only PostgreSQL can do to a lock, and the SQL that applications call, on real servers.

mod check;
mod connections;
mod fence;
mod layout;
mod pins;
mod requests;
mod scene;
mod standby;
