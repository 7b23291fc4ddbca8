//! The faults and traps that only Redis has, on real servers and through the public API.

mod access;
mod cluster;
mod layout;
mod memory;
mod redlock;
mod replicas;
mod requests;
mod restarts;
mod scene;
mod sentinel;
