//! etcd.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions, Permission};

use super::setting;
use crate::sandbox::{Launch, missing};
use crate::site::Site;
use crate::{Credentials, Member, Result, Tls};

pub(crate) fn launch(site: &Site, index: usize) -> Launch {
    let (topology, ports) = (&site.topology, &site.ports[index]);
    let peer = |member: usize| format!("http://127.0.0.1:{}", site.ports[member].peer.number);
    let cluster: Vec<_> = (0..site.ports.len()).map(|member| format!("m{member}={}", peer(member))).collect();
    let mut urls = format!("http://127.0.0.1:{}", ports.plain());
    let mut flags = Vec::new();
    if let Some(files) = &site.certificates {
        urls += &format!(",https://127.0.0.1:{}", ports.client.number);
        flags.push(format!("cert-file={}", files.server_cert.display()));
        flags.push(format!("key-file={}", files.server_key.display()));
        if topology.tls == Some(Tls::Mutual) {
            flags.extend(["client-cert-auth".into(), format!("trusted-ca-file={}", files.ca_file.display())]);
        }
    }
    flags.extend([
        format!("name=m{index}"),
        format!("data-dir={}", site.folder_of(index).join("data").display()),
        format!("listen-client-urls={urls}"),
        format!("advertise-client-urls={urls}"),
        format!("listen-peer-urls={}", peer(index)),
        format!("initial-advertise-peer-urls={}", peer(index)),
        format!("initial-cluster={}", cluster.join(",")),
        "enable-grpc-gateway=false".into(),
    ]);
    if !topology.stock {
        // The least TTL is 1.5 election timeouts, rounded up to seconds. A lone member has no one to lose touch with.
        let heartbeat = if site.ports.len() == 1 { 20 } else { 60 };
        flags.extend([
            format!("heartbeat-interval={heartbeat}"),
            format!("election-timeout={}", heartbeat * 10),
        ]);
        flags.extend(["pre-vote".into(), "bcrypt-cost=4".into()]);
        flags.extend((!topology.durable).then(|| "unsafe-no-fsync".into()));
    }
    // An argument such as `m2:--name=value` is for that member alone.
    let own = format!("m{index}:");
    let more = topology
        .args
        .iter()
        .map(|arg| arg.strip_prefix(&own).unwrap_or(arg))
        .filter(|arg| arg.starts_with('-'));
    let args = flags.iter().map(|flag| format!("--{flag}")).chain(more.map(str::to_owned)).collect();
    Launch { program: setting("TESTBED_ETCD", "etcd"), package: "etcd-server", args, files: Vec::new() }
}

impl Member {
    /// A new client of this etcd member alone, with every right.
    pub async fn etcd(&self) -> Result<Client> {
        self.admin_at(&self.plain_address()).await
    }

    async fn admin_at(&self, address: &str) -> Result<Client> {
        let Credentials { username, password } = Credentials::ADMIN;
        let options =
            if self.site.topology.auth { options().with_user(username, password) } else { options() };
        Ok(Client::connect([address], Some(options)).await?)
    }

    /// Starts `etcd grpc-proxy` before this member. Returns its `host:port`, and the reservation of that port. It ends
    /// with the deployment.
    pub async fn etcd_proxy(&self) -> Result<(String, impl Sized + use<>)> {
        let port = crate::port::Port::reserve()?;
        let address = crate::port::loopback(port.number).to_string();
        // Newer proxies dial the address that they advertise, and exit if it does not answer.
        let args = format!(
            "grpc-proxy start --endpoints={} --listen-addr={address} --advertise-client-url={address}",
            self.plain_address()
        );
        let launch =
            Launch { args: args.split(' ').map(str::to_owned).collect(), ..launch(&self.site, self.index()) };
        let process = self.site.sandbox.spawn(&launch, &self.folder().with_extension("proxy.log"))?;
        let serves = || async { Ok(Some(self.admin_at(&address).await?.status().await?)) };
        crate::eventually("the proxy to serve", crate::runtime::PATIENCE, serves).await?;
        Ok((address, (port, process)))
    }

    /// Takes a snapshot of this etcd member, which asks for no login, for [`etcd_restore`](Self::etcd_restore).
    pub fn etcd_snapshot(&self) -> Result<()> {
        let endpoint = format!("--endpoints=http://{}", self.plain_address());
        self.etcdctl(&[&endpoint, "snapshot", "save", "snapshot.db"])
    }

    /// Restores a lone etcd member from its snapshot, and starts it. A `token` gives it another cluster id.
    pub async fn etcd_restore(&self, token: Option<&str>) -> Result<()> {
        self.kill();
        fs::remove_dir_all(self.folder().join("data"))?;
        let token = token.map(|token| format!("--initial-cluster-token={token}"));
        let endpoint = format!("--endpoints=http://{}", self.plain_address());
        let describes_member =
            |arg: &&String| ["--name=", "--data-dir=", "--initial-"].iter().any(|flag| arg.starts_with(flag));
        let mut args = vec![&*endpoint, "snapshot", "restore", "snapshot.db"];
        args.extend(self.launch.args.iter().filter(describes_member).chain(&token).map(String::as_str));
        self.etcdctl(&args)?;
        self.restart().await
    }

    fn etcdctl(&self, args: &[&str]) -> Result<()> {
        let output = Command::new("etcdctl").args(args).current_dir(self.folder()).output();
        let output = output.map_err(|error| missing("etcdctl", "etcd-client", &error))?;
        if !output.status.success() {
            return Err(format!("etcdctl failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(())
    }

    /// One of this etcd member's Prometheus metrics, summed over its labels.
    pub async fn etcd_metric(&self, name: &str) -> Result<u64> {
        let metrics = self.exchange("GET /metrics HTTP/1.0\r\n\r\n").await?;
        let lines = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let sum = lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b);
        Ok(sum.ok_or_else(|| format!("etcd has no metric {name}"))? as u64)
    }
}

fn options() -> ConnectOptions {
    ConnectOptions::new().with_timeout(Duration::from_secs(20))
}

async fn anonymous(member: &Member) -> Result<Client> {
    Ok(Client::connect([member.plain_address()], Some(options())).await?)
}

/// A linearizable read, which needs a leader. etcd checks the login only after it has reached one.
pub(crate) async fn ping(member: &Member) -> Result<()> {
    match anonymous(member).await?.get("testbed", None).await {
        Err(error) if !error.to_string().contains("user name is empty") => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) async fn enable_auth(member: &Member) -> Result<()> {
    let mut client = anonymous(member).await?;
    for Credentials { username, password } in [Credentials::ADMIN, Credentials::CLIENT] {
        client.user_add(username, password, None).await?;
        client.role_add(username).await?;
        client.user_grant_role(username, username).await?;
    }
    client
        .role_grant_permission(Credentials::CLIENT.username, Permission::read_write("").with_all_keys())
        .await?;
    client.auth_enable().await?;
    Ok(())
}

pub(crate) async fn version(member: &Member) -> Result<String> {
    Ok(format!("etcd {}", member.etcd().await?.status().await?.version()))
}

pub(crate) async fn leads(member: &Member) -> Result<bool> {
    let mut client = member.etcd().await?;
    // A deposed leader names itself until it hears otherwise, but cannot complete a read.
    client.get("testbed", None).await?;
    let status = client.status().await?;
    Ok(status.header().is_some_and(|header| header.member_id() == status.leader()))
}

pub(crate) async fn requests(member: &Member) -> Result<u64> {
    member.etcd_metric("grpc_server_msg_received_total").await
}

pub(crate) async fn keys(member: &Member, prefix: &str) -> Result<BTreeSet<String>> {
    let mut client = member.etcd().await?.kv_client().max_decoding_message_size(usize::MAX);
    let found = client.get(prefix, Some(GetOptions::new().with_prefix().with_keys_only())).await?;
    Ok(found.kvs().iter().map(|entry| String::from_utf8_lossy(entry.key()).into_owned()).collect())
}
