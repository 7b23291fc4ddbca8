//! Examines the nodes.

use std::collections::HashMap;

use leasehold_core::Result;
use leasehold_core::backend::{Diagnosis, Finding, Severity};

use super::nodes::Redlock;
use crate::connection::Effect;
use crate::diagnose::{diagnose, merge};

impl Redlock {
    pub(super) async fn examine(&self) -> Result<Diagnosis> {
        let votes = self.ask(|node| async move {
            let diagnosis = diagnose(&node.pool).await?;
            let run_id = node.pool.owner(0, Effect::None).await?.facts().identity.clone().map(|id| id.run);
            Ok((diagnosis, (run_id, node.pool.servers.endpoints().first().cloned())))
        });
        let mut votes = votes.majority().await?;
        votes.until(|_| false).await;
        let missing =
            |error| Finding::new(Severity::Warning, format!("a Redlock node takes no part: {error}"));
        let missing: Vec<_> = votes.errors().iter().map(missing).collect();
        let (diagnoses, servers): (Vec<_>, Vec<_>) = votes.answers.into_iter().unzip();
        let mut diagnosis = merge(diagnoses);
        let mut seen = HashMap::new();
        diagnosis.findings.extend(missing);
        for (id, node) in servers.into_iter().filter_map(|(id, node)| Some((id, node?))) {
            let (severity, message) = match id.map(|id| seen.insert(id, node.clone())) {
                Some(Some(twin)) => {
                    (Severity::Error, format!("{twin} and {node} are one server, which would vote twice"))
                }
                Some(None) => continue,
                None => (
                    Severity::Unknown,
                    format!("without INFO, it is unknown whether {node} is a server of its own"),
                ),
            };
            diagnosis.findings.push(Finding::new(severity, message));
        }
        Ok(diagnosis)
    }
}
