//! The built program, driven as a user drives it, on real Redis, etcd and ZooKeeper.

mod check;
mod cutover;
mod inspect;
mod once;
mod run;
mod scene;
mod sources;
mod stopping;
mod terminal;
mod usage;
mod verify;
