//! Today's code against the layouts that released versions write.

use leasehold::{Locks, Mode, Token};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::scene::*;

/// That of the second fixture, which is a time in microseconds.
const BASE: u64 = 1_699_999_999_999_990;

/// Creates a fixture's nodes. Its claims last as long as the session that is returned.
async fn load(fixture: &str) -> Outcome<Client> {
    let writer = shared_server().await?.member(0).zookeeper().await?;
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let mut fields = line.splitn(3, ' ');
        let mode = match fields.next() {
            Some("container") => CreateMode::Container,
            Some("ephemeral") => CreateMode::Ephemeral,
            _ => CreateMode::Persistent,
        };
        let (path, data) = (fields.next().ok_or("no path")?, fields.next().unwrap_or_default());
        writer.create(path, data.as_bytes(), &mode.with_acls(Acls::anyone_all())).await?;
    }
    Ok(writer)
}

/// Checks the claims that both fixtures have, and returns the highest of their tokens.
async fn claims_are_listed_and_exclude(locks: &Locks) -> Outcome<Token> {
    let mut listed = Vec::new();
    let mut listing = locks.list("");
    while let Some(claims) = listing.next_page().await? {
        listed.extend(claims);
    }
    listed.sort_by_key(|claim| claim.token);
    let summary: Vec<_> =
        listed.iter().map(|it| (&*it.name, it.mode, it.granted, &*it.host, it.pid)).collect();
    let expected = [
        ("coupon/42", Mode::Exclusive, true, "web-1", 4242),
        ("coupon/42", Mode::Shared, false, "web-2", 77),
        ("库存", Mode::Shared, true, "web-1", 4242),
        ("pool", Mode::Permits(2), true, "web-3", 9),
    ];
    assert_eq!(summary, expected);
    assert_eq!(listed[0].label.as_deref(), Some("checkout"));

    assert!(locks.request("coupon/42").shared().try_acquire().await?.is_none());
    assert!(locks.try_lock("库存").await?.is_none());
    assert!(locks.request("库存").shared().try_acquire().await?.is_some());
    let second_permit = locks.request("pool").permits(2).try_acquire().await?;
    assert!(second_permit.is_some());
    assert!(locks.request("pool").permits(2).try_acquire().await?.is_none());
    Ok(listed[3].token)
}

/// The text of a namespace's record.
async fn record(admin: &Client, root: &str) -> Outcome<String> {
    let children = admin.list_children(root).await?;
    let child = children.iter().find(|child| child.starts_with("record-")).ok_or("there is no record")?;
    Ok(String::from_utf8(admin.get_data(&format!("{root}/{child}")).await?.0)?)
}

#[tokio::test]
async fn layout_1_opens_whole_and_stays_until_it_is_upgraded() -> Outcome {
    let writer = load(include_str!("layout-1.txt")).await?;
    let locks = client(&shared_server().await?.store_table("fixture v1", LONG_TTL)).await?;
    let highest = claims_are_listed_and_exclude(&locks).await?;
    let held = locks.lock("new").await?;
    let node = &writer.list_children("/fixture%20v1/locks/new").await?[0];
    let stat = writer.check_stat(&format!("/fixture%20v1/locks/new/{node}")).await?.ok_or("it is gone")?;
    assert_eq!(i64::from(held.token()), stat.czxid, "an earlier release would give it another token");
    assert!(held.token() > highest);
    assert!(record(&writer, "/fixture%20v1").await?.starts_with(r#"{"layout":1,"#));

    locks.upgrade().await?;
    assert!(record(&writer, "/fixture%20v1").await?.starts_with(r#"{"layout":2,"#));
    assert!(locks.try_lock("coupon/42").await?.is_none());
    assert!(locks.lock("newer").await?.token().get() > BASE);
    Ok(())
}

#[tokio::test]
async fn layout_2_opens_whole() -> Outcome {
    let writer = load(include_str!("layout-2.txt")).await?;
    let locks = client(&shared_server().await?.store_table("fixture v2", LONG_TTL)).await?;
    let highest = claims_are_listed_and_exclude(&locks).await?;
    assert!(highest.get() > BASE && locks.lock("new").await?.token() > highest);
    assert!(
        record(&writer, "/fixture%20v2").await?.contains("9b1f6c0e4d7a4e25b8c3a5d2f0e61794"),
        "it was made anew"
    );

    assert!(locks.request("nightly").once_per(LONG_TTL).try_acquire().await?.is_none());
    assert!(locks.clear_mark("nightly").await?);
    assert_eq!(writer.check_stat("/fixture%20v2/locks/%FFmark-due").await?, None, "its entry was not found");
    Ok(())
}
