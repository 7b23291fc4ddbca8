//! Servers and clients for the cases.

use std::time::Duration;

use leasehold::{Config, Guard, Locks};
use leasehold_testbed::{Deployment, Member, Topology, eventually};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

pub type Outcome<T = ()> = leasehold_testbed::Result<T>;

pub const TTL: Duration = Duration::from_secs(3);
/// For cases in which no session should expire and no renewal should get in the way.
pub const LONG_TTL: Duration = Duration::from_secs(60);
pub const PATIENCE: Duration = Duration::from_secs(30);

/// One server for all the cases that leave it running.
pub async fn shared_server() -> Outcome<&'static Deployment> {
    static SERVER: OnceCell<Deployment> = OnceCell::const_new();
    SERVER.get_or_try_init(|| Deployment::start(Topology::zookeeper(1))).await
}

pub async fn client(store_table: &str) -> Outcome<Locks> {
    Ok(Locks::from_config(&Config::from_toml(&format!("[stores.default]\n{store_table}"))?).await?)
}

/// A client whose names `job*` are also held as Curator holds them, below `folder`.
pub async fn beside_curator(store_table: &str, folder: &str) -> Outcome<Locks> {
    let legacy = format!("{store_table}protocol = 'curator'\nkey = '{folder}/{{name}}'");
    let route = "[[routes]]\nprefix = 'job'\nstore = 'default'\nalso = 'legacy'";
    client(&format!("backend = 'memory'\n[stores.legacy]\n{legacy}\n{route}")).await
}

/// A client of the throwaway namespace `id-1`.
pub async fn scratch_client(store_table: &str) -> Outcome<Locks> {
    let config = Config::from_toml(&format!("[stores.default]\n{store_table}"))?;
    Ok(Locks::from_config(&config.scratch("default", "id-1", None)?).await?)
}

/// A store table with nothing but what it must have.
pub fn bare_table(endpoints: &[String], namespace: &str) -> String {
    format!("backend = \"zookeeper\"\nendpoints = {endpoints:?}\nnamespace = {namespace:?}\n")
}

/// The keys of a store table for the user `app`.
pub fn login(password: &str) -> String {
    format!("username = \"app\"\npassword = {password:?}\n")
}

pub async fn until(what: &str, condition: impl AsyncFn() -> Outcome<bool>) -> Outcome {
    eventually(what, PATIENCE, || async { Ok(condition().await?.then_some(())) }).await
}

/// A call to `lock` that is under way.
pub struct Waiter(pub JoinHandle<leasehold::Result<Guard>>);

impl Waiter {
    /// Returns once the claim is in the store.
    pub async fn queue(locks: &Locks, name: &str) -> Outcome<Self> {
        let ahead = locks.inspect(name).await?.len();
        let (own_locks, own_name) = (locks.clone(), name.to_owned());
        let call = tokio::spawn(async move { own_locks.lock(&own_name).await });
        until("the claim to be queued", async || Ok(locks.inspect(name).await?.len() > ahead)).await?;
        Ok(Self(call))
    }

    pub async fn granted(self) -> Outcome<Guard> {
        Ok(tokio::time::timeout(PATIENCE, self.0).await???)
    }
}

/// Fails if the guard is lost within that time.
pub async fn stays_held(guard: &Guard, time: Duration) -> Outcome {
    match tokio::time::timeout(time, guard.lost()).await {
        Ok(loss) => Err(format!("{} was lost: {loss}", guard.name()).into()),
        Err(_) => Ok(()),
    }
}

/// The claims' nodes in a namespace's containers, sorted by path.
pub async fn claim_nodes(servers: &Deployment, namespace: &str) -> Outcome<Vec<String>> {
    let mut nodes = servers.keys(namespace).await?;
    nodes.retain(|path| path.matches('/').count() == 4);
    Ok(nodes)
}

/// A figure from the first member's `mntr` report.
pub async fn monitored(servers: &Deployment, key: &str) -> Outcome<u64> {
    let report = servers.member(0).four_letters("mntr").await?;
    let value = report.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('\t'));
    Ok(value.ok_or_else(|| format!("mntr has no {key}"))?.parse()?)
}

/// The name of each claim in a whole listing, sorted.
pub async fn listed(locks: &Locks) -> Outcome<Vec<String>> {
    let (mut names, mut listing) = (Vec::new(), locks.list(""));
    while let Some(claims) = listing.next_page().await? {
        names.extend(claims.into_iter().map(|claim| claim.name));
    }
    names.sort();
    Ok(names)
}

/// Replaces text in one of a member's files, and restarts it.
pub async fn reconfigure(member: &Member, file: &str, from: &str, to: &str) -> Outcome {
    let path = member.folder().join(file);
    std::fs::write(&path, std::fs::read_to_string(&path)?.replace(from, to))?;
    member.restart().await
}
