//! Joins the contenders for another library's lock, waits among them, and leaves.

use std::sync::Arc;

use futures_util::future::try_join;
use leasehold_core::backend::{Claim, Placement};
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error as ZkError, MultiWriteResult};

use super::recipe::{self, Library};
use crate::acquire::join_session;
use crate::claims::Stage;
use crate::connection::{Link, TxnResult, Write, last_stat, refusal};
use crate::ensemble::Ensemble;
use crate::wait::SHORTEST_RECHECK;
use crate::{queue, record, release};

/// What the names of the locks contain that `check` tries. No other client ever asks for them.
const TRIAL: &str = "leasehold-check-";
/// What the name of an [anchor](crate::anchor) starts with.
const ANCHOR: &str = "leasehold-acl-";
/// How often the server may refuse a guess of which parents are missing.
const MOST_GUESSES: usize = 300;

/// One claim on one lock.
pub struct Contender<'a> {
    pub ensemble: &'a Arc<Ensemble>,
    pub library: Library,
    pub claim: &'a Arc<Claim>,
    /// The path that all locks are below.
    pub folder: &'a str,
    /// The lock's path.
    pub lock: String,
}

impl Contender<'_> {
    fn stem(&self) -> String {
        self.library.stem(&self.lock, self.claim.id())
    }

    fn node(&self, number: i64) -> String {
        format!("{}{number:010}", self.stem())
    }

    pub async fn acquire(&self) -> Result<Placement> {
        let Self { ensemble, claim, .. } = self;
        let stem = self.stem();
        let (link, stage) = join_session(ensemble, claim, stem.len() + 16).await?;
        let sent = ensemble.runtime.now();
        let mut earlier = None;
        if stage != Stage::Unsent {
            let (_, paths) =
                try_join(link.check(&ensemble.layout.root), link.ask(&stem, Client::list_ephemerals)).await?;
            earlier = paths.iter().flatten().find_map(|path| recipe::number(path));
        }
        let (number, children) = match earlier {
            Some(number) => (number, queue::children(&link, &self.lock).await?),
            None => self.create(&link).await?,
        };
        if !(0..i32::MAX.into()).contains(&number) {
            let advice =
                "has used up its numbers, so its contenders have no order; delete it while it is free";
            return Err(Error::misconfigured(format_args!("{} {advice}", self.lock)));
        }
        let ahead = self
            .ahead(&children, number)
            .ok_or_else(|| Error::unavailable("the new node was removed at once"))?;
        ensemble.claims.advance(claim.id(), Stage::Placed { number, announces: false });
        let since = link.lease.lock().proven_by(sent);
        ensemble.claims.confirm(claim, since, link.ttl());
        Ok(if ahead.is_none() { Placement::Granted(1) } else { Placement::Queued(1) })
    }

    /// Creates the node and the parents that are missing, and returns its number and the lock's children.
    async fn create(&self, link: &Link) -> Result<(i64, Vec<String>)> {
        let Self { ensemble, claim, lock, .. } = self;
        let acl = self.anchored_acl(link).await?;
        let parents = ensemble.layout.descent(lock);
        let mut existing = parents.len();
        for _ in 0..MOST_GUESSES {
            let mut writes: Vec<_> =
                parents.iter().skip(existing).map(|path| self.create_parent(path)).collect();
            let node_index = writes.len();
            writes.push(Write::Create(self.stem(), CreateMode::EphemeralSequential, claim.details().into()));
            writes.extend(ensemble.anchor.touch());
            ensemble.claims.advance(claim.id(), Stage::Unsure);
            let result = link.commit_with(Acls::new(&acl), &writes);
            let (result, children) = try_join(result, queue::children(link, lock)).await?;
            match result {
                TxnResult::Applied(results) => {
                    ensemble.anchor.verify(last_stat(&results).ok());
                    let Some(MultiWriteResult::Create { path, .. }) = results.get(node_index) else { break };
                    let Some(number) = recipe::number(path) else { break };
                    return Ok((number, children));
                }
                TxnResult::Refused(index, _) if index > node_index => ensemble.anchor.verify(None),
                TxnResult::Refused(_, ZkError::NoNode) if existing > 0 => existing -= 1,
                TxnResult::Refused(index, ZkError::NodeExists) => existing += index + 1,
                TxnResult::Refused(index, error) => {
                    record::require_chroot(&ensemble.layout, link).await?;
                    return Err(refusal(&writes, index, error));
                }
            }
        }
        Err(Error::unavailable(format_args!("no node could be made in {lock}")))
    }

    fn create_parent(&self, path: &str) -> Write {
        let mode = match self.library {
            // kazoo makes a lock's path once, and counts on it from then on.
            Library::Kazoo if !path.contains(TRIAL) => CreateMode::Persistent,
            _ => CreateMode::Container,
        };
        Write::Create(path.into(), mode, String::new())
    }

    /// The ACL for new nodes. It is open to all, since the other library's clients must be able to queue beside them.
    ///
    /// A login that may not anchor that ACL has had its lock's path made for it, and uses the ACL of that.
    async fn anchored_acl(&self, link: &Link) -> Result<Vec<Acl>> {
        let open = Acls::anyone_all().to_vec();
        match self.anchor(link, &open).await {
            Err(error) if error.kind() == ErrorKind::Denied => {
                let own = link.ask(&self.lock, Client::get_acl).await?.map(|(acl, _)| acl);
                // Without the right to administer a node, a login is shown `x` in place of a digest.
                let is_whole = |acl: &Vec<Acl>| !acl.iter().any(|entry| entry.id().ends_with(":x"));
                Ok(own.filter(is_whole).unwrap_or(open))
            }
            anchored => anchored.map(|()| open),
        }
    }

    async fn anchor(&self, link: &Link, acl: &[Acl]) -> Result<()> {
        let Ensemble { layout, anchor, .. } = &**self.ensemble;
        let stem = format!("{}/{ANCHOR}", self.folder);
        anchor.ensure_at(link, acl, &stem).await?;
        // `check` leaves nothing where no lock was ever taken.
        if anchor.holds(acl) || self.lock.contains(TRIAL) {
            return Ok(());
        }
        for path in layout.descent(self.folder) {
            // A parent that is refused exists already, or fails the claim too.
            link.commit_with(Acls::new(acl), &[self.create_parent(path)]).await?;
        }
        anchor.ensure_at(link, acl, &stem).await
    }

    /// The path of the contender directly ahead, if any. It is `None` if this one is not among the children.
    fn ahead(&self, children: &[String], number: i64) -> Option<Option<String>> {
        let contenders = recipe::contenders(children);
        let at =
            contenders.iter().position(|(_, child)| recipe::own(child) == Some((self.claim.id(), number)))?;
        Some(contenders.get(..at)?.last().map(|(_, child)| format!("{}/{child}", self.lock)))
    }

    /// It lists anew after each end: a Curator writer can become a reader under its old number.
    pub async fn wait(&self) -> Result<()> {
        let Ensemble { sessions, claims, watch_permits, runtime, .. } = &**self.ensemble;
        while let Ok(permit) = watch_permits.acquire().await
            && let Some((session, Stage::Placed { number, .. })) = claims.find(self.claim.id())
            && let Some(link) = sessions.link_of(&session).await?
            && let Some(ahead) = self.ahead(&queue::children(&link, &self.lock).await?, number)
        {
            let Some(ahead) = ahead else { return Ok(()) };
            let own = self.node(number);
            let watch = |path| link.ask(path, Client::get_and_watch_data);
            if let (Some((.., own)), Some((.., ahead))) = try_join(watch(&own), watch(&ahead)).await? {
                drop(permit);
                tokio::select! {
                    () = link.broken.cancelled() => {}
                    _ = own.changed() => {}
                    _ = ahead.changed() => {}
                    () = runtime.sleep(link.ttl().max(SHORTEST_RECHECK)) => {}
                }
            }
        }
        self.claim.mark_removed();
        Ok(())
    }

    pub async fn release(&self) -> Result<bool> {
        let delete = async |link: Arc<Link>, number, _| {
            link.write(Write::Delete(self.node(number)), &[ZkError::NoNode]).await
        };
        release::remove(self.ensemble, self.claim, || self.stem(), delete).await
    }
}
