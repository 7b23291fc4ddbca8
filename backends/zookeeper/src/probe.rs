//! A node that is made for a moment, to learn something of an ensemble whose namespace may not exist.

use leasehold_core::Result;
use zookeeper_client::{Acls, Error as ZkError, Stat};

use crate::connection::{Link, Write};
use crate::layout::Layout;

/// Dropping it deletes the node too.
pub struct Probe<'a> {
    pub path: String,
    link: &'a Link,
    is_deleted: bool,
}

impl<'a> Probe<'a> {
    /// Makes it in the namespace, which a login's least rights cover, or else beside the first node that is missing.
    pub async fn create(layout: &Layout, link: &'a Link) -> Result<(Self, Stat)> {
        let mut missing = None;
        for path in layout.descent(&layout.namespace).into_iter().rev() {
            // Only a node that exists is refused to a login.
            if link.check(path).await.unwrap_or(true) {
                break;
            }
            missing = Some(path);
        }
        let probe = Self { path: layout.probe(missing), link, is_deleted: false };
        // Every server has this ACL on `/zookeeper/config`, so it needs no anchor.
        let stat = link.create_ephemeral(&probe.path, Acls::anyone_read()).await?;
        Ok((probe, stat))
    }

    /// Returns whether it was still there.
    pub async fn delete(mut self) -> Result<bool> {
        self.is_deleted = true;
        self.link.write(Write::Delete(self.path.clone()), &[ZkError::NoNode]).await
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        if !self.is_deleted {
            // The request is sent although nobody awaits it.
            drop(self.link.client.delete(&self.path, None));
        }
    }
}
