//! What to start.

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// Redis or Valkey.
    Redis,
    /// etcd.
    Etcd,
    /// ZooKeeper.
    ZooKeeper,
    /// PostgreSQL.
    Postgres,
}

impl Store {
    /// The store's `backend` value in a config file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Etcd => "etcd",
            Self::ZooKeeper => "zookeeper",
            Self::Postgres => "postgres",
        }
    }
}

/// Who shows a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tls {
    /// The server only.
    Server,
    /// The server, which demands one of the client too.
    Mutual,
}

/// A login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The user.
    pub username: &'static str,
    /// The password, distinctive enough to search output for.
    pub password: &'static str,
}

impl Credentials {
    /// The login of the client under test.
    pub const CLIENT: Self = Self { username: "app", password: "store-secret-7f3a" };
    /// Its login at the sentinels.
    pub const SENTINEL: Self = Self { username: "watcher", password: "sentinel-secret-91c4" };
    pub(crate) const ADMIN: Self = Self { username: "root", password: "testbed-admin" };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Redis { replicas: usize },
    Sentinel { replicas: usize },
    Cluster { replicas_each: usize },
    Redlock { nodes: usize },
    Etcd { members: usize },
    ZooKeeper { members: usize },
    Postgres { standby: bool, pooler: bool },
}

pub(crate) const MASTER_NAME: &str = "locks";
pub(crate) const SENTINELS: usize = 3;
pub(crate) const SHARDS: usize = 3;

/// The servers of a deployment and their settings.
///
/// By default they are tuned for tests: quick to notice a failure, good for TTLs from 1 s, and never waiting
/// for the disk. A killed etcd or ZooKeeper still keeps its data; Redis does so only if [durable](Self::durable).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Topology {
    pub(crate) shape: Shape,
    pub(crate) durable: bool,
    pub(crate) stock: bool,
    pub(crate) auth: bool,
    pub(crate) tls: Option<Tls>,
    pub(crate) min_replicas: usize,
    pub(crate) peer_links: bool,
    pub(crate) clock_ahead: Option<(usize, std::time::Duration)>,
    pub(crate) args: Vec<String>,
}

impl Topology {
    fn new(shape: Shape) -> Self {
        Self {
            shape,
            durable: false,
            stock: false,
            auth: false,
            tls: None,
            min_replicas: 0,
            peer_links: false,
            clock_ahead: None,
            args: Vec::new(),
        }
    }

    /// One Redis server.
    pub fn redis() -> Self {
        Self::redis_replicated(0)
    }

    /// A Redis primary (member 0) and its replicas, with `min_replicas` set to all of them.
    pub fn redis_replicated(replicas: usize) -> Self {
        Self::new(Shape::Redis { replicas }).min_replicas(replicas)
    }

    /// A Redis primary (member 0), its replicas, and three sentinels (the last members).
    pub fn redis_sentinel(replicas: usize) -> Self {
        Self::new(Shape::Sentinel { replicas })
    }

    /// A Redis Cluster of three primaries (members 0 to 2). A further member `i` starts as a replica of `i % 3`.
    pub fn redis_cluster(replicas_each: usize) -> Self {
        Self::new(Shape::Cluster { replicas_each })
    }

    /// Independent Redis servers.
    pub fn redlock(nodes: usize) -> Self {
        Self::new(Shape::Redlock { nodes })
    }

    /// An etcd cluster.
    pub fn etcd(members: usize) -> Self {
        Self::new(Shape::Etcd { members })
    }

    /// A ZooKeeper ensemble, which grants sessions of 1 s to 60 s and collects empty containers every 300 ms.
    pub fn zookeeper(members: usize) -> Self {
        Self::new(Shape::ZooKeeper { members })
    }

    /// One PostgreSQL server. The client is no superuser, and owns an empty database of its own name.
    pub fn postgres() -> Self {
        Self::new(Shape::Postgres { standby: false, pooler: false })
    }

    /// A PostgreSQL primary (member 0) and its synchronous standby, which can be
    /// [promoted](crate::Deployment::promote).
    pub fn postgres_standby() -> Self {
        Self::new(Shape::Postgres { standby: true, pooler: false })
    }

    /// A PostgreSQL server (member 0), which clients reach through PgBouncer in transaction mode (member 1).
    pub fn postgres_pooled() -> Self {
        Self::new(Shape::Postgres { standby: false, pooler: true })
    }

    /// Syncs each write to disk before answering: `appendfsync always` on Redis.
    pub fn durable(self) -> Self {
        Self { durable: true, ..self }
    }

    /// Leaves timing, durability and the JVM as the server ships them, for benchmarks.
    pub fn stock(self) -> Self {
        Self { stock: true, ..self }
    }

    /// Adds the user [`Credentials::CLIENT`], with full access to the data.
    ///
    /// Redis and etcd then refuse anonymous clients. ZooKeeper knows the user by SASL DIGEST-MD5, takes any
    /// `digest` login as always, and lets anonymous clients in.
    pub fn auth(self) -> Self {
        Self { auth: true, ..self }
    }

    /// Serves clients over TLS, with a certificate from a private CA.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Sets `min_replicas` in the client's store table.
    pub fn min_replicas(self, min_replicas: usize) -> Self {
        Self { min_replicas, ..self }
    }

    /// Lets a ZooKeeper follower be [isolated](crate::Deployment::isolate). It then serves clients for 10 s more.
    pub fn peer_links(self) -> Self {
        Self { peer_links: true, ..self }
    }

    /// Sets the clock of one Redis server ahead, by whole seconds.
    pub fn clock_ahead(self, member: usize, by: std::time::Duration) -> Self {
        Self { clock_ahead: Some((member, by)), ..self }
    }

    /// Adds settings, which override the testbed's: command-line arguments for Redis (not its sentinels) and
    /// etcd; for ZooKeeper, `key=value` lines of `zoo.cfg` and JVM options that start with `-`; for PostgreSQL,
    /// `name=value`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// The kind of server.
    pub fn store(&self) -> Store {
        match self.shape {
            Shape::Etcd { .. } => Store::Etcd,
            Shape::ZooKeeper { .. } => Store::ZooKeeper,
            Shape::Postgres { .. } => Store::Postgres,
            _ => Store::Redis,
        }
    }

    /// How many members hold data. Only sentinels or a pooler come after them.
    pub fn data_members(&self) -> usize {
        match self.shape {
            Shape::Redis { replicas } | Shape::Sentinel { replicas } => 1 + replicas,
            Shape::Postgres { standby, .. } => 1 + usize::from(standby),
            Shape::Cluster { replicas_each } => SHARDS * (1 + replicas_each),
            Shape::Redlock { nodes: members } | Shape::Etcd { members } | Shape::ZooKeeper { members } => {
                members
            }
        }
    }

    pub(crate) fn members(&self) -> usize {
        self.data_members()
            + match self.shape {
                Shape::Sentinel { .. } => SENTINELS,
                Shape::Postgres { pooler, .. } => pooler.into(),
                _ => 0,
            }
    }

    /// The members that a client's config lists.
    pub(crate) fn entry_members(&self) -> std::ops::Range<usize> {
        match self.shape {
            Shape::Redis { .. } => 0..1,
            Shape::Sentinel { .. } | Shape::Postgres { pooler: true, .. } => {
                self.data_members()..self.members()
            }
            _ => 0..self.members(),
        }
    }

    /// Whether clients learn further addresses from the servers.
    pub(crate) fn announces_addresses(&self) -> bool {
        matches!(self.shape, Shape::Sentinel { .. } | Shape::Cluster { .. })
    }
}
