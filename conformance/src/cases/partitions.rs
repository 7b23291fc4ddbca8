//! Each partition has at most one owner, a steady fleet has even shares, and a change moves no more than it must.

use leasehold::Locks;
use tokio::time::sleep;

use super::replicas::Workplace;
use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, ensure};
use crate::stage::{Stage, Waiter, expiry};

list!("partitions":
    those_of_a_replica_that_is_cut_off_move_and_no_others[Shared, Link],
    joins_and_departures_even_out_with_the_fewest_moves[Shared],
    an_older_count_works_alone_until_its_last_replica_has_left[Shared],
    a_steady_replica_makes_few_requests[Shared, Link],
);

fn replica(locks: &Locks, workplace: &Workplace, number: usize, count: u32) -> Waiter<()> {
    let workplace = workplace.clone();
    let work = move |index, term| workplace.clone().work(number, index, term, MOMENT);
    Waiter::start(locks.partitions("orders", count).run(work))
}

/// Checks that the shares come about, and that so many terms have begun by then.
async fn settles(workplace: &Workplace, shares: &[usize], terms: usize) -> Checked {
    workplace.settles_at(PATIENCE, shares).await?;
    ensure!(workplace.terms() == terms, "shares of {shares:?} took {} terms, not {terms}", workplace.terms());
    Ok(())
}

async fn joins_and_departures_even_out_with_the_fewest_moves(stage: &Stage) -> Checked {
    let (workplace, clients) = (Workplace::default(), stage.clients(3).await?);
    let first = replica(&clients[0], &workplace, 0, 10);
    settles(&workplace, &[10], 10).await?;
    let _second = replica(&clients[1], &workplace, 1, 10);
    settles(&workplace, &[5, 5], 15).await?;
    let _third = replica(&clients[2], &workplace, 2, 10);
    settles(&workplace, &[4, 3, 3], 18).await?;
    clients[0].close().await?;
    first.outcome().await??;
    settles(&workplace, &[0, 5, 5], 22).await
}

async fn those_of_a_replica_that_is_cut_off_move_and_no_others(stage: &Stage) -> Checked {
    let (workplace, setup) = (Workplace::default(), stage.brief());
    let limit = expiry(setup.ttl()) + LEEWAY;
    let _first = replica(&stage.client().await?, &workplace, 0, 6);
    settles(&workplace, &[6], 6).await?;
    let (locks, link) = stage.linked(setup).await?;
    let _second = replica(&locks, &workplace, 1, 6);
    settles(&workplace, &[3, 3], 9).await?;
    link.inject(Fault::Cut);
    workplace.settles_at(limit, &[6, 0]).await?;
    link.heal();
    settles(&workplace, &[3, 3], 15).await
}

/// A replica of the older count that starts during the deploy still belongs to it.
async fn an_older_count_works_alone_until_its_last_replica_has_left(stage: &Stage) -> Checked {
    let (workplace, clients) = (Workplace::default(), stage.clients(3).await?);
    let _old = replica(&clients[0], &workplace, 0, 4);
    settles(&workplace, &[4], 4).await?;
    let _new = replica(&clients[1], &workplace, 1, 6);
    stage.settles_at("orders/members/6", 1).await?;
    let _restarted = replica(&clients[2], &workplace, 2, 4);
    settles(&workplace, &[2, 0, 2], 6).await?;
    clients[0].close().await?;
    settles(&workplace, &[0, 0, 4], 8).await?;
    clients[2].close().await?;
    settles(&workplace, &[0, 6, 0], 14).await
}

async fn a_steady_replica_makes_few_requests(stage: &Stage) -> Checked {
    let (workplace, (locks, link)) = (Workplace::default(), stage.linked(stage.lasting()).await?);
    let _replica = replica(&locks, &workplace, 0, 200);
    settles(&workplace, &[200], 200).await?;
    sleep(MOMENT).await;
    let before = link.requests();
    sleep(LEEWAY).await;
    let sent = link.requests() - before;
    ensure!(sent < 100, "a replica with 200 partitions made {sent} requests in {LEEWAY:?}");
    Ok(())
}
