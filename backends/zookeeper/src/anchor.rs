//! Keeps the ACL of this client's nodes on one persistent node, its anchor.
//!
//! A server numbers its ACLs, and forgets one when its last node is deleted. A snapshot holds the ACLs from its start
//! and the nodes from later on. So an ACL that comes and goes with claims ends up in a snapshot as an unknown number,
//! and the server cannot start from that (ZOOKEEPER-4689 and ZOOKEEPER-4846).

use leasehold_core::{ErrorKind, Result};
use parking_lot::Mutex;
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error as ZkError, Stat};

use crate::connection::{Link, TxnResult, Write, last_stat, refusal};
use crate::layout::Layout;

#[derive(Default)]
pub struct Anchor {
    known: Mutex<Option<AnchorNode>>,
    /// Held during a search, so that calls which begin together make only one.
    searching: tokio::sync::Mutex<()>,
}

struct AnchorNode {
    path: String,
    acl: Vec<Acl>,
    stat: Stat,
}

impl Anchor {
    /// Anchors the link's ACL in the namespace. Call it before a node is created.
    ///
    /// Usually the containers' parent has that ACL, and no node is added. Nor is one while that parent is missing,
    /// since it is then about to be created with the link's ACL.
    pub async fn ensure(&self, layout: &Layout, link: &Link) -> Result<()> {
        if self.holds(&link.acl) {
            return Ok(());
        }
        let _searching = self.searching.lock().await;
        for folder in layout.anchor_folders() {
            if self.holds(&link.acl) {
                break;
            }
            match link.ask(&folder, Client::get_acl).await? {
                Some((acl, stat)) if acl == link.acl => self.remember(folder, &acl, stat),
                Some(_) => self.find_or_create(link, &link.acl, &Layout::anchor_stem(&folder)).await?,
                None => {}
            }
        }
        Ok(())
    }

    /// Anchors an ACL in a node whose path is `stem` and a number, unless the parent of those is missing.
    pub async fn ensure_at(&self, link: &Link, acl: &[Acl], stem: &str) -> Result<()> {
        let _searching = self.searching.lock().await;
        if self.holds(acl) {
            return Ok(());
        }
        self.find_or_create(link, acl, stem).await
    }

    /// Whether this ACL had an anchor when that was last seen.
    pub fn holds(&self, acl: &[Acl]) -> bool {
        self.known.lock().as_ref().is_some_and(|node| node.acl == acl)
    }

    /// A write to end a transaction with. Its answer shows whether an operator has changed the anchor's ACL.
    pub fn touch(&self) -> Option<Write> {
        self.known.lock().as_ref().map(|node| Write::touch(&node.path))
    }

    /// Takes the answer to a [`touch`](Self::touch), or `None` if that was refused.
    pub fn verify(&self, stat: Option<Stat>) {
        let mut known = self.known.lock();
        known.take_if(|node| {
            stat.is_none_or(|stat| stat.czxid != node.stat.czxid || stat.aversion != node.stat.aversion)
        });
    }

    fn remember(&self, path: String, acl: &[Acl], stat: Stat) {
        *self.known.lock() = Some(AnchorNode { path, acl: acl.to_vec(), stat });
    }

    /// Anchors are numbered. A name that was derived from the ACL would show a hash of the password.
    async fn find_or_create(&self, link: &Link, acl: &[Acl], stem: &str) -> Result<()> {
        let mut number = 0;
        loop {
            let path = format!("{stem}{number}");
            match link.ask(&path, Client::get_acl).await {
                Ok(Some((its_acl, stat))) if its_acl == acl => {
                    self.remember(path, acl, stat);
                    return Ok(());
                }
                Ok(None) => {
                    let create = Write::Create(path.clone(), CreateMode::Persistent, String::new());
                    let writes = [create, Write::touch(&path)];
                    match link.commit_with(Acls::new(acl), &writes).await? {
                        TxnResult::Applied(results) => {
                            self.remember(path, acl, last_stat(&results)?);
                            return Ok(());
                        }
                        // Another client was faster, so this number is read again.
                        TxnResult::Refused(_, ZkError::NodeExists) => {}
                        TxnResult::Refused(_, ZkError::NoNode) => return Ok(()),
                        TxnResult::Refused(index, error) => return Err(refusal(&writes, index, error)),
                    }
                }
                Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
                // It is the anchor of another login.
                _ => number += 1,
            }
        }
    }
}
