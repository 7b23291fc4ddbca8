//! A private CA and the certificates that it signs, made with the `openssl` command.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::sandbox::missing;

/// PEM files of a deployment with TLS. Certificates are valid for `127.0.0.1` and `localhost`.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// The CA that signed the server's and the client's certificate.
    pub ca_file: PathBuf,
    /// The client's certificate.
    pub cert_file: PathBuf,
    /// The client's key, in PKCS #8.
    pub key_file: PathBuf,
    /// A CA that signed neither, which a client must not accept the server by.
    pub unrelated_ca_file: PathBuf,
    pub(crate) server_cert: PathBuf,
    pub(crate) server_key: PathBuf,
}

const LEAF: &str = "-CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
    -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext extendedKeyUsage=serverAuth,clientAuth";

impl Certificates {
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        for (name, options) in [("ca", ""), ("unrelated-ca", ""), ("server", LEAF), ("client", LEAF)] {
            let args = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
                 -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
            );
            let output = Command::new("openssl").args(args.split_whitespace()).current_dir(folder).output();
            let output = output.map_err(|error| missing("openssl", "openssl", &error))?;
            if !output.status.success() {
                return Err(format!("openssl failed: {}", String::from_utf8_lossy(&output.stderr)).into());
            }
        }
        Ok(Self {
            ca_file: folder.join("ca.pem"),
            cert_file: folder.join("client.pem"),
            key_file: folder.join("client.key"),
            unrelated_ca_file: folder.join("unrelated-ca.pem"),
            server_cert: folder.join("server.pem"),
            server_key: folder.join("server.key"),
        })
    }
}
