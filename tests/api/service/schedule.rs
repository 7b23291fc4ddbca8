//! Which ticks run. The store's date is years from the host's, so every test shows that the store's clock decides.

use std::future::ready;
use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Locks, Result, Tick};
use tokio::time::{Instant, sleep};

use super::{HOUR, Journal, MINUTE, SECOND};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn store_at(date: &str) -> TestStore {
    TestStore::new().starting_at(humantime::parse_rfc3339(date).unwrap())
}

fn replica(store: &TestStore, cron: &str, zone: &str, runs: &Journal<Tick>) -> Result<Locks> {
    let (locks, runs) = (store.client()?, runs.clone());
    tokio::spawn(locks.schedule("report", cron)?.zone(zone)?.run(move |tick, _| {
        runs.note(tick);
        ready(())
    }));
    Ok(locks)
}

fn printed(runs: &Journal<Tick>) -> Vec<String> {
    runs.entries().iter().map(Tick::to_string).collect()
}

#[tokio::test(start_paused = true)]
async fn a_year_of_a_daily_job_runs_each_night_on_time() -> Result<()> {
    let (store, delays) = (store_at("2041-01-01T00:00:00Z"), Journal::new());
    let (date, start) = (humantime::parse_rfc3339("2041-01-01T00:00:00Z").unwrap(), Instant::now());
    let own = delays.clone();
    tokio::spawn(store.client()?.schedule("report", "30 2 * * *")?.zone("Europe/Berlin")?.run(
        move |tick, _| {
            own.note((date + start.elapsed()).duration_since(tick.time()).ok());
            ready(())
        },
    ));
    sleep(DAY * 365).await;
    let delays = delays.entries();
    assert_eq!(delays.len(), 365);
    assert!(delays.iter().all(|delay| delay.is_some_and(|delay| delay < SECOND)), "{delays:?}");
    Ok(())
}

/// Each with a job in the hour that is missing or repeated, the noon before the change, and the three runs from then.
const CHANGES: [(&str, &str, &str, [&str; 3]); 8] = [
    (
        "Europe/Berlin",
        "30 2 * * *",
        "2021-03-27T11:00:00Z",
        ["03-28T03:00:00+02:00", "03-29T02:30:00+02:00", "03-30T02:30:00+02:00"],
    ),
    (
        "Europe/Berlin",
        "30 2 * * *",
        "2021-10-30T10:00:00Z",
        ["10-31T02:30:00+02:00", "11-01T02:30:00+01:00", "11-02T02:30:00+01:00"],
    ),
    (
        "America/New_York",
        "30 2 * * *",
        "2021-03-13T17:00:00Z",
        ["03-14T03:00:00-04:00", "03-15T02:30:00-04:00", "03-16T02:30:00-04:00"],
    ),
    (
        "America/New_York",
        "30 1 * * *",
        "2021-11-06T16:00:00Z",
        ["11-07T01:30:00-04:00", "11-08T01:30:00-05:00", "11-09T01:30:00-05:00"],
    ),
    // Its clocks change by half an hour.
    (
        "Australia/Lord_Howe",
        "15 2 * * *",
        "2021-10-02T01:30:00Z",
        ["10-03T02:30:00+11:00", "10-04T02:15:00+11:00", "10-05T02:15:00+11:00"],
    ),
    (
        "Australia/Lord_Howe",
        "45 1 * * *",
        "2021-04-03T01:00:00Z",
        ["04-04T01:45:00+11:00", "04-05T01:45:00+10:30", "04-06T01:45:00+10:30"],
    ),
    // Its clocks change at midnight.
    (
        "America/Santiago",
        "0 0 * * *",
        "2021-09-04T16:00:00Z",
        ["09-05T01:00:00-03:00", "09-06T00:00:00-03:00", "09-07T00:00:00-03:00"],
    ),
    (
        "America/Santiago",
        "30 23 * * *",
        "2021-04-03T15:00:00Z",
        ["04-03T23:30:00-03:00", "04-04T23:30:00-04:00", "04-05T23:30:00-04:00"],
    ),
];

#[tokio::test(start_paused = true)]
async fn a_daily_job_runs_once_on_the_days_when_clocks_change() -> Result<()> {
    for (zone, cron, start, expected) in CHANGES {
        let (store, runs) = (store_at(start), Journal::new());
        let replicas = [replica(&store, cron, zone, &runs)?, replica(&store, cron, zone, &runs)?];
        sleep(DAY * 3).await;
        assert_eq!(printed(&runs), expected.map(|time| format!("2021-{time}")), "{zone}");
        for locks in replicas {
            locks.close().await?;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_half_hourly_job_keeps_its_spacing_and_a_twice_daily_one_its_count() -> Result<()> {
    for (zone, _, start, _) in CHANGES {
        let (halves, twice) = (Journal::new(), Journal::new());
        let replicas = [
            replica(&store_at(start), "*/30 * * * *", zone, &halves)?,
            replica(&store_at(start), "30 2,14 * * *", zone, &twice)?,
        ];
        sleep(DAY + MINUTE).await;
        let times: Vec<_> = halves.entries().iter().map(|tick| tick.time()).collect();
        assert!(
            times.len() == 48 && times.windows(2).all(|pair| pair[0] + HOUR / 2 == pair[1]),
            "{zone} {start}"
        );
        assert_eq!(twice.entries().len(), 2, "{zone}: {:?}", printed(&twice));
        for locks in replicas {
            locks.close().await?;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_deploy_runs_nothing_early_and_after_months_away_only_the_last_tick_runs() -> Result<()> {
    let (store, runs) = (store_at("2021-01-01T23:00:00Z"), Journal::new());
    for away in [HOUR, DAY * 200, HOUR] {
        let locks = replica(&store, "0 2 * * *", "UTC", &runs)?;
        sleep(MINUTE).await;
        locks.close().await?;
        sleep(away).await;
    }
    assert_eq!(printed(&runs), ["2021-07-20T02:00:00Z"]);
    let listed = store.client()?.schedules("rep").await?.remove(0);
    assert_eq!(listed.last_success, runs.entries().pop());
    assert_eq!(listed.next_tick.to_string(), "2021-07-21T02:00:00Z");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_changed_expression_makes_up_only_for_a_tick_that_was_missed() -> Result<()> {
    let (store, runs) = (store_at("2021-01-01T01:00:00Z"), Journal::new());
    let old = replica(&store, "0 2 * * *", "UTC", &runs)?;
    sleep(HOUR * 14).await;
    old.close().await?;
    let new = replica(&store, "0 14 * * *", "UTC", &runs)?;
    sleep(HOUR).await;
    new.close().await?;
    assert_eq!(printed(&runs), ["2021-01-01T02:00:00Z"]);
    sleep(DAY).await;
    let _newest = replica(&store, "0 15 * * *", "UTC", &runs)?;
    sleep(MINUTE).await;
    assert_eq!(printed(&runs)[1..], ["2021-01-02T15:00:00Z"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failing_tick_is_tried_until_the_next_which_starts_on_time() -> Result<()> {
    let (store, runs, start) = (store_at("2021-01-01T00:00:30Z"), Journal::new(), Instant::now());
    let own = runs.clone();
    tokio::spawn(store.client()?.schedule("report", "* * * * *")?.run(move |tick, _| {
        own.note((tick.to_string(), start.elapsed().as_secs()));
        ready(if tick.to_string().contains("00:01:00") { Err("no database") } else { Ok(()) })
    }));
    sleep(MINUTE * 2).await;
    let mut runs = runs.entries();
    assert_eq!(runs.pop(), Some(("2021-01-01T00:02:00Z".into(), 90)));
    assert!(runs.len() > 5 && runs.iter().all(|(tick, _)| tick == "2021-01-01T00:01:00Z"), "{runs:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_heeds_a_close_runs_again_and_one_that_finishes_in_the_grace_does_not() -> Result<()> {
    for heeds in [true, false] {
        let (store, runs) = (store_at("2021-01-01T01:59:59Z"), Journal::new());
        let locks = store.client()?;
        tokio::spawn(locks.schedule("report", "0 2 * * *")?.run(move |_, term| async move {
            if heeds { term.stopping().await } else { sleep(SECOND * 3).await }
        }));
        sleep(SECOND * 2).await;
        locks.close().await?;
        let _next = replica(&store, "0 2 * * *", "UTC", &runs)?;
        sleep(MINUTE).await;
        assert_eq!(runs.entries().len(), usize::from(heeds));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_is_lost_costs_no_tick() -> Result<()> {
    let (store, runs) = (store_at("2021-01-01T00:00:00Z"), Journal::new());
    let locks = replica(&store, "0 2 * * *", "UTC", &runs)?;
    sleep(HOUR).await;
    assert!(locks.clear_mark("report").await?);
    sleep(HOUR * 2).await;
    assert_eq!(printed(&runs), ["2021-01-01T02:00:00Z"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_expression_or_zone_is_refused_by_name() -> Result<()> {
    let locks = TestStore::new().client()?;
    for cron in ["", "* * * *", "0 0 0 1 1 * 2040", "61 * * * *", "0 0 30 2 *", "@reboot", "é * * * *"] {
        let error = locks.schedule("report", cron).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&format!("{cron:?}")),
            "{error}"
        );
    }
    for zone in ["", "Europe/Atlantis", "Etc/Unknown", "../../etc/passwd"] {
        let error = locks.schedule("report", "@daily")?.zone(zone).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&format!("{zone:?}")),
            "{error}"
        );
    }
    locks.schedule("report", " 30  2 * * mon\r\n")?.zone(" europe/berlin ").map(drop)
}
