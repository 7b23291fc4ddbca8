//! What only PostgreSQL can do to a lock, and the SQL that applications call, on real servers.

mod certificates;
mod check;
mod connections;
mod fence;
mod guest;
mod layout;
mod losses;
mod money;
mod pins;
mod requests;
mod scene;
mod schemas;
mod standby;
mod urls;
