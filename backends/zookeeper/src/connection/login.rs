//! Logs in, and says whom the nodes of that login admit.

use base64::prelude::{BASE64_STANDARD, Engine};
use leasehold_core::backend::{Credentials, Secret, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use sha1_smol::Sha1;
use zookeeper_client::{Acl, AuthId, Connector, Permission};

/// How many `digest` logins a client goes on presenting.
const REMEMBERED: usize = 4;

#[derive(Deserialize)]
pub struct Options {
    auth: Option<Scheme>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scheme {
    Digest,
    Sasl,
}

pub struct Login {
    scheme: Scheme,
    /// Each `user:password` so far. A `digest` password is a part of the identity, so only the earlier ones open
    /// the nodes that were made under them.
    proofs: Mutex<Vec<Secret>>,
}

impl Login {
    pub fn new(settings: &Settings) -> Result<Self> {
        let scheme = settings.options::<Options>()?.auth.unwrap_or(Scheme::Digest);
        if scheme == Scheme::Sasl && cfg!(not(feature = "sasl")) {
            return Err(Error::misconfigured(
                "auth = \"sasl\" needs the `sasl` feature of the leasehold crate",
            ));
        }
        if settings.username.as_ref().is_some_and(|user| user.contains(':')) {
            return Err(incomplete());
        }
        Ok(Self { scheme, proofs: Mutex::default() })
    }

    /// The connector with the login, and the ACL for new nodes.
    pub fn apply(
        &self,
        mut connector: Connector,
        credentials: &Credentials,
    ) -> Result<(Connector, Vec<Acl>)> {
        let admit = |scheme, id: &str| Acl::new(Permission::ALL, AuthId::new(scheme, id));
        let (user, password) = match (&credentials.username, &credentials.password) {
            (None, None) if self.scheme == Scheme::Digest => {
                return Ok((connector, vec![admit("world", "anyone")]));
            }
            (Some(user), Some(password)) if !user.contains(':') => (user, password.expose()),
            _ => return Err(incomplete()),
        };
        #[cfg(feature = "sasl")]
        if self.scheme == Scheme::Sasl {
            let options = zookeeper_client::SaslOptions::digest_md5(user.clone(), password.to_owned());
            return Ok((connector.with_sasl(options), vec![admit("sasl", user)]));
        }
        let newest = format!("{user}:{password}");
        let mut proofs = self.proofs.lock();
        proofs.retain(|proof| proof.expose() != newest);
        proofs.insert(0, newest.into());
        if proofs.len() > REMEMBERED {
            // The first stays, as the namespace's root may admit no other.
            proofs.remove(REMEMBERED - 1);
        }
        // The server's `auth` scheme would admit the client's certificate too, and with it any password.
        let mut acl = Vec::new();
        for proof in proofs.iter().map(Secret::expose) {
            let digest = BASE64_STANDARD.encode(Sha1::from(proof).digest().bytes());
            acl.push(admit("digest", &format!("{}:{digest}", proof.split(':').next().unwrap_or_default())));
            connector = connector.with_auth("digest", proof.as_bytes());
        }
        Ok((connector, acl))
    }
}

fn incomplete() -> Error {
    Error::misconfigured("a ZooKeeper login needs a password, and a username without a colon")
}
