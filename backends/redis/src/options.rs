//! The settings that only Redis has.

use leasehold_core::backend::SecretString;

/// How the Redis servers are arranged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Topology {
    /// The endpoint is a primary.
    #[default]
    Standalone,
    /// The endpoints are sentinels, which name the primary.
    Sentinel,
    /// The endpoints are some of the nodes of a Redis Cluster.
    Cluster,
    /// The endpoints are independent primaries, of which a majority must agree.
    Redlock,
}

/// The settings that only Redis has. `Debug` shows no secret.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RedisOptions {
    /// How the servers are arranged.
    pub topology: Topology,
    /// The name under which the sentinels know the primary.
    pub master_name: Option<String>,
    /// How many replicas must have a grant or a renewal before it counts.
    pub min_replicas: u32,
    /// The user to log in to the sentinels as.
    pub sentinel_username: Option<String>,
    /// The password to log in to the sentinels with.
    pub sentinel_password: Option<SecretString>,
}
