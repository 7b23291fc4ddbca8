//! The clients' password, in the file that they read it from and in the store.

use leasehold_testbed::{Credentials, Deployment, Store};
use tempfile::NamedTempFile;

use crate::Result;

#[derive(Debug)]
pub(crate) struct Password(NamedTempFile);

impl Password {
    pub fn new() -> Result<Self> {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, Credentials::CLIENT.password)?;
        Ok(Self(file))
    }

    /// A store's table with the file in place of the password, if it has one.
    pub fn in_table(&self, table: &str) -> String {
        let given = format!("\npassword = {:?}", Credentials::CLIENT.password);
        table.replace(&given, &format!("\npassword_file = {:?}", self.0.path()))
    }

    /// Every server must be running.
    pub async fn rotate(&self, servers: &Deployment) -> Result<()> {
        let (user, password) = (Credentials::CLIENT.username, format!("rotated-{:x}", fastrand::u64(..)));
        match servers.store() {
            Store::Redis => {
                for member in &servers.members()[..servers.topology().data_members()] {
                    member.redis_command::<()>(&format!("ACL SETUSER {user} resetpass >{password}")).await?;
                    member.redis_command::<()>("CONFIG REWRITE").await?;
                }
            }
            Store::Etcd => {
                let mut etcd = servers.member(servers.leader().await?).etcd().await?;
                etcd.user_change_password(user, &password).await?;
            }
            Store::Postgres => {
                let primary = servers.member(servers.leader().await?).postgres().await?;
                primary.batch_execute(&format!("ALTER ROLE {user} PASSWORD '{password}'")).await?;
                for pooler in &servers.members()[servers.topology().data_members()..] {
                    let users = pooler.folder().join("users.txt");
                    let old = std::fs::read_to_string(&self.0)?;
                    std::fs::write(&users, std::fs::read_to_string(&users)?.replace(&old, &password))?;
                    pooler.kill();
                    pooler.restart().await?;
                }
            }
            other => return Err(format!("the soak cannot change a password of {other:?}").into()),
        }
        Ok(std::fs::write(&self.0, password)?)
    }
}
