//! The leasehold command: flock for a cluster.
fn main() {}
