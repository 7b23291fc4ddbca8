//! A move between each ordered pair of stores, while processes on the old, the moving and the final config contend.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Config, ErrorKind, Locks};
use leasehold_soak::client::{Job, Plan};
use leasehold_soak::{ClientId, Entry, Event, Fleet, Result, check};
use leasehold_testbed::{Deployment, Store, Topology, eventually, unique_namespace};

const TTL: Duration = Duration::from_secs(3);
/// The least token of the new store's generation.
const NEW_TOKENS: u64 = 1 << 56;

struct Move {
    fleet: Fleet,
    prefix: &'static str,
    old: String,
    moving: String,
    new: String,
}

impl Move {
    fn start(&self, config: &str, jobs: Vec<Job>) -> Result<ClientId> {
        let seed = self.fleet.read(<[Entry]>::len) as u64;
        self.fleet.start(&Plan { config: config.into(), jobs, rest: Duration::from_millis(100), seed })
    }

    /// Writers, readers, permits and multi-locks.
    fn contender(&self, config: &str) -> Result<ClientId> {
        self.start(config, vec![Job::Mix { prefix: self.prefix.into() }; 2])
    }

    fn candidate(&self, config: &str, name: &str) -> Result<ClientId> {
        self.start(config, vec![Job::Lead { name: format!("{}{name}", self.prefix) }])
    }

    fn cutover(&self) -> Result<ClientId> {
        self.start(&self.moving, vec![Job::Cutover { prefix: self.prefix.into() }])
    }

    /// Waits for this many such events of a client, from entry `since` on.
    async fn sees(
        &self,
        what: &str,
        client: ClientId,
        (since, count): (usize, usize),
        is: fn(&Event) -> bool,
    ) -> Result<()> {
        let met = |entries: &[Entry]| {
            entries[since..].iter().filter(|entry| entry.client == client && is(&entry.event)).count()
                >= count
        };
        self.fleet.until(&format!("{what} of client {client}"), met).await
    }

    async fn sees_once(&self, what: &str, client: ClientId, is: fn(&Event) -> bool) -> Result<()> {
        self.sees(what, client, (0, 1), is).await
    }

    async fn all_work(&self, clients: &[ClientId]) -> Result<()> {
        let now = self.fleet.read(<[Entry]>::len);
        for client in clients {
            self.sees("grants", *client, (now, 5), is_grant).await?;
        }
        Ok(())
    }

    async fn play(&self) -> Result<()> {
        let olds = [self.contender(&self.old)?, self.contender(&self.old)?];
        let old_leader = self.candidate(&self.old, "slow")?;
        self.all_work(&olds).await?;
        self.sees_once("a term", old_leader, is_grant).await?;

        let movers = [self.contender(&self.moving)?, self.contender(&self.moving)?];
        let (leader, heir) = (self.candidate(&self.moving, "leader")?, self.candidate(&self.moving, "slow")?);
        self.all_work(&[olds, movers].concat()).await?;
        self.sees_once("a term", leader, is_grant).await?;
        let (early, successor) = (self.contender(&self.new)?, self.candidate(&self.new, "leader")?);
        self.sees_once("the refusal", early, is_refusal).await?;
        self.fleet.kill(olds[0]).await;

        // The old leader keeps the move open, with the mark set.
        let killed = self.cutover()?;
        self.sees_once("progress", killed, |event| matches!(event, Event::Waiting { .. })).await?;
        self.fleet.kill(killed).await;
        self.sees_once("the refusal", olds[1], is_refusal).await?;
        self.all_work(&movers).await?;
        let resumed = self.cutover()?;
        self.fleet.kill(movers[0]).await;
        self.fleet.kill(old_leader).await;
        self.sees_once("the end", resumed, |event| matches!(event, Event::Idle)).await?;

        self.all_work(&[movers[1], early]).await?;
        self.sees_once("a term", heir, is_grant).await?;
        self.sees_once(
            "a new token",
            movers[1],
            |event| matches!(event, Event::Granted { locks, .. } if locks[0].token >= NEW_TOKENS),
        )
        .await?;
        self.fleet.kill(leader).await;
        self.fleet.kill(movers[1]).await;
        self.sees_once("a term", successor, is_grant).await?;
        self.all_work(&[early]).await
    }
}

fn is_grant(event: &Event) -> bool {
    matches!(event, Event::Granted { .. })
}

fn is_refusal(event: &Event) -> bool {
    matches!(event, Event::Failed { kind, .. } if kind == ErrorKind::Misconfigured.as_str())
}

/// Erases the old store's namespace, which is refused for as long as it has a claim, and finds nothing left.
async fn retire(store: &Deployment, config: &str, namespace: &str) -> Result<()> {
    let operator = Locks::from_config(&Config::from_toml(config)?).await?;
    let erased = || async { Ok(operator.erase_namespace().await.ok()) };
    eventually("an old store without claims", TTL * 10, erased).await?;
    assert_eq!(store.residue(namespace).await?, [""; 0]);
    Ok(())
}

async fn run(from: &Deployment, to: &Deployment, prefix: &'static str) -> Result<()> {
    let namespace = unique_namespace();
    let old = format!("[stores.default]\n{}", from.store_table(&namespace, TTL));
    let money = to.store_table(&namespace, TTL);
    let new = format!(
        "{old}[stores.money]\n{money}generation = 1\n[[routes]]\nprefix = {prefix:?}\nstore = 'money'\n"
    );
    let fleet = Fleet::new(env!("CARGO_BIN_EXE_leasehold-soak"));
    let the_move = Move { fleet, prefix, old, moving: format!("{new}from = 'default'"), new };
    let played = the_move.play().await;
    // Redis's keys have no expiry, and no client is left in the old store to sweep those of the ones that were killed.
    let is_swept = from.store() != Store::Redis;
    let stores: Vec<_> = [to].into_iter().chain(is_swept.then_some(from)).collect();
    the_move.fleet.wind_down(&stores, &namespace).await?;
    if !is_swept {
        retire(from, &the_move.old, &namespace).await?;
    }

    let history = the_move.fleet.history();
    let verdict = check(&history, &[ErrorKind::Misconfigured, ErrorKind::Unavailable, ErrorKind::Lost]);
    let pair = format!("{:?} to {:?}", from.store(), to.store());
    println!("{pair}: {} holds, {} violations", verdict.spans.len(), verdict.violations.len());
    match verdict.violations.first() {
        Some(violation) => Err(format!("{pair}: {}", violation.evidence(&history)).into()),
        None => played.map_err(|cause| format!("{pair}: {cause}").into()),
    }
}

#[tokio::test]
async fn no_move_lets_holders_overlap_a_token_fall_or_an_update_get_lost() -> Result<()> {
    let start = Deployment::start;
    let (redis, etcd, zookeeper) =
        tokio::try_join!(start(Topology::redis()), start(Topology::etcd(1)), start(Topology::zookeeper(1)))?;
    let pairs = [(&redis, &etcd), (&etcd, &zookeeper), (&zookeeper, &redis)];
    let moves =
        pairs.into_iter().flat_map(|(one, other)| [run(one, other, "payments/"), run(other, one, "")]);
    let failures: Vec<_> =
        join_all(moves).await.into_iter().filter_map(Result::err).map(|it| it.to_string()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}
