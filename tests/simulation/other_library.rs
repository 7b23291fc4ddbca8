//! Another library's lock, which is a queue in the second store.

use std::sync::Arc;
use std::time::Duration;

use leasehold::backend::{Claim, Diagnosis, LockBackend, Placement, Remains, Scan, async_trait};
use leasehold::{Guarantees, Result};
use leasehold_core::Protocol;

use crate::backend::Backend;

pub struct OtherLibrary(pub Arc<Backend>);

#[async_trait]
impl Protocol for OtherLibrary {
    fn guarantees(&self) -> Guarantees {
        self.0.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>) -> Result<Placement> {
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

    async fn holders(&self, scan: &Scan) -> Result<(Vec<(String, String)>, Option<String>)> {
        let queues = self.0.inspect(scan).await?.queues;
        Ok((queues.into_iter().map(|queue| (queue.name, "somebody".into())).collect(), None))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.0.diagnose().await
    }

    async fn close(&self, _remains: Remains) {}
}
