//! Another library's lock, which is a queue in the second store.

use std::sync::Arc;
use std::time::Duration;

use leasehold::backend::{Claim, Diagnosis, LockBackend, Page, Placement, Record, Scan, async_trait};
use leasehold::{Guarantees, Result};

use crate::backend::Backend;

pub struct OtherLibrary(pub Arc<Backend>);

#[async_trait]
impl LockBackend for OtherLibrary {
    fn guarantees(&self) -> Guarantees {
        self.0.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        self.0.place(claim, None).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.0.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.0.renew(claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.0.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let queues = self.0.inspect(scan).await?.queues;
        Ok(Page::of_holders(queues.into_iter().map(|queue| (queue.name, "somebody".into())), None))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.0.diagnose().await
    }
}
