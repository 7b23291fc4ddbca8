//! A login by the `digest` scheme, and the ACL that admits it alone.

use base64::prelude::{BASE64_STANDARD, Engine};
use leasehold_core::backend::{Secret, Settings};
use leasehold_core::{Error, Result};
use sha1_smol::Sha1;
use zookeeper_client::{Acl, AuthId, Connector, Permission};

const SCHEME: &str = "digest";

pub struct Login {
    user: String,
    /// `user:password`.
    proof: Secret,
}

impl Login {
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        match (&settings.username, &settings.password) {
            (None, None) => Ok(None),
            (Some(user), Some(password)) if !user.contains(':') => {
                let proof = format!("{user}:{}", password.expose()).into();
                Ok(Some(Self { user: user.clone(), proof }))
            }
            _ => Err(Error::misconfigured(
                "a ZooKeeper login needs a password, and a username without a colon",
            )),
        }
    }

    pub fn equip(&self, connector: Connector) -> Connector {
        connector.with_auth(SCHEME, self.proof.expose().as_bytes())
    }

    /// The server's `auth` scheme would admit the client's certificate too, and with it any password.
    pub fn acl(&self) -> Acl {
        let digest = BASE64_STANDARD.encode(Sha1::from(self.proof.expose()).digest().bytes());
        Acl::new(Permission::ALL, AuthId::new(SCHEME, &format!("{}:{digest}", self.user)))
    }
}
