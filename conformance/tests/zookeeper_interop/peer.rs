//! Another library's client: the real one in a process, or one that writes and reads the same nodes.

use std::process::Stdio;
use std::time::Duration;

use leasehold_testbed::{Link, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zookeeper_client::{Acls, Client, CreateMode};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/zookeeper_interop");
const JARS: [&str; 7] = [
    "curator-recipes",
    "curator-framework",
    "curator-client",
    "zookeeper",
    "zookeeper-jute",
    "guava",
    "slf4j-nop",
];

pub enum Peer {
    Real { process: Child, answers: Lines<BufReader<ChildStdout>> },
    Stored { client: Client, link: Link, protocol: &'static str, lock: String, node: String },
}

impl Peer {
    pub fn real(protocol: &str, server: &str, lock: &str) -> Result<Self> {
        let mut command = Command::new(if protocol == "kazoo" { "python3" } else { "java" });
        if protocol == "kazoo" {
            command.arg("kazoo_peer.py");
        } else {
            let jars = JARS.map(|jar| format!("/usr/share/java/{jar}.jar")).join(":");
            command.args(["-XX:TieredStopAtLevel=1", "-cp", &jars, "CuratorPeer.java"]);
        }
        command.args([server, lock]).current_dir(FOLDER).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn()?;
        let answers = BufReader::new(process.stdout.take().ok_or("no output")?).lines();
        Ok(Self::Real { process, answers })
    }

    pub async fn stored(protocol: &'static str, link: Link, lock: &str) -> Result<Self> {
        let connector = Client::connector().with_session_timeout(Duration::from_secs(4));
        let client = connector.connect(&link.address_of(0)).await?;
        Ok(Self::Stored { client, link, protocol, lock: lock.into(), node: String::new() })
    }

    pub async fn lock(&mut self) -> Result<()> {
        let Self::Stored { client, protocol, lock, node, .. } = self else { return self.order("lock").await };
        let id = fastrand::u128(..);
        let stem =
            if *protocol == "kazoo" { format!("{id:032x}__lock__") } else { format!("_c_{id:032x}-lock-") };
        client.mkdir(lock, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        let (_, number) = client.create(&format!("{lock}/{stem}"), b"peer-1", &options).await?;
        *node = format!("{stem}{number}");
        loop {
            // kazoo ignores a child without its marker, and Curator sorts one by its whole name.
            let marker = if *protocol == "kazoo" { "__lock__" } else { "lock-" };
            let mut children = client.list_children(lock).await?;
            children.retain(|child| *protocol != "kazoo" || child.contains(marker));
            children.sort_by_key(|child| child.rsplit(marker).next().map(String::from));
            let Some(ahead) = children.iter().take_while(|child| *child != node).last() else {
                return Ok(());
            };
            match client.get_and_watch_data(&format!("{lock}/{ahead}")).await {
                Ok((.., watcher)) => drop(watcher.changed().await),
                Err(zookeeper_client::Error::NoNode) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub async fn unlock(&mut self) -> Result<()> {
        let Self::Stored { client, lock, node, .. } = self else { return self.order("unlock").await };
        Ok(client.delete(&format!("{lock}/{node}"), None).await?)
    }

    /// Its session is left to expire.
    pub async fn kill(&mut self) -> Result<()> {
        match self {
            Self::Real { process, .. } => process.kill().await?,
            Self::Stored { link, .. } => link.cut(),
        }
        Ok(())
    }

    async fn order(&mut self, order: &str) -> Result<()> {
        let Self::Real { process, answers } = self else { return Err("it is no process".into()) };
        process.stdin.as_mut().ok_or("no input")?.write_all(format!("{order}\n").as_bytes()).await?;
        match answers.next_line().await? {
            Some(answer) if answer == order => Ok(()),
            answer => Err(format!("the peer answered {order} with {answer:?}").into()),
        }
    }
}
