//! The deployments that can be soaked.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use leasehold_testbed::Topology;

/// The servers of a soak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Target {
    /// Three etcd members
    Etcd,
    /// Three ZooKeeper members
    Zookeeper,
    /// One Redis server with `appendfsync always`
    Redis,
    /// One Redis server that saves nothing, so that each restart empties it
    RedisUnsaved,
    /// A primary, two replicas and three sentinels, with failovers that lose writes
    RedisFailover,
    /// The same, with `min_replicas = 1`
    RedisMinReplicas,
    /// Five independent Redis servers, which now and then restart empty
    Redlock,
    /// One PostgreSQL server
    Postgres,
    /// A PostgreSQL primary and its synchronous standby, which now and then is promoted
    PostgresStandby,
    /// One PostgreSQL server behind PgBouncer in transaction mode
    PostgresPooled,
}

impl Target {
    pub(crate) fn topology(self) -> Topology {
        let topology = match self {
            Self::Etcd => Topology::etcd(3),
            Self::Zookeeper => Topology::zookeeper(3),
            Self::Redis => Topology::redis().durable(),
            Self::RedisUnsaved => Topology::redis(),
            Self::RedisFailover => Topology::redis_sentinel(2).durable(),
            Self::RedisMinReplicas => Topology::redis_sentinel(2).durable().min_replicas(1),
            Self::Redlock => Topology::redlock(5).durable(),
            Self::Postgres => Topology::postgres(),
            Self::PostgresStandby => Topology::postgres_standby(),
            Self::PostgresPooled => Topology::postgres_pooled(),
        };
        if self.rotates_passwords() { topology.auth() } else { topology }
    }

    /// A digest login of ZooKeeper is its password, so another password is another user.
    pub(crate) fn rotates_passwords(self) -> bool {
        self != Self::Zookeeper
    }

    pub(crate) fn has_sentinels(self) -> bool {
        matches!(self, Self::RedisFailover | Self::RedisMinReplicas)
    }

    pub(crate) fn ttl(self) -> Duration {
        // A lease that ends before a failover does would hide what the failover lost.
        Duration::from_secs(if self.has_sentinels() || self == Self::PostgresStandby { 5 } else { 2 })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
