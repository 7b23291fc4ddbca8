//! Holders and waiters can be listed, and a claim can be removed at once by its token.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Mode;

use crate::Fault;
use crate::check::{Checked, PATIENCE, ensure, until};
use crate::stage::{NAME, Stage, expiry, list, rises};

list!("inspect":
    a_long_listing_shows_each_claim_once,
    a_dead_holder_is_no_longer_listed[Link],
    a_holder_is_listed_with_its_label_token_and_process,
    waiters_are_listed_in_order_with_their_modes[Fair, Shared, Permits],
    a_prefix_is_literal_text,
    evicting_the_holder_admits_the_waiter,
    evicting_a_waiter_spares_the_holder[Fair],
    an_old_token_evicts_no_later_holder,
);

const AT_ONCE: usize = 16;

async fn a_holder_is_listed_with_its_label_token_and_process(stage: &Stage) -> Checked {
    const LABEL: &str = "job \"7\"\n{a:b|c}\t\0 ✓";
    ensure!(stage.claims(NAME).await? == 0, "a name that was never locked has claims");
    let guard = stage.client().await?.request(NAME).label(LABEL).acquire().await?;
    let claims = stage.rival.inspect(NAME).await?;
    let [claim] = &claims[..] else { return Err(format!("one holder is listed as {claims:?}").into()) };
    let shown = (&*claim.name, claim.granted, claim.mode, claim.token, claim.label.as_deref(), claim.pid);
    let expected = (NAME, true, Mode::Exclusive, guard.token(), Some(LABEL), std::process::id());
    ensure!(shown == expected, "{expected:?} is listed as {shown:?}");
    ensure!(!claim.host.is_empty() && claim.age() < PATIENCE * 2, "the host or age is wrong: {claim:?}");
    Ok(())
}

async fn waiters_are_listed_in_order_with_their_modes(stage: &Stage) -> Checked {
    let (locks, _guard) = (stage.client().await?, stage.rival.lock(NAME).await?);
    let mut expected = vec![(Mode::Exclusive, true)];
    for mode in [Mode::Permits(7), Mode::Shared, Mode::Exclusive] {
        stage.waiter(&locks, mode).await?;
        expected.push((mode, false));
    }
    for claims in [stage.rival.inspect(NAME).await?, list(&stage.rival, NAME).await?] {
        let shown: Vec<_> = claims.iter().map(|claim| (claim.mode, claim.granted)).collect();
        ensure!(shown == expected, "{expected:?} is listed as {shown:?}");
        ensure!(claims.is_sorted_by(|ahead, behind| ahead.token < behind.token), "tokens fall: {claims:?}");
    }
    Ok(())
}

async fn a_prefix_is_literal_text(stage: &Stage) -> Checked {
    let names = ["a", "a/1", "a/2", "ab", "a*", "a*/1", "b/a", "é/1", "è/1", "%"];
    let _guard = stage.client().await?.lock_all(names).await?;
    for prefix in ["a", "a/", "a*", "*", "?", "[ab]", "é", "%", "a/1/", "A"] {
        let listed: BTreeSet<_> =
            list(&stage.rival, prefix).await?.into_iter().map(|claim| claim.name).collect();
        let expected = names.iter().filter(|name| name.starts_with(prefix)).map(ToString::to_string);
        ensure!(listed == expected.collect(), "the prefix {prefix:?} lists {listed:?}");
    }
    Ok(())
}

/// More names than a page covers.
async fn a_long_listing_shows_each_claim_once(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let names: Vec<_> = (0..540).map(|index| format!("item/{index:03}")).collect();
    let guards: Vec<_> =
        stream::iter(&names).map(|name| locks.lock(name)).buffered(AT_ONCE).try_collect().await?;
    let mut listed: Vec<_> = list(&stage.rival, "item/").await?.into_iter().map(|claim| claim.name).collect();
    listed.sort();
    ensure!(listed == names, "{} held locks are listed as {} claims", names.len(), listed.len());
    Ok(stream::iter(guards).map(leasehold::Guard::release).buffered(AT_ONCE).try_collect().await?)
}

async fn evicting_the_holder_admits_the_waiter(stage: &Stage) -> Checked {
    let guard = stage.client().await?.lock(NAME).await?;
    let waiter = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    stage.evict(NAME, guard.token()).await?;
    rises(guard.token(), waiter.woken().await?.token())
}

/// The evicted call may join the queue anew, but must not take its old claim's absence for a grant.
async fn evicting_a_waiter_spares_the_holder(stage: &Stage) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    let evicted = stage.rival.inspect(NAME).await?.pop().ok_or("the waiter is not listed")?.token;
    stage.evict(NAME, evicted).await?;
    waiter.keeps_waiting("the lock is held").await?;
    stage.is_held(&guard).await?;
    guard.release().await?;
    let granted = waiter.granted().await?;
    rises(evicted, granted.token())?;
    stage.is_held(&granted).await
}

async fn an_old_token_evicts_no_later_holder(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let old = locks.lock(NAME).await?.token();
    let guard = locks.lock(NAME).await?;
    ensure!(!stage.rival.evict_now(NAME, old).await?, "the token of a released lock evicted a claim");
    ensure!(!stage.rival.evict_now("other", guard.token()).await?, "a token evicted under another name");
    stage.is_held(&guard).await
}

async fn a_dead_holder_is_no_longer_listed(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::Cut);
    let gone = async || Ok(list(&stage.rival, NAME).await?.is_empty());
    until(expiry(guard.ttl()), "a dead holder to leave the listing", gone).await?;
    ensure!(!stage.rival.evict_now(NAME, guard.token()).await?, "an expired claim was evicted");
    Ok(())
}
