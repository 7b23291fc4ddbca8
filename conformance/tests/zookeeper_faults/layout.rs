//! Today's code against the layout that released versions write.

use leasehold::Mode;
use zookeeper_client::{Acls, CreateMode};

use crate::scene::*;

#[tokio::test]
async fn claims_in_layout_1_are_listed_and_exclude() -> Outcome {
    let servers = shared_server().await?;
    let writer = servers.member(0).zookeeper().await?;
    for line in include_str!("layout-1.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut fields = line.splitn(3, ' ');
        let mode = match fields.next() {
            Some("container") => CreateMode::Container,
            Some("ephemeral") => CreateMode::Ephemeral,
            _ => CreateMode::Persistent,
        };
        let (path, data) = (fields.next().ok_or("no path")?, fields.next().unwrap_or_default());
        writer.create(path, data.as_bytes(), &mode.with_acls(Acls::anyone_all())).await?;
    }
    let locks = client(&servers.store_table("fixture v1", LONG_TTL)).await?;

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
    assert!(
        writer.check_stat("/fixture%20v1/record-5f3a09c1d2e47b86").await?.is_some(),
        "the record was accepted"
    );
    Ok(())
}
