//! At most one replica holds a term, and one does if any is up.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use leasehold::{ErrorKind, Locks};
use tokio::time::sleep;

use super::replicas::Workplace;
use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, ensure, panic_quietly, refused, soon, until};
use crate::stage::{NAME, Stage, Waiter, expiry};

list!("singleton":
    a_leader_that_is_cut_off_is_replaced_and_comes_back[Link],
    a_leader_that_closes_finishes_and_hands_over,
    work_that_ignores_a_close_is_dropped_and_its_lock_freed,
    work_that_fails_or_panics_is_tried_again,
    work_that_makes_no_progress_loses_its_term,
    bad_terms_end_it_at_the_start,
);

fn replica(locks: &Locks, workplace: &Workplace, number: usize) -> Waiter<()> {
    let workplace = workplace.clone();
    let singleton = locks.singleton(NAME).label(format!("replica {number}"));
    Waiter::start(singleton.run(move |term| workplace.clone().work(number, 0, term, MOMENT)))
}

async fn a_leader_that_closes_finishes_and_hands_over(stage: &Stage) -> Checked {
    let (workplace, first) = (Workplace::default(), stage.client().await?);
    let leader = replica(&first, &workplace, 0);
    workplace.settles_at(PATIENCE, &[1]).await?;
    let follower = replica(&stage.client().await?, &workplace, 1);
    follower.keeps_waiting("its client is open").await?;
    let label = stage.rival.election(NAME).leader().await?.and_then(|leader| leader.label);
    ensure!(label.as_deref() == Some("replica 0"), "the leader's label is {label:?}");
    first.close().await?;
    leader.outcome().await??;
    workplace.settles_at(PATIENCE, &[0, 1]).await
}

async fn work_that_ignores_a_close_is_dropped_and_its_lock_freed(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let leader = Waiter::start(locks.singleton(NAME).run(|_| pending::<()>()));
    stage.settles_at(NAME, 1).await?;
    locks.close_within(MOMENT).await?;
    leader.outcome().await??;
    stage.is_freed(NAME).await
}

async fn a_leader_that_is_cut_off_is_replaced_and_comes_back(stage: &Stage) -> Checked {
    let (workplace, setup) = (Workplace::default(), stage.brief());
    let limit = expiry(setup.ttl());
    let ((first, link), second) = (stage.linked(setup).await?, stage.client().await?);
    let _first = replica(&first, &workplace, 0);
    workplace.settles_at(PATIENCE, &[1]).await?;
    let _second = replica(&second, &workplace, 1);
    link.inject(Fault::Cut);
    workplace.settles_at(limit, &[0, 1]).await?;
    link.heal();
    second.close().await?;
    workplace.settles_at(PATIENCE, &[1, 0]).await
}

async fn work_that_fails_or_panics_is_tried_again(stage: &Stage) -> Checked {
    let workplace = Workplace::default();
    let own = workplace.clone();
    let _replica = Waiter::start(stage.client().await?.singleton(NAME).run(move |term| {
        let (presence, attempt) = (own.enter(0, 0, &term), own.terms());
        async move {
            let _presence = presence;
            match attempt {
                1 => return Err("it failed"),
                2 => panic_quietly(),
                3 => {}
                _ => pending().await,
            }
            Ok(())
        }
    }));
    until(PATIENCE, "a fourth term", async || Ok(workplace.terms() == 4)).await?;
    workplace.settles_at(PATIENCE, &[1]).await
}

async fn work_that_makes_no_progress_loses_its_term(stage: &Stage) -> Checked {
    let (workplace, progresses) = (Workplace::default(), Rc::new(Cell::new(true)));
    let (own, beats) = (workplace.clone(), progresses.clone());
    let _first =
        Waiter::start(stage.client().await?.singleton(NAME).must_progress(LEEWAY).run(move |term| {
            let (presence, beats) = (own.enter(0, 0, &term), beats.clone());
            async move {
                let _presence = presence;
                while beats.get() {
                    term.beat();
                    sleep(MOMENT / 3).await;
                }
                pending::<()>().await
            }
        }));
    workplace.settles_at(PATIENCE, &[1]).await?;
    let _second = replica(&stage.client().await?, &workplace, 1);
    sleep(LEEWAY + MOMENT).await;
    ensure!(workplace.terms() == 1, "work that made progress lost its term");
    progresses.set(false);
    workplace.settles_at(PATIENCE, &[0, 1]).await
}

async fn bad_terms_end_it_at_the_start(stage: &Stage) -> Checked {
    let locks = &stage.rival;
    let long = "x".repeat(1000);
    for bad in [
        locks.singleton(""),
        locks.singleton(NAME).label(long),
        locks.singleton(NAME).must_progress(Duration::ZERO),
    ] {
        refused(
            ErrorKind::InvalidInput,
            "a bad singleton",
            soon("a refusal", bad.run(|_| pending::<()>())).await?,
        )?;
    }
    Ok(())
}
