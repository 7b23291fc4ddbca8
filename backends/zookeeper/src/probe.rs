//! A node that is made for a moment, to learn something of an ensemble whose namespace may not exist.

use leasehold_core::Result;
use zookeeper_client::{Acls, Error as ZkError, Stat};

use crate::connection::{Link, Write};
use crate::layout::Layout;

pub struct Probe {
    pub path: String,
    pub stat: Stat,
}

impl Probe {
    /// Makes it in the namespace, which a login's least rights cover, or else beside the first node that is missing.
    pub async fn create(layout: &Layout, link: &Link) -> Result<Self> {
        let mut missing = None;
        for path in layout.descent(&layout.namespace).into_iter().rev() {
            // Only a node that exists is refused to a login.
            if link.check(path).await.unwrap_or(true) {
                break;
            }
            missing = Some(path);
        }
        let path = layout.probe(missing);
        // Every server has this ACL on `/zookeeper/config`, so it needs no anchor.
        let stat = link.create_ephemeral(&path, Acls::anyone_read()).await?;
        Ok(Self { path, stat })
    }

    /// Returns whether it was still there.
    pub async fn delete(self, link: &Link) -> Result<bool> {
        link.write(Write::Delete(self.path), &[ZkError::NoNode]).await
    }
}
