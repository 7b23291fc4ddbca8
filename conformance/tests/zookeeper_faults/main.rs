//! Faults and traps that only ZooKeeper has, on real servers and through the public API.

mod access;
mod containers;
mod foreign;
mod layout;
mod marks;
mod members;
mod requests;
mod restores;
mod scene;
mod sessions;
mod snapshots;
mod tap;
