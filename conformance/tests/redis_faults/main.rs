//! The faults and traps that only Redis has, on real servers and through the public API.

mod access;
mod backlogs;
mod cluster;
mod connections;
mod corruption;
mod fleet;
mod forgetting;
mod front;
mod guest;
mod hand_over;
mod layout;
mod managed;
mod marks;
mod membership;
mod memory;
mod protocols;
mod redlock;
mod replicas;
mod requests;
mod restarts;
mod scene;
mod sentinel;
