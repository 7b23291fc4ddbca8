//! The faults and traps that only etcd has, on real servers and through the public API.

mod access;
mod batches;
mod crowds;
mod deployments;
mod layout;
mod leases;
mod marks;
mod members;
mod mutex;
mod quota;
mod restores;
mod scene;
mod tap;
mod terms;
mod watches;
