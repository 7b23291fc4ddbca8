//! ZooKeeper.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use zookeeper_client::{Client, Error};

use super::{field, setting};
use crate::sandbox::{Launch, missing};
use crate::site::Site;
use crate::{Credentials, Member, Result, Tls};

/// Debian's `zookeeper.jar` does not name all the parts of Netty that TLS needs.
const CLASSPATH: &str = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar:\
    /usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar:\
    /usr/share/java/netty-transport-native-unix-common.jar";
/// The administrator's name, and the SHA-1 of `name:password` in Base64.
const SUPER_DIGEST: &str = "root:wm0FdDLv5viEHUbpU3OVMOYJprE=";
const FRUGAL_JVM: &str = "-Xmx512m -Xms32m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData \
    -Dzookeeper.jmx.log4j.disable=true -Dznode.container.checkIntervalMs=300 \
    -Dznode.container.maxPerMinute=10000000 -Dzookeeper.preAllocSize=1024";

pub(crate) fn launch(site: &Site, index: usize) -> Result<Launch> {
    let (topology, folder) = (&site.topology, site.folder_of(index));
    let classpath = setting("TESTBED_ZOOKEEPER_CLASSPATH", CLASSPATH);
    if let Some(jar) = classpath.split(':').next().filter(|entry| !entry.ends_with('*')) {
        fs::metadata(jar).map_err(|error| missing(jar, "zookeeper", &error))?;
    }
    let (jvm_options, overrides): (Vec<_>, Vec<_>) =
        topology.args.iter().cloned().partition(|it| it.starts_with('-'));
    let mut lines = settings(site, index);
    let mut files = vec![("myid", (index + 1).to_string())];
    let mut args = vec![
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn".to_owned(),
        format!("-Dzookeeper.DigestAuthenticationProvider.superDigest={SUPER_DIGEST}"),
    ];
    if !topology.stock {
        args.extend(FRUGAL_JVM.split_whitespace().map(String::from));
    }
    if topology.auth {
        let Credentials { username, password } = Credentials::CLIENT;
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
        files.push(("jaas.conf", format!("Server {{ {module} required user_{username}=\"{password}\"; }};")));
        args.push(format!("-Djava.security.auth.login.config={}", folder.join("jaas.conf").display()));
        lines.push("authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider".into());
    }
    if let Some(tls) = &site.certificates {
        files.push((
            "keys.pem",
            fs::read_to_string(&tls.server_key)? + &fs::read_to_string(&tls.server_cert)?,
        ));
        let demand = if topology.tls == Some(Tls::Mutual) { "need" } else { "none" };
        lines.extend([
            format!(
                "secureClientPort={}\nsecureClientPortAddress=127.0.0.1",
                site.ports[index].client.number
            ),
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory".into(),
            format!("ssl.keyStore.location={}", folder.join("keys.pem").display()),
            format!("ssl.trustStore.location={}\nssl.clientAuth={demand}", tls.ca_file.display()),
        ]);
    }
    lines.extend(overrides);
    files.push(("zoo.cfg", lines.join("\n") + "\n"));
    args.extend(jvm_options);
    args.extend(["-cp".into(), classpath, "org.apache.zookeeper.server.quorum.QuorumPeerMain".into()]);
    args.push(folder.join("zoo.cfg").display().to_string());
    Ok(Launch { program: "java".into(), package: "zookeeper", args, files })
}

fn settings(site: &Site, index: usize) -> Vec<String> {
    let topology = &site.topology;
    let mut lines = vec![
        format!("dataDir={}", site.folder_of(index).display()),
        format!("clientPort={}\nclientPortAddress=127.0.0.1", site.ports[index].plain()),
        "maxClientCnxns=0\nadmin.enableServer=false\n4lw.commands.whitelist=*".into(),
    ];
    if topology.stock {
        lines.push("tickTime=2000\ninitLimit=10\nsyncLimit=5".into());
    } else {
        let sync_limit = if topology.peer_links { 50 } else { 10 };
        lines.push(format!("tickTime=200\ninitLimit=50\nsyncLimit={sync_limit}"));
        lines.push("minSessionTimeout=1000\nmaxSessionTimeout=60000".into());
        lines.extend((!topology.durable).then(|| "forceSync=no".into()));
    }
    if site.ports.len() > 1 {
        for (other, ports) in site.ports.iter().enumerate() {
            let link = site.peer_links.get(index).filter(|_| other != index);
            let quorum = link.map_or(ports.peer.number, |link| link.port_of(other));
            lines.push(format!("server.{}=127.0.0.1:{quorum}:{}", other + 1, ports.election.number));
        }
    }
    lines
}

impl Member {
    /// A new session on this ZooKeeper member alone, which no ACL binds.
    pub async fn zookeeper(&self) -> Result<Client> {
        let login = format!("{}:{}", Credentials::ADMIN.username, Credentials::ADMIN.password);
        let connector = Client::connector().with_session_timeout(Duration::from_secs(20));
        Ok(connector.with_auth("digest", login.as_bytes()).connect(&self.plain_address()).await?)
    }

    /// The reply to one of ZooKeeper's four-letter commands, such as `mntr`.
    pub async fn four_letters(&self, command: &str) -> Result<String> {
        self.exchange(command).await
    }
}

pub(crate) async fn statistic(member: &Member, name: &str) -> Result<String> {
    field(&member.four_letters("srvr").await?, name)
}

pub(crate) async fn version(member: &Member) -> Result<String> {
    let build = statistic(member, "Zookeeper version").await?;
    Ok(format!("ZooKeeper {}", build.split(['-', ',']).next().unwrap_or(&build)))
}

pub(crate) async fn leads(member: &Member) -> Result<bool> {
    Ok(matches!(statistic(member, "Mode").await?.as_str(), "leader" | "standalone"))
}

/// Every node of a namespace, and whether it is fixed: the namespace's own node, a lasting child of it, or an ACL's anchor.
pub(crate) async fn nodes(member: &Member, namespace: &str) -> Result<BTreeMap<String, bool>> {
    let client = member.zookeeper().await?;
    client.sync("/").await?;
    let mut nodes = BTreeMap::new();
    let mut level = vec![format!("/{namespace}")];
    for depth in 0.. {
        // The client sends each request when it is made, so a level takes one round trip.
        let replies: Vec<_> = level.iter().map(|path| client.get_children(path)).collect();
        let mut next = Vec::new();
        for (path, reply) in level.iter().zip(replies) {
            match reply.await {
                Ok((children, stat)) => {
                    next.extend(children.iter().map(|child| format!("{path}/{child}")));
                    let is_anchor = path.contains("/%FFmark-acl-");
                    nodes.insert(path.clone(), is_anchor || depth <= 1 && stat.ephemeral_owner == 0);
                }
                Err(Error::NoNode) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if next.is_empty() {
            break;
        }
        level = next;
    }
    Ok(nodes)
}
