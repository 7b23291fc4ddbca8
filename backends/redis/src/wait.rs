//! Waits for a queued claim's grant.

use std::future::poll_fn;

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::ledger::News;
use crate::queue::Queues;
use crate::step::{Answer, Verb};

impl Queues {
    pub(crate) async fn wait(&self, claim: &Claim) -> Result<()> {
        let (keyspace, id) = (&*self.session.keyspace, claim.id());
        let runtime = &keyspace.runtime;
        let _interest = self.session.subscription.interest();
        while let Some(due) = self.ledger.due(id) {
            let news = tokio::select! {
                biased;
                news = poll_fn(|context| self.ledger.poll_news(id, context)) => news,
                () = async { runtime.sleep(due - runtime.now()).await } => News::Doubt,
            };
            // A pushed grant shows that the claim exists, but neither extends its lease nor reaches the replicas.
            if let News::Granted { confirmed } = news
                && keyspace.min_replicas == 0
                && runtime.now() - confirmed < keyspace.ttl / 2
            {
                return Ok(());
            }

            self.ledger.asking(id, runtime.now());
            let outcome = self.run(claim.name(), id, || Verb::Renew).await?;
            match (self.ledger.renewed(claim, outcome), outcome.answer) {
                (true, Answer::Blocked { due, .. }) => self.ledger.postpone(id, runtime.now() + due),
                (true, _) => return Ok(()),
                (false, _) => break,
            }
            self.session.subscription.allowed()?;
        }
        claim.mark_removed();
        Ok(())
    }
}
