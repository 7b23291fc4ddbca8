//! One candidate leads at a time, and others can see which.

use leasehold::{Leadership, Locks, Loss};

use crate::Fault;
use crate::check::{Checked, ensure, soon};
use crate::stage::{NAME, Stage, Waiter, expiry, rises};

list!("election":
    a_dead_leader_knows_first_and_is_replaced[Link],
    an_evicted_leader_learns_of_it,
    a_watch_follows_each_term_by_its_label,
    a_cancelled_candidate_never_leads,
);

async fn candidate(stage: &Stage, locks: &Locks, label: &'static str) -> Checked<Waiter<Leadership>> {
    let election = locks.election(NAME);
    stage.enqueue(NAME, async move { election.campaign(label).await }).await
}

async fn a_watch_follows_each_term_by_its_label(stage: &Stage) -> Checked {
    let (locks, mut watch) = (stage.client().await?, stage.rival.election(NAME).watch());
    let mut comes_to = async |label: Option<&str>| {
        let seen = async {
            while watch.changed().await?.and_then(|leader| leader.label).as_deref() != label {}
            Checked::Ok(())
        };
        soon(&format!("the watch to show {label:?}"), seen).await?
    };
    comes_to(None).await?;
    let first = locks.election(NAME).campaign("first").await?;
    let second = candidate(stage, &locks, "second").await?;
    comes_to(Some("first")).await?;
    let token = first.token();
    first.resign().await?;
    let second = second.granted().await?;
    rises(token, second.token())?;
    comes_to(Some("second")).await?;
    drop(second);
    comes_to(None).await
}

async fn a_cancelled_candidate_never_leads(stage: &Stage) -> Checked {
    let (locks, election) = (stage.client().await?, stage.rival.election(NAME));
    let first = election.campaign("first").await?;
    let quitter = candidate(stage, &locks, "quitter").await?;
    let stayer = candidate(stage, &stage.rival, "stayer").await?;
    quitter.cancel().await;
    first.resign().await?;
    let stayer = stayer.granted().await?;
    let leader = election.leader().await?.map(|leader| leader.token);
    ensure!(stayer.is_leader() && leader == Some(stayer.token()), "the leader is listed as {leader:?}");
    Ok(())
}

async fn an_evicted_leader_learns_of_it(stage: &Stage) -> Checked {
    let leader = stage.open(stage.brief()).await?.election(NAME).campaign("evicted").await?;
    stage.evict(NAME, leader.token()).await?;
    let loss = soon("the leader to notice its eviction", leader.lost()).await?;
    ensure!(loss == Loss::Removed && !leader.is_leader(), "after an eviction, the loss is {loss:?}");
    Ok(())
}

async fn a_dead_leader_knows_first_and_is_replaced(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let dead = locks.election(NAME).campaign("dead").await?;
    let heir = candidate(stage, &stage.rival, "heir").await?;
    link.inject(Fault::Silence);
    let heir = heir.granted_within(expiry(ttl)).await?;
    ensure!(!dead.is_leader(), "two candidates report that they lead");
    rises(dead.token(), heir.token())
}
