//! Passwords and certificates, from wherever the config says they are, and again at each login.

use std::net::Ipv6Addr;
use std::path::{self, Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use tokio::sync::oneshot;

use super::endpoints::is_host_name;
use super::fault::Fault;
use super::file::read_text;
use crate::backend::{Credentials, HIDDEN, Identity, Secret, Settings, Tls, shown_name};
use crate::{Error, Result};

type Answer = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>;

/// The application's source of credentials.
pub(crate) type Callback = Arc<dyn Fn(Credentials) -> Pin<Box<dyn Future<Output = Answer>>> + Send + Sync>;

#[derive(Clone, Deserialize)]
pub(super) struct TlsTable {
    ca_file: Option<String>,
    cert_file: Option<String>,
    key_file: Option<String>,
    server_name: Option<String>,
}

impl TlsTable {
    pub(super) fn read(&self, folder: &Path, files: &mut SecretFiles) -> Result<Tls, Fault> {
        let mut read = |content, file: &Option<String>| {
            file.as_ref().map(|file| files.read(content, folder, file)).transpose()
        };
        let mut tls = Tls::default();
        tls.ca = read(Content::Authorities, &self.ca_file)?.map(|ca| ca.expose().into());
        tls.identity = match (read(Content::Chain, &self.cert_file)?, read(Content::Key, &self.key_file)?) {
            (Some(chain), Some(key)) => Some(Identity::new(chain.expose().into(), key)),
            (None, None) => None,
            _ => return Err(Fault::at("tls", "a client certificate needs both cert_file and key_file")),
        };
        tls.server_name = self.server_name.as_deref().map(|name| name.trim().to_lowercase());
        if tls
            .server_name
            .as_ref()
            .is_some_and(|name| !is_host_name(name) && name.parse::<Ipv6Addr>().is_err())
        {
            return Err(Fault::at("tls.server_name", "is a host name, without a scheme or a port"));
        }
        Ok(tls)
    }
}

/// What a file holds.
pub(super) enum Content {
    /// The password of this key, such as `password`.
    Password(String),
    Authorities,
    Chain,
    Key,
}

impl Content {
    /// The key that names the file.
    fn key(&self) -> String {
        match self {
            Self::Password(key) => format!("{key}_file"),
            Self::Authorities => "tls.ca_file".into(),
            Self::Chain => "tls.cert_file".into(),
            Self::Key => "tls.key_file".into(),
        }
    }

    fn read(&self, path: &Path) -> Result<Secret, Fault> {
        let key = self.key();
        let section = match self {
            Self::Password(_) => None,
            Self::Authorities | Self::Chain => Some("CERTIFICATE"),
            Self::Key => Some("PRIVATE KEY"),
        };
        let file = path.display();
        let text =
            read_text(path).map_err(|cause| Fault::at(&key, format_args!("cannot read {file}: {cause}")))?;
        match (section, text.trim_end_matches(['\r', '\n'])) {
            (None, "") => Err(Fault::at(key, "the password is empty")),
            (None, password) => Ok(password.into()),
            // A file that is still being written has no last line yet.
            (Some(section), _) if text.matches(&format!("{section}-----")).count() > 1 => Ok(text.into()),
            (Some(section), _) => Err(Fault::at(key, format_args!("{file} holds no PEM {section}"))),
        }
    }

    fn put(&self, text: Secret, login: &mut Credentials) {
        match (self, &mut login.tls) {
            (Self::Password(key), _) if key == "password" => login.password = Some(text),
            (Self::Password(key), _) => {
                login.other_passwords.insert(key.clone(), text);
            }
            (Self::Authorities, Some(tls)) => tls.ca = Some(text.expose().into()),
            (Self::Chain, Some(Tls { identity: Some(own), .. })) => own.chain = text.expose().into(),
            (Self::Key, Some(Tls { identity: Some(own), .. })) => own.key = text,
            _ => {}
        }
    }
}

/// The files that are read again at each login, each with what it last held.
#[derive(Default)]
pub(super) struct SecretFiles(Vec<(Content, PathBuf, Mutex<Secret>)>);

impl SecretFiles {
    pub(super) fn read(&mut self, content: Content, folder: &Path, file: &str) -> Result<Secret, Fault> {
        let path = folder.join(file.trim());
        if let Err(cause) = path.metadata() {
            let cause = format!("cannot read {}: {cause}", shown_path(folder, file.trim()).display());
            return Err(Fault::at(content.key(), cause));
        }
        let text = content.read(&path)?;
        // A pipe can be read only once.
        if path.is_file() {
            self.0.push((content, path::absolute(&path).unwrap_or(path), Mutex::new(text.clone())));
        }
        Ok(text)
    }

    /// Makes the settings' credentials follow the files, and then the callback.
    pub(super) fn refresh(self, settings: &mut Settings, callback: Option<Callback>) {
        if self.0.is_empty() && callback.is_none() {
            return;
        }
        let files = Arc::new(self);
        settings.set_refresh(move |first| {
            let files = files.clone();
            let callback = callback.clone();
            on_own_thread(move || async move {
                let login = files.read_again(first);
                let Some(callback) = callback else { return Ok(login) };
                let configured = login.clone();
                let mut login = callback(login).await?;
                login.tls = configured.tls.map(|tls| login.tls.take().unwrap_or(tls));
                login.other_passwords = configured.other_passwords;
                Ok(login)
            })
        });
    }

    /// A file may be gone or empty for a moment while it is replaced, or for good once the process has given
    /// up its rights. What it last held is then the best guess, and the store is the judge of it.
    fn read_again(&self, mut login: Credentials) -> Credentials {
        for (content, path, last) in &self.0 {
            let read = content.read(path).inspect_err(|fault| {
                tracing::warn!(target: "leasehold", "logging in with a file's earlier content: {}", fault.cause());
            });
            let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
            if let Ok(text) = read {
                *last = text;
            }
            content.put(last.clone(), &mut login);
        }
        login
    }
}

/// The path of a file that is not there, as an error may show it. The password or the key itself is easily put in
/// place of its file, so whatever does not exist is shown only if it looks like a path.
fn shown_path(folder: &Path, file: &str) -> PathBuf {
    let path = folder.join(file);
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new(""));
    let missing = path.strip_prefix(existing).unwrap_or(&path);
    let is_plain = missing.iter().all(|part| shown_name(&part.to_string_lossy()) != HIDDEN);
    if is_plain && file.contains(['/', '.']) { path } else { existing.join(HIDDEN) }
}

/// A disk or a callback may block or panic, and the thread that asks is the one that renews every lock.
async fn on_own_thread<F: Future<Output = Answer>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> Result<Credentials> {
    let (mut reply, replied) = oneshot::channel();
    let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Err(cause) => drop(reply.send(Err(cause.into()))),
        Ok(runtime) => runtime.block_on(async {
            tokio::select! {
                answer = work() => drop(reply.send(answer)),
                () = reply.closed() => {}
            }
        }),
    };
    let answer = match std::thread::Builder::new().name("leasehold-login".into()).spawn(run) {
        Ok(_) => replied.await.unwrap_or_else(|_| Err("the callback panicked".into())),
        Err(cause) => Err(cause.into()),
    };
    answer.map_err(|cause| Error::unavailable(format_args!("no credentials could be had: {cause}")))
}
