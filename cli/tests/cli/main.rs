//! The built program, driven as a user drives it, on real Redis, etcd and ZooKeeper.

mod check;
mod cutover;
mod first_ten_minutes;
mod inspect;
mod keep;
mod leftovers;
mod like_flock;
mod nesting;
mod once;
mod recovery;
mod run;
mod scene;
mod schedule;
mod sources;
mod stopping;
mod terminal;
mod usage;
mod verify;
