//! The mutexes of another library, as a backend.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{
    Claim, Diagnosis, Finding, LockBackend, Page, Placement, Record, Remains, Runtime, Scan, Schedule,
    Settings, Severity, async_trait,
};
use leasehold_core::{Consistency, Error, Guarantees, Result};

use super::contend::Contender;
use super::recipe::{self, Library};
use crate::ensemble::Ensemble;
use crate::layout::Layout;
use crate::{diagnose, queue, renew, session_task};

/// The mutexes of `curator` or `kazoo`, at the path `key` with `{name}` filled in. It connects on first use.
pub fn protocol(settings: Settings, runtime: Runtime, name: &str, key: &str) -> Result<Arc<dyn LockBackend>> {
    let library = Library::named(name)?;
    let key = key.trim_start_matches('/');
    let mut layout = Layout::new(&settings)?;
    let template = KeyTemplate::new(&format!("/{key}"))?;
    recipe::check_path(&template.fill("name"))
        .map_err(|cause| Error::misconfigured(format_args!("key: {cause}")))?;
    layout.give_up_namespace(folder(template.prefix()), recipe::own);
    let folder = format!("{}{}", layout.chroot, folder(template.prefix()));
    let ensemble = Arc::new(Ensemble::new(layout, settings, runtime)?);
    Ok(Arc::new(Mutexes { ensemble, library, folder, template }))
}

struct Mutexes {
    ensemble: Arc<Ensemble>,
    library: Library,
    /// The path that all locks are below, with the chroot.
    folder: String,
    /// Of paths below the chroot.
    template: KeyTemplate,
}

/// The part of a path before its last slash.
fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Mutexes {
    fn contender<'a>(&'a self, claim: &'a Arc<Claim>) -> Contender<'a> {
        let lock = format!("{}{}", self.ensemble.layout.chroot, self.template.fill(claim.name()));
        Contender { ensemble: &self.ensemble, library: self.library, claim, folder: &self.folder, lock }
    }
}

#[async_trait]
impl LockBackend for Mutexes {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    fn check_name(&self, name: &str) -> Result<()> {
        recipe::check_path(&self.template.fill(name))
    }

    async fn acquire(&self, claim: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        self.contender(claim).acquire().await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.contender(claim).wait().await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.ensemble, claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.contender(claim).release().await
    }

    /// Names with slashes nest, so this walks the tree. The cursor is the paths that are left, one a line.
    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (start, cursor, size, descends) = match scan {
            Scan::Name(name) => (self.template.fill(name), None, 1, false),
            Scan::Prefix { prefix, cursor, size, .. } => {
                (format!("{}{prefix}", self.template.prefix()), cursor.as_deref(), *size.max(&1), true)
            }
            other => return Err(other.unsupported()),
        };
        let top = if descends { folder(&start) } else { &start };
        if recipe::check_path(top).is_err() {
            return Ok(Page::of_holders(Vec::new(), None));
        }
        let mut left: Vec<_> = cursor.unwrap_or(top).split('\n').map(String::from).collect();
        let locks = left.split_off(left.len().saturating_sub(size));
        let chroot = &self.ensemble.layout.chroot;
        let link = session_task::any_link(&self.ensemble).await?;
        link.check(&self.ensemble.layout.root).await?;
        let paths = locks.iter().map(|lock| format!("{chroot}{lock}"));
        let paths: Vec<_> = paths.map(|path| if path.is_empty() { "/".into() } else { path }).collect();
        let mut held = Vec::new();
        let mut nodes = Vec::new();
        // Where this login may not read, it cannot lock either.
        for (lock, children) in locks.iter().zip(queue::children_of_each(&link, &paths).await?) {
            let children = children.unwrap_or_default();
            let name = self.template.name_of(lock).filter(|_| lock.starts_with(&start));
            let first = recipe::contenders(&children).first().map(|(_, child)| *child);
            if let Some((name, holder)) = name.zip(first.filter(|child| recipe::own(child).is_none())) {
                nodes.push(format!("{chroot}{lock}/{holder}"));
                held.push((name.to_owned(), holder.to_owned()));
            }
            let below = children.iter().filter(|child| descends && recipe::number(child).is_none());
            let below = below.map(|child| format!("{lock}/{child}"));
            left.extend(below.filter(|path| path.starts_with(&start) && recipe::check_path(path).is_ok()));
        }
        // Curator stores its client's address, and kazoo an identifier if it was given one.
        for ((_, holder), content) in held.iter_mut().zip(queue::contents(&link, &nodes).await?) {
            if let Some((data, _)) = content.ok().flatten().filter(|(data, _)| !data.is_empty()) {
                *holder = String::from_utf8_lossy(&data).chars().take(200).collect();
            }
        }
        Ok(Page::of_holders(held, (!left.is_empty()).then(|| left.join("\n"))))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        let mut diagnosis = diagnose::diagnose(&self.ensemble).await?;
        diagnosis.findings.extend(self.ensemble.dialer.settings.username.as_ref().map(|_| {
            let message = "a lock's path that is missing is created open to all, so that the other library can use it; \
                           to restrict one, create it beforehand";
            Finding::new(Severity::Note, message)
        }));
        Ok(diagnosis)
    }

    async fn close(&self, remains: Remains) {
        self.ensemble.sessions.stop(remains).await;
    }

    fn schedule(&self) -> Schedule {
        renew::schedule()
    }
}

impl Drop for Mutexes {
    fn drop(&mut self) {
        drop(self.ensemble.sessions.stop(Remains::LeaveToExpire));
    }
}
