//! PostgreSQL, with a synchronous standby or behind PgBouncer.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;
use tokio_postgres::{Client, NoTls};

use crate::runtime::{PATIENCE, briefly, eventually};
use crate::sandbox::{Launch, missing};
use crate::site::Site;
use crate::topology::Shape;
use crate::{Credentials, Deployment, Member, Result, Tls};

/// The user and group that the servers run as in place of root, which they refuse.
const NOBODY: u32 = 65534;

/// The password of [`Credentials::CLIENT`], hashed once and not 4,096 times, which a debug build is slow at.
const VERIFIER: &str = "SCRAM-SHA-256$1:dGVzdGJlZC1wb3N0Z3Jlcw==$wPeiLE1d0GaYelMNWYQ0dMqe6viI4CjZwxkLrMNoKBA=:uXKzizJr4JosyYNDMW1Fm9rd3jXVqTXykZMKeWZdhT0=";

fn is_pooler(site: &Site, index: usize) -> bool {
    index >= site.topology.data_members()
}

/// One of the server's programs. Debian keeps them off `PATH`, in a folder for each version.
fn program(name: &str) -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions
        .filter(|version| version.path().join("bin/initdb").exists())
        .max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok());
    let folder = std::env::var_os("TESTBED_POSTGRES_BIN").map(PathBuf::from);
    let folder = folder.or(newest.map(|version| version.path().join("bin")));
    folder.unwrap_or_default().join(name).display().to_string()
}

fn unprivileged(program: String, package: &'static str, mut args: Vec<String>) -> Launch {
    if !geteuid().is_root() {
        return Launch { program, package, args, files: Vec::new() };
    }
    args.splice(
        ..0,
        [format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".into(), program],
    );
    Launch { program: "setpriv".into(), package: "util-linux", args, files: Vec::new() }
}

fn hand_over(path: &Path) -> Result<()> {
    let owner = geteuid().is_root().then_some(NOBODY);
    Ok(chown(path, owner, owner)?)
}

/// Runs a program to its end as the server's user, in a member's folder.
fn run(folder: &Path, program: String, args: &str) -> Result<()> {
    let launch = unprivileged(program.clone(), "postgresql", args.split(' ').map(Into::into).collect());
    let output = Command::new(&launch.program).args(&launch.args).current_dir(folder).output();
    let output = output.map_err(|error| missing(&launch.program, launch.package, &error))?;
    let complaint = std::io::Error::other(String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(()) } else { Err(missing(&program, "postgresql", &complaint)) }
}

pub(crate) fn launch(site: &Site, index: usize) -> Launch {
    let (topology, folder, port) = (&site.topology, site.folder_of(index), site.ports[index].client.number);
    let (admin, client) = (Credentials::ADMIN.username, Credentials::CLIENT.username);
    if is_pooler(site, index) {
        let server = site.ports[0].client.number;
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\npool_mode = transaction\nmax_client_conn = 900\n\
             server_login_retry = 0.1\nlog_connections = 0\nlog_disconnections = 0\nauth_type = {}\nauth_file = {}\n",
            if topology.auth { "md5" } else { "trust" },
            folder.join("users.txt").display(),
        );
        let users = [Credentials::ADMIN, Credentials::CLIENT]
            .map(|it| format!("{:?} {:?}\n", it.username, it.password));
        let pooler =
            if Path::new("/usr/sbin/pgbouncer").exists() { "/usr/sbin/pgbouncer" } else { "pgbouncer" };
        let launch = unprivileged(
            pooler.into(),
            "pgbouncer",
            vec![folder.join("pgbouncer.ini").display().to_string()],
        );
        return Launch { files: vec![("pgbouncer.ini", settings), ("users.txt", users.concat())], ..launch };
    }

    let mut settings = vec![
        format!("port={port}"),
        format!("hba_file={}", folder.join("hba.conf").display()),
        "listen_addresses=127.0.0.1".into(),
        "unix_socket_directories=".into(),
        // In the folder, where nothing outlives a server that is killed.
        "dynamic_shared_memory_type=mmap".into(),
    ];
    if !topology.stock {
        settings.extend(["max_connections=900", "shared_buffers=32MB"].map(Into::into));
        settings.extend((!topology.durable).then(|| "fsync=off".into()));
    }
    if topology.data_members() > 1 {
        // Each member has the settings of both roles.
        let other = site.ports[1 - index].client.number;
        settings.push(format!("primary_conninfo=host=127.0.0.1 port={other} user={admin}"));
        let both =
            ["synchronous_standby_names=*", "wal_retrieve_retry_interval=100ms", "wal_keep_size=256MB"];
        settings.extend(both.map(Into::into));
    }
    if let Some(files) = &site.certificates {
        settings.extend([
            "ssl=on".into(),
            format!("ssl_cert_file={}", files.server_cert.display()),
            format!("ssl_key_file={}", folder.join("server.key").display()),
            format!("ssl_ca_file={}", files.ca_file.display()),
        ]);
    }
    let settings = settings.into_iter().chain(topology.args.iter().cloned());
    let mut args = vec!["-D".into(), folder.join("data").display().to_string()];
    args.extend(settings.flat_map(|setting| ["-c".into(), setting]));
    let access = format!(
        "local all all trust\nhost all {admin} 127.0.0.1/32 trust\nhost replication {admin} 127.0.0.1/32 trust\n{} all all 127.0.0.1/32 {} {}\n",
        if topology.tls.is_some() { "hostssl" } else { "host" },
        if topology.auth { "scram-sha-256" } else { "trust" },
        if topology.tls == Some(Tls::Mutual) { "clientcert=verify-ca" } else { "" },
    );
    let roles = format!(
        "CREATE ROLE {client} LOGIN PASSWORD '{VERIFIER}';\nCREATE DATABASE {client} OWNER {client};\n"
    );
    let files = vec![("hba.conf", access), ("roles.sql", roles)];
    Launch { files, ..unprivileged(program("postgres"), "postgresql", args) }
}

/// Makes a member's data, before it first starts. The first member's is new, and the second's is a copy of that.
pub(crate) fn furnish(site: &Site, index: usize) -> Result<()> {
    let folder = site.folder_of(index);
    fs::set_permissions(&site.sandbox.folder, PermissionsExt::from_mode(0o755))?;
    hand_over(&folder)?;
    if let Some(files) = &site.certificates {
        fs::copy(&files.server_key, folder.join("server.key"))?;
        hand_over(&folder.join("server.key"))?;
    }
    if index == 0 {
        let (admin, small) = (Credentials::ADMIN.username, if site.topology.stock { 16 } else { 1 });
        let args = format!("-D data -U {admin} -A trust -E UTF8 --no-locale --no-sync --wal-segsize={small}");
        run(&folder, program("initdb"), &args)?;
        let single = unprivileged(program("postgres"), "postgresql", Vec::new());
        let mut command = Command::new(single.program);
        command.args(single.args).args(["--single", "-F", "-D", "data", "postgres"]).current_dir(&folder);
        command.stdin(fs::File::open(folder.join("roles.sql"))?).output()?;
        if site.topology.data_members() > 1 {
            run(&folder, "cp".into(), "-Rp data copy")?;
        }
    } else if !is_pooler(site, index) {
        fs::rename(site.folder_of(0).join("copy"), folder.join("data"))?;
        fs::write(folder.join("data/standby.signal"), "")?;
    }
    Ok(())
}

impl Member {
    /// One of PostgreSQL's client programs, such as `psql`, set to log in to this member with every right.
    pub fn postgres_program(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.args(["-h", "127.0.0.1", "-p", &self.port().to_string(), "-U", Credentials::ADMIN.username]);
        command
    }

    /// Copies this PostgreSQL member's data, while it runs.
    pub async fn back_up_postgres(&self) -> Result<()> {
        let admin = Credentials::ADMIN.username;
        let args = format!("-D backup -h 127.0.0.1 -p {} -U {admin} -c fast --no-sync", self.port());
        let folder = self.folder();
        tokio::task::spawn_blocking(move || run(&folder, program("pg_basebackup"), &args)).await?
    }

    /// Kills this member, and starts it from its [backup](Self::back_up_postgres). With `recover`, that is a recovery
    /// to the point in time of the backup, which starts a new timeline. Without, it is like a disk's snapshot.
    pub async fn restore_postgres(&self, recover: bool) -> Result<()> {
        let data = self.folder().join("data");
        self.kill();
        fs::remove_dir_all(&data)?;
        fs::rename(self.folder().join("backup"), &data)?;
        if recover {
            fs::write(data.join("recovery.signal"), "")?;
            fs::write(data.join("postgresql.auto.conf"), "restore_command = 'false'\n")?;
        }
        self.spawn()?;
        eventually("the recovery to end", PATIENCE, || async { Ok(leads(self).await?.then_some(())) }).await
    }

    /// A new connection to this PostgreSQL member, with every right, in the client's database.
    pub async fn postgres(&self) -> Result<Client> {
        self.postgres_in(Credentials::CLIENT.username).await
    }

    /// The same in another database.
    pub async fn postgres_in(&self, database: &str) -> Result<Client> {
        let Credentials { username, password } = Credentials::ADMIN;
        let mut config = tokio_postgres::Config::new();
        config.host("127.0.0.1").port(self.port()).user(username).password(password).dbname(database);
        let (client, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// The one value that a query returns, as text.
async fn ask(member: &Member, query: &str) -> Result<String> {
    briefly(async { Ok(member.postgres().await?.query_typed_one(query, &[]).await?.try_get(0)?) }).await
}

pub(crate) async fn version(member: &Member) -> Result<String> {
    ask(member, "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1)").await
}

pub(crate) async fn leads(member: &Member) -> Result<bool> {
    Ok(ask(member, "SELECT pg_is_in_recovery()::text").await? == "false")
}

pub(crate) async fn writes(member: &Member) -> Result<u64> {
    Ok(ask(member, "SELECT txid_snapshot_xmax(txid_current_snapshot())::text").await?.parse()?)
}

/// Whether the primary has its standby, if both run, and waits for it if it is set to.
pub(crate) async fn replicates(deployment: &Deployment) -> Result<bool> {
    let count = "SELECT count(*)::text FROM pg_stat_replication WHERE sync_state = 'sync'
                 OR state = 'streaming' AND current_setting('synchronous_standby_names') = ''";
    let primary = deployment.member(deployment.leader().await?);
    Ok(ask(primary, count).await?.parse::<usize>()? + 1 == deployment.running().count())
}

/// A path for each row of the namespaces that start with `prefix`.
pub(crate) async fn rows(deployment: &Deployment, prefix: &str) -> Result<BTreeSet<String>> {
    let client = deployment.member(deployment.leader().await?).postgres().await?;
    if client.query_one("SELECT to_regclass('leasehold_claims') IS NULL", &[]).await?.try_get(0)? {
        return Ok(BTreeSet::new());
    }
    let query = "SELECT path FROM (
                     SELECT format('%s/claims/%s/%s', namespace, encode(name, 'escape'), id) FROM leasehold_claims
                     UNION ALL SELECT format('%s/marks/%s/', namespace, encode(name, 'escape')) FROM leasehold_marks
                     UNION ALL SELECT namespace || '/record' FROM leasehold_records
                 ) paths (path) WHERE starts_with(path, $1)";
    client.query(query, &[&prefix]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
}

impl Deployment {
    /// Promotes a PostgreSQL standby, beside its primary if that still runs. Neither can commit until
    /// [`demote`](Self::demote) has given it a standby in turn.
    pub async fn promote(&self, standby: usize) -> Result<()> {
        let promote = "SELECT (CASE WHEN pg_is_in_recovery() THEN NOT pg_promote(false) ELSE true END)::text";
        let promoted = || async { Ok((ask(self.member(standby), promote).await? == "true").then_some(())) };
        eventually("the standby to be promoted", PATIENCE, promoted).await
    }

    /// Kills a former PostgreSQL primary, and starts it as the standby of the other member, with that one's data.
    pub async fn demote(&self, former: usize) -> Result<()> {
        if self.site.topology.shape != (Shape::Postgres { standby: true, pooler: false }) {
            return Err("the topology has no PostgreSQL standby".into());
        }
        let (member, source) = (self.member(former), self.member(1 - former).port());
        let args =
            format!("-D copy -h 127.0.0.1 -p {source} -U {} -c fast --no-sync", Credentials::ADMIN.username);
        eventually("a copy of the new primary", PATIENCE, || async {
            let (folder, args) = (member.folder(), args.clone());
            let _ = fs::remove_dir_all(folder.join("copy"));
            tokio::task::spawn_blocking(move || run(&folder, program("pg_basebackup"), &args))
                .await?
                .map(Some)
        })
        .await?;
        let (data, copy) = (member.folder().join("data"), member.folder().join("copy"));
        fs::write(copy.join("standby.signal"), "")?;
        member.kill();
        fs::remove_dir_all(&data)?;
        fs::rename(copy, data)?;
        member.spawn()
    }
}
