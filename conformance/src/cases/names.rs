//! Any text of 1 to 512 bytes is a name, and different names and namespaces never interfere.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use leasehold::ErrorKind;

use crate::check::{Checked, ensure, refused};
use crate::stage::{NAME, Stage, list};

list!("names":
    similar_names_are_independent,
    names_that_mean_something_to_a_store_are_independent,
    any_script_and_the_longest_names_work,
    an_empty_or_overlong_name_is_refused,
    namespaces_are_independent,
    erasing_a_namespace_spares_its_neighbours,
);

/// Takes each name while holding all before it, and then frees them one by one.
async fn are_independent(stage: &Stage, names: &[&str]) -> Checked {
    let (locks, mut guards) = (stage.client().await?, Vec::new());
    for name in names {
        let guard = locks.try_lock(name).await?;
        guards.push(guard.ok_or_else(|| format!("{name:?} is busy while only other names are held"))?);
    }
    let listed = list(&stage.rival, "").await?;
    let listed: BTreeSet<_> =
        listed.iter().map(|claim| &*claim.name).filter(|name| *name != "first").collect();
    ensure!(listed == names.iter().copied().collect(), "the held names are listed as {listed:?}");
    for guard in guards {
        stage.is_held(&guard).await?;
        guard.release().await?;
    }
    try_join_all(names.iter().map(|name| stage.settles_at(name, 0))).await.map(drop)
}

async fn similar_names_are_independent(stage: &Stage) -> Checked {
    let names =
        ["a/b", "a", "ab", "A/B", "a/", "/a/b", "a//b", "a/b/c", "a/b ", "a%2Fb", "a%2fb", "a:b", "a-b"];
    are_independent(stage, &names).await
}

async fn names_that_mean_something_to_a_store_are_independent(stage: &Stage) -> Checked {
    let paths = [".", "..", "../x", "/", "zookeeper", "record", "token", "0000000001"];
    let syntax = ["*", "[a]?", "{a}", "{a}b", "{}", "%", "\\", "'\"]]", "\r\n", " ", "\0", "a\0b"];
    are_independent(stage, &[&paths[..], &syntax].concat()).await
}

async fn any_script_and_the_longest_names_work(stage: &Stage) -> Checked {
    let stem = "x".repeat(511);
    let longest = [format!("{stem}a"), format!("{stem}b"), "🔒".repeat(128), "/".repeat(512)];
    let mut names = vec!["🔒", "🔓", "优惠券/42", "\u{e9}", "e\u{301}", "\u{f8ff}", "\u{ffff}", "\u{10ffff}"];
    names.extend(longest.iter().map(String::as_str));
    are_independent(stage, &names).await
}

async fn an_empty_or_overlong_name_is_refused(stage: &Stage) -> Checked {
    for name in [String::new(), "x".repeat(513), "é".repeat(257)] {
        let what = format!("a lock on a name of {} bytes", name.len());
        refused(ErrorKind::InvalidInput, &what, stage.rival.lock(&name).await)?;
    }
    Ok(())
}

/// Namespaces that would overlap the case's own if they were joined to a name as they are.
const NEIGHBOURS: [&str; 4] = ["x", "/coupon", ":coupon", "*"];

async fn namespaces_are_independent(stage: &Stage) -> Checked {
    let _own = stage.rival.lock(NAME).await?;
    let mut guards = Vec::new();
    for suffix in NEIGHBOURS {
        let locks = stage.open(stage.beside(suffix)).await?;
        for name in [NAME, "42"] {
            guards.push(locks.try_lock(name).await?.ok_or("a lock is busy in a new namespace")?);
        }
        let listed = list(&locks, "").await?.len();
        ensure!(listed == 2, "a namespace with 2 claims lists {listed}");
    }
    let listed = list(&stage.rival, "").await?;
    ensure!(listed.len() == 1, "a namespace with one claim lists {listed:?}");
    Ok(())
}

async fn erasing_a_namespace_spares_its_neighbours(stage: &Stage) -> Checked {
    let (starred, plain) = (stage.open(stage.beside("*")).await?, stage.open(stage.beside("x")).await?);
    let _guard = plain.lock(NAME).await?;
    starred.lock(NAME).await?.release().await?;
    starred.erase_namespace().await?;
    stage.rival.erase_namespace().await?;
    ensure!(plain.try_lock(NAME).await?.is_none(), "erasing other namespaces freed a lock");
    Ok(())
}
