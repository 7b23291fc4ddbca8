//! Exclusive locks that are stored the way another library stores them: the protocols `set-nx` and `redisson`.
//!
//! A key names its claim as its owner, and a script compares that before it extends or deletes the key.

mod library;
mod locks;
mod wait;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{
    AfterDataLoss, Claim, Diagnosis, Finding, LockBackend, Page, Placement, Record, Remains, Runtime, Scan,
    Schedule, Settings, Severity, async_trait,
};
use leasehold_core::{Consistency, Error, ErrorKind, Guarantees, Result};
use library::Library;
use locks::{ForeignLocks, OURS};
use redis::Value;

use crate::connection::{Request, Servers};
use crate::diagnose::diagnose_servers;
use crate::error::{decode, unknown_release};
use crate::layout::slot_of;
use crate::options::{Options, Topology};
use crate::renew::RENEWALS_PER_CALL;
use crate::scan::walk;

/// What a listing says in place of a string's content, which may be a secret.
const UNNAMED_HOLDER: &str = "a set-nx client";

/// One client's access to the locks of another library on Redis. `name` is the protocol's, and `key` is the other
/// library's key for a lock, with `{name}` in it. It connects when it is first used.
///
/// Fails as misconfigured for an unknown protocol, and for Redlock.
pub fn protocol(
    mut settings: Settings,
    runtime: Runtime,
    name: &str,
    key: &str,
) -> Result<Arc<dyn LockBackend>> {
    let library = Library::named(name)?;
    let options: Options = settings.options()?;
    options.check(&settings)?;
    if options.mode == Topology::Redlock {
        return Err(Error::misconfigured(
            "protocol: it needs mode standalone, sentinel or cluster, and not redlock",
        ));
    }
    // The other library's clients would not pause, and the route's own store keeps leasehold's clients apart.
    settings.after_data_loss = AfterDataLoss::Grant;
    let template = KeyTemplate::new(key)?;
    Ok(Arc::new(ForeignLocks::new(library, template, Servers::new(settings, &options, runtime)?)))
}

#[async_trait]
impl LockBackend for ForeignLocks {
    fn guarantees(&self) -> Guarantees {
        Guarantees::unqueued(Consistency::BestEffort)
    }

    async fn acquire(&self, claim: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        let reply = self.act("acquire", claim, self.servers.request_timeout).await?;
        match decode(reply.value)? {
            0 => Ok(Placement::Busy),
            1_i64 => {
                reply.counts?;
                claim.confirm(reply.sent, self.servers.ttl);
                Ok(Placement::Granted(1))
            }
            _ => Err(Error::misconfigured(format_args!(
                "the key {:?} is not a {}, which this protocol's locks are; check protocol and key",
                self.template.fill(claim.name()),
                self.library.key_type()
            ))),
        }
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.await_release(claim.name()).await
    }

    /// Each lock may be in a cluster slot of its own, so each has a request of its own, in a pipeline.
    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let renew = async |claim: Arc<Claim>| {
            let reply = self.act("renew", &claim, timeout).await?;
            if decode(reply.value)? {
                reply.counts.map(|()| claim.confirm(reply.sent, self.servers.ttl))
            } else {
                claim.mark_removed();
                Ok(())
            }
        };
        let mut partitions = vec![Vec::new(); self.servers.layout.shards()];
        for claim in claims {
            partitions[self.partition(claim.name())].push(claim.clone());
        }
        // Apart, so that a silent node holds up no other's claims.
        let renew_all = |claims: Vec<_>| async move {
            let mut result = Ok(());
            for batch in claims.chunks(RENEWALS_PER_CALL) {
                let renewals: Vec<_> = batch.iter().cloned().map(renew).collect();
                result = join_all(renewals).await.into_iter().fold(result, Result::and);
            }
            result
        };
        join_all(partitions.into_iter().map(renew_all).collect::<Vec<_>>()).await.into_iter().collect()
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let reply = self.act("release", claim, self.servers.request_timeout).await?;
        match reply.value {
            Value::Int(0) if reply.repeated => Err(unknown_release()),
            Value::Int(0) => Ok(false),
            unpublished => {
                self.pool.publish(decode(unpublished)?).await;
                Ok(true)
            }
        }
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (names, next) = match scan {
            Scan::Name(name) => (BTreeSet::from([name.clone()]), None),
            Scan::Prefix { prefix, cursor, size, .. } => {
                let literal = self.template.prefix().chars().flat_map(|character| ['\\', character]);
                let pattern: String = literal.chain(['*']).collect();
                let name_of = |key: &str| {
                    self.template.name_of(key).filter(|it| it.starts_with(prefix)).map(String::from)
                };
                walk(&self.pool, &self.primaries().await?, &pattern, name_of, cursor.as_deref(), *size)
                    .await?
            }
            other => return Err(other.unsupported()),
        };
        let ask = |name: &String| self.pool.query::<Option<String>>(self.request("holder", name, OURS));
        let holders = try_join_all(names.iter().map(ask).collect::<Vec<_>>()).await?;
        let held = names.into_iter().zip(holders).filter_map(|(name, holder)| match holder? {
            holder if holder.is_empty() => Some((name, UNNAMED_HOLDER.to_owned())),
            holder => Some((name, holder)),
        });
        Ok(Page::of_holders(held, next))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        let mut diagnosis = diagnose_servers(&self.pool, &self.primaries().await?).await;
        let key = self.template.fill("leasehold-check");
        let channels = self.channels("leasehold-check");
        let mut needs =
            vec![(Severity::Error, "a held lock cannot be awaited", redis::cmd("PTTL").arg(&key).clone())];
        let unwoken = "Redisson's waiters are not woken";
        needs.extend(
            channels.iter().map(|it| (Severity::Error, unwoken, redis::cmd("PUBLISH").arg((it, 0)).clone())),
        );
        let list = self.library.fair_waiters(&key);
        if !list.is_empty() {
            needs.push((
                Severity::Warning,
                "waiters for Redisson's fair locks are not woken",
                redis::cmd("LINDEX").arg((&list, 0)).clone(),
            ));
        }
        for (severity, effect, command) in needs {
            let error = self.pool.query::<Value>(Request::command(0, command).on(&key)).await.err();
            let denial = error.filter(|error| error.kind() == ErrorKind::Denied);
            diagnosis
                .findings
                .extend(denial.map(|error| Finding::new(severity, format!("{effect}: {error}"))));
        }
        let polled = |error| {
            Finding::new(Severity::Note, format!("releases are polled for, as they cannot be heard: {error}"))
        };
        diagnosis.findings.extend(self.subscribe(&channels).await.into_iter().take(1).map(polled));
        Ok(diagnosis)
    }

    async fn close(&self, _remains: Remains) {
        self.servers.closed.cancel();
    }

    /// A range of the 2^14 cluster slots, as nodes serve ranges.
    fn partition(&self, name: &str) -> usize {
        (usize::from(slot_of(&self.template.fill(name))) * self.servers.layout.shards()) >> 14
    }

    fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.partitions = self.servers.layout.shards();
        schedule
    }
}
