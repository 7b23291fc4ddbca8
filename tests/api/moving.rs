//! Each step of a move, and each mistake, between two stores in memory.

use std::time::Duration;

use leasehold::backend::{LockBackend, Marks, Scan};
use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold::{Config, Consistency, ErrorKind, Locks, Loss, MovePhase, Result, Severity};

use crate::kind;

const OLD: &str = "";
const MOVING: &str = "{prefix = 'pay/', store = 'new', from = 'default'}";
const FINAL: &str = "{prefix = 'pay/', store = 'new'}";
const BACK: &str = "{prefix = 'pay/', store = 'default', from = 'new', generation = 2}";

#[derive(Default)]
struct Stores {
    old: MemoryStore,
    new: MemoryStore,
}

impl Stores {
    fn try_client(&self, route: &str) -> Result<Locks> {
        let stores = "stores.default = {backend = 'old', retry_attempts = 0}\nstores.new = {backend = 'new', generation = 1}";
        let mut builder = Locks::builder(Config::from_toml(&format!("{stores}\nroutes = [{route}]"))?);
        for (name, store) in [("old", self.old.clone()), ("new", self.new.clone())] {
            builder = builder.backend(name, move |settings, runtime| {
                Ok(MemoryBackend::new(store.clone(), settings.ttl, runtime))
            });
        }
        builder.build()
    }

    fn client(&self, route: &str) -> Locks {
        self.try_client(route).unwrap()
    }

    fn backend(&self, store: &MemoryStore) -> MemoryBackend {
        MemoryBackend::new(store.clone(), Duration::ZERO, self.client(OLD).runtime().clone())
    }

    async fn lose_record(&self, store: &MemoryStore) {
        self.backend(store).erase().await.unwrap();
    }

    /// Bars the old store, and gets no further for a claim of the old config.
    async fn bar(&self) {
        let cutover = self.client(MOVING).cutover("pay/").wait(Duration::ZERO);
        assert_eq!(kind(cutover.run().await), ErrorKind::Busy);
    }

    /// Opens the move again, and gets no further.
    async fn reopen_only(&self) {
        self.old.set_available(false);
        assert_eq!(kind(self.client(MOVING).cutover("pay/").run().await), ErrorKind::Unavailable);
        self.old.set_available(true);
    }

    /// The move's, as the new store has it.
    async fn attempt(&self) -> u64 {
        let record = self.backend(&self.new).read_record().await.unwrap().unwrap();
        serde_json::from_str::<serde_json::Value>(&record.text).unwrap()["entries"][0]["attempt"]
            .as_u64()
            .unwrap()
    }

    /// Abandons the move, but leaves the old store's bar.
    async fn abandon_half(&self) {
        self.old.set_available(false);
        assert_eq!(kind(self.client(MOVING).cutover("pay/").abandon().await), ErrorKind::Unavailable);
        self.old.set_available(true);
    }
}

async fn token(locks: &Locks, name: &str) -> u64 {
    let guard = locks.request(name).wait(Duration::from_secs(20)).acquire().await.unwrap();
    let token = guard.token().get();
    guard.release().await.unwrap();
    token
}

async fn refusal(locks: &Locks, name: &str) -> String {
    let error = locks.lock(name).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    error.to_string()
}

/// The phase of the route of `pay/`, and its findings from warnings up.
async fn state(locks: &Locks) -> (Option<MovePhase>, String) {
    let route = locks.check().await.routes.into_iter().find(|route| route.prefix == "pay/").unwrap();
    let grave = route.findings.into_iter().filter(|finding| finding.severity >= Severity::Warning);
    (route.phase, grave.map(|finding| finding.message).collect())
}

#[tokio::test]
async fn each_config_is_served_or_refused_as_the_move_goes_on() -> Result<()> {
    let stores = Stores::default();
    let [old, moving, last] = [OLD, MOVING, FINAL].map(|route| stores.client(route));
    assert_eq!(state(&moving).await, (Some(MovePhase::NotStarted), String::new()));
    let mut tokens =
        vec![token(&old, "pay/1").await, token(&moving, "pay/1").await, token(&old, "pay/1").await];
    assert_eq!(state(&moving).await, (Some(MovePhase::Open), String::new()));
    assert!(refusal(&last, "pay/1").await.contains("keep `from = \"default\"`"));
    assert!(state(&last).await.1.contains("are being moved"));

    let (leader, straggler) = (moving.lock("pay/leader").await?, old.lock("pay/1").await?);
    assert_eq!(kind(moving.cutover("pay/").wait(Duration::ZERO).run().await), ErrorKind::Busy);
    let (phase, findings) = state(&moving).await;
    assert!(
        phase == Some(MovePhase::CuttingOver) && findings.contains("\"pay/1\" with the old config"),
        "{findings}"
    );
    assert!(refusal(&old, "pay/2").await.contains("moved to store \"new\""));
    assert!(moving.try_lock("pay/1").await?.is_none());
    straggler.release().await?;
    tokens.push(token(&moving, "pay/1").await);
    assert!(tokens.iter().all(|token| token >> 56 == 0));

    for _ in 0..2 {
        moving.cutover("pay/").run().await?;
    }
    assert_eq!(state(&moving).await, (Some(MovePhase::Closed), String::new()));
    assert_eq!(state(&last).await, (None, String::new()));
    assert!(leader.is_held() && last.try_lock("pay/leader").await?.is_none());
    tokens.extend([
        token(&moving, "pay/1").await,
        token(&last, "pay/1").await,
        token(&moving, "pay/1").await,
    ]);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert!(refusal(&old, "pay/1").await.contains("moved to store \"new\""));
    old.lock("job").await?.release().await
}

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

/// Runs a monthly job if it is due, and says whether it was.
async fn runs(locks: &Locks, name: &str) -> Result<bool> {
    let Some(guard) = locks.request(name).label("monthly").once_per(MONTH).try_acquire().await? else {
        return Ok(false);
    };
    guard.complete().await.map(|()| true)
}

#[tokio::test]
async fn marks_travel_with_a_cutover() -> Result<()> {
    let stores = Stores::default();
    let [old, moving, last] = [OLD, MOVING, FINAL].map(|route| stores.client(route));
    assert!(runs(&old, "pay/before").await? && runs(&old, "other").await?);
    assert!(runs(&moving, "pay/during").await? && runs(&old, "pay/straggler").await?);
    // A holder whose mark is in both stores is not waited for.
    let _leader = moving.lock("pay/during").await?;
    moving.cutover("pay/").wait(Duration::ZERO).run().await?;

    stores.old.set_available(false);
    assert!(!runs(&last, "pay/before").await? && !runs(&moving, "pay/straggler").await?);
    let marks = last.marks("pay/").await?;
    assert!(
        marks.iter().map(|mark| &mark.name).eq(["pay/before", "pay/during", "pay/straggler"]),
        "{marks:?}"
    );
    assert!(marks[0].left > MONTH - Duration::from_secs(60) && marks[0].label.as_deref() == Some("monthly"));
    assert_eq!(stores.new.name_count(), 4, "three marks and the leader's lock");
    Ok(())
}

#[tokio::test]
async fn a_cutover_stays_open_until_it_has_copied_the_mark_of_a_held_name() -> Result<()> {
    let stores = Stores::default();
    assert!(runs(&stores.client(OLD), "pay/report").await?);
    let moving = stores.client(MOVING);
    let holder = moving.lock("pay/report").await?;
    let busy = moving.cutover("pay/").wait(Duration::ZERO).run().await.unwrap_err();
    assert!(busy.kind() == ErrorKind::Busy && busy.to_string().contains("marks must be copied"), "{busy}");
    holder.release().await?;
    moving.cutover("pay/").run().await?;
    assert!(!runs(&stores.client(FINAL), "pay/report").await?);
    Ok(())
}

#[cfg(feature = "schedule")]
#[tokio::test]
async fn a_schedule_keeps_its_last_success_through_a_cutover() -> Result<()> {
    let stores = Stores::default();
    let old = stores.client(OLD);
    let schedule = old.schedule("pay/report", "* * * * * *")?.run(async |_, _| ());
    let succeeded = async {
        while old.schedules("pay/").await?.iter().all(|schedule| schedule.last_success.is_none()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        old.close().await
    };
    tokio::try_join!(schedule, succeeded)?;
    let before = stores.client(OLD).schedules("pay/").await?.remove(0);
    stores.client(MOVING).cutover("pay/").run().await?;
    let after = stores.client(FINAL).schedules("pay/").await?.remove(0);
    assert_eq!((after.store.as_str(), after.last_success), ("new", before.last_success));
    Ok(())
}

/// Every release takes a mark's age to be its `period` less the time for which the store keeps it.
#[tokio::test]
async fn a_mark_that_is_kept_for_waiters_tells_earlier_releases_its_true_age() -> Result<()> {
    let stores = Stores::default();
    let locks = stores.client(OLD);
    let period = Duration::from_millis(50);
    let began = std::time::Instant::now();
    let guard = locks.request("job").once_per(period).acquire().await?;
    let waiter = tokio::spawn(locks.request("job").once_per(period).acquire());
    while locks.inspect("job").await?.len() < 2 || began.elapsed() < period * 4 {
        tokio::time::sleep(period).await;
    }
    guard.complete().await?;
    assert_eq!(waiter.await.unwrap().unwrap_err().due_in(), Some(Duration::ZERO));

    let (marks, _) = Marks::read(&stores.backend(&stores.old), &Scan::Name("job".into())).await?;
    let life = serde_json::from_str::<serde_json::Value>(&marks[0].details).unwrap()["period"].as_u64();
    let age = Duration::from_millis(life.unwrap()) - marks[0].left;
    assert!((period..began.elapsed() + period).contains(&age), "{age:?}");
    Ok(())
}

#[tokio::test]
async fn an_abandoned_move_loses_no_mark() -> Result<()> {
    let stores = Stores::default();
    let moving = stores.client(MOVING);
    assert!(runs(&moving, "pay/during").await?);
    moving.cutover("pay/").abandon().await?;
    assert!(runs(&moving, "pay/after").await?);
    let old = stores.client(OLD);
    assert!(!runs(&old, "pay/during").await? && !runs(&old, "pay/after").await?);
    Ok(())
}

#[tokio::test]
async fn a_closed_move_needs_neither_the_old_store_nor_its_mark() -> Result<()> {
    let stores = Stores::default();
    let moving = stores.client(MOVING);
    token(&moving, "pay/1").await;
    stores.client(MOVING).cutover("pay/").run().await?;
    stores.lose_record(&stores.old).await;
    assert!(state(&moving).await.1.contains("lost its mark"));
    let straggler = stores.client(OLD).lock("pay/1").await?;
    assert!(state(&stores.client(FINAL)).await.1.contains("do not exclude each other"));
    straggler.release().await?;
    moving.cutover("pay/").run().await?;
    refusal(&stores.client(OLD), "pay/1").await;
    stores.old.set_available(false);
    assert_eq!(token(&moving, "pay/1").await >> 56, 1);
    Ok(())
}

#[tokio::test]
async fn a_new_store_that_lost_its_record_learns_from_the_mark_that_the_move_is_closed() -> Result<()> {
    let stores = Stores::default();
    stores.client(MOVING).cutover("pay/").run().await?;
    stores.lose_record(&stores.new).await;
    assert_eq!(token(&stores.client(MOVING), "pay/1").await >> 56, 1);
    Ok(())
}

#[tokio::test]
async fn a_waiter_from_before_the_cutover_gets_a_new_token_after_it() -> Result<()> {
    let stores = Stores::default();
    let (holder, waiter) = (stores.client(MOVING), stores.client(MOVING));
    let guard = holder.lock("pay/1").await?;
    let waiting = tokio::spawn(async move { token(&waiter, "pay/1").await });
    while holder.inspect("pay/1").await?.len() < 3 {
        tokio::task::yield_now().await;
    }
    holder.cutover("pay/").run().await?;
    let overtaker = tokio::spawn(async move { token(&stores.client(FINAL), "pay/1").await });
    guard.release().await?;
    assert_eq!((waiting.await.unwrap() >> 56, overtaker.await.unwrap() >> 56), (1, 1));
    Ok(())
}

#[tokio::test]
async fn losing_either_claim_loses_the_lock() -> Result<()> {
    let stores = Stores::default();
    let moving = stores.client(MOVING);
    for store in [&stores.old, &stores.new] {
        let guard = moving.lock("pay/1").await?;
        assert!(store.remove_holders("pay/1"));
        assert_eq!(guard.loss(), Some(Loss::Removed));
    }
    Ok(())
}

#[tokio::test]
async fn an_abandoned_move_leaves_the_locks_where_they_were_and_can_be_taken_up_again() -> Result<()> {
    let stores = Stores::default();
    let [old, moving, last] = [OLD, MOVING, FINAL].map(|route| stores.client(route));
    let straggler = old.lock("pay/1").await?;
    assert_eq!(kind(moving.cutover("pay/").wait(Duration::ZERO).run().await), ErrorKind::Busy);
    moving.cutover("pay/").abandon().await?;
    assert_eq!(state(&moving).await, (Some(MovePhase::Abandoned), String::new()));
    assert!(refusal(&last, "pay/2").await.contains("abandoned"));
    straggler.release().await?;
    let guard = moving.lock("pay/1").await?;
    assert!(old.try_lock("pay/1").await?.is_none());

    // It holds the old store alone, so a cutover waits for it.
    assert_eq!(kind(moving.cutover("pay/").wait(Duration::ZERO).run().await), ErrorKind::Busy);
    guard.release().await?;
    moving.cutover("pay/").run().await?;
    assert!(moving.cutover("pay/").abandon().await.unwrap_err().to_string().contains("is closed"));
    assert_eq!(token(&last, "pay/1").await >> 56, 1);
    Ok(())
}

#[tokio::test]
async fn a_cutover_that_is_abandoned_under_it_does_not_close_the_move() -> Result<()> {
    let stores = Stores::default();
    let (straggler, moving) = (stores.client(OLD).lock("pay/1").await?, stores.client(MOVING));
    let (waiting, mut is_waiting) = tokio::sync::watch::channel(());
    let cutover = tokio::spawn(moving.cutover("pay/").on_progress(move |_| waiting.send_replace(())).run());
    is_waiting.changed().await.unwrap();
    moving.cutover("pay/").abandon().await?;
    straggler.release().await?;
    assert_eq!(kind(cutover.await.unwrap()), ErrorKind::Misconfigured);
    stores.client(OLD).lock("pay/1").await?.release().await
}

#[tokio::test]
async fn a_bar_that_outlives_several_abandoned_attempts_stops_no_moving_client() -> Result<()> {
    let stores = Stores::default();
    let _straggler = stores.client(OLD).lock("pay/1").await?;
    stores.bar().await;
    stores.abandon_half().await;
    stores.reopen_only().await;
    stores.abandon_half().await;
    assert_eq!(token(&stores.client(MOVING), "pay/2").await >> 56, 0);
    assert!(stores.client(MOVING).try_lock("pay/1").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_new_store_that_lost_its_record_goes_on_with_an_attempt_above_all_before() -> Result<()> {
    let stores = Stores::default();
    let _straggler = stores.client(OLD).lock("pay/1").await?;
    stores.client(MOVING).cutover("pay/").abandon().await?;
    stores.bar().await;
    // The bar does not tell of these.
    for _ in 0..3 {
        stores.abandon_half().await;
        stores.reopen_only().await;
    }
    let last = stores.attempt().await;
    stores.lose_record(&stores.new).await;
    token(&stores.client(MOVING), "pay/2").await;
    assert!(stores.attempt().await > last);
    stores.abandon_half().await;
    assert_eq!(token(&stores.client(MOVING), "pay/2").await >> 56, 0);
    Ok(())
}

#[tokio::test]
async fn a_cutover_does_not_rely_on_an_earlier_bar_that_a_failover_brings_back() -> Result<()> {
    let stores = Stores::default();
    let (old, straggler) = (stores.backend(&stores.old), stores.client(OLD).lock("pay/1").await?);
    stores.bar().await;
    let earlier = old.read_record().await?.unwrap().text;
    stores.abandon_half().await;

    let (scans, mut scanned) = tokio::sync::watch::channel(0);
    let cutover = stores.client(MOVING).cutover("pay/");
    let cutover = tokio::spawn(cutover.on_progress(move |_| scans.send_modify(|count| *count += 1)).run());
    scanned.changed().await.unwrap();
    let own = old.read_record().await?.unwrap();
    assert!(own.text != earlier && old.write_record(Some(own.version), &earlier).await?);
    // One scan may have been judged before that write.
    let before = *scanned.borrow();
    scanned.wait_for(|count| *count > before + 1).await.unwrap();
    assert_eq!(old.read_record().await?.unwrap().text, own.text);
    straggler.release().await?;
    cutover.await.unwrap()
}

#[tokio::test]
async fn a_move_is_reversed_by_another_that_disturbs_no_other_prefix() -> Result<()> {
    let stores = Stores::default();
    let [old, moving, last, back] = [OLD, MOVING, FINAL, BACK].map(|route| stores.client(route));
    token(&moving, "pay/1").await;
    assert!(refusal(&back, "pay/1").await.contains("are being moved"));
    moving.cutover("pay/").run().await?;
    let mut tokens =
        vec![token(&last, "pay/1").await, token(&back, "pay/1").await, token(&last, "pay/1").await];
    back.cutover("pay/").run().await?;
    let home = stores.client("{prefix = 'pay/', store = 'default', generation = 2}");
    tokens.extend([token(&back, "pay/1").await, token(&home, "pay/1").await]);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    for stale in [&moving, &last] {
        refusal(stale, "pay/1").await;
    }
    assert!(refusal(&old, "pay/1").await.contains("generation = 2"));
    assert_eq!(token(&old, "job").await >> 56, 0);
    Ok(())
}

#[tokio::test]
async fn everything_moves_under_the_empty_prefix_but_what_a_longer_route_keeps() -> Result<()> {
    let stores = Stores::default();
    let moving = stores
        .client("{prefix = '', store = 'new', from = 'default'}, {prefix = 'cache/', store = 'default'}");
    let kept = stores.client(OLD).lock("cache/1").await?;
    assert!(moving.cutover("pay/").run().await.unwrap_err().to_string().contains("[\"\"]"));
    moving.cutover("").run().await?;
    refusal(&stores.client(OLD), "anything").await;
    assert!(moving.try_lock("cache/1").await?.is_none());
    kept.release().await
}

#[tokio::test]
async fn unsafe_moves_are_refused_by_what_the_stores_have_recorded() {
    let stores = Stores::default();
    token(&stores.client("{prefix = 'pay/eu/', store = 'default', generation = 1}"), "pay/eu/1").await;
    assert!(refusal(&stores.client(MOVING), "pay/1").await.contains("not higher"));

    let stores = Stores::default();
    token(&stores.client(MOVING), "pay/1").await;
    let nested = stores.client("{prefix = 'pay/eu/', store = 'new', from = 'default', generation = 2}");
    assert!(refusal(&nested, "pay/eu/1").await.contains("overlaps"));
}

#[test]
fn a_moving_route_is_cp_only_if_both_stores_are() {
    let stores = Stores::default();
    let demanding = MOVING.replace('}', ", require = 'cp'}");
    stores.new.pose_as(Consistency::Cp);
    assert!(stores.try_client(&demanding).unwrap_err().to_string().contains("after the cutover"));
    assert!(!stores.client(MOVING).guarantees("pay/1").unwrap().is_cp());
    stores.old.pose_as(Consistency::Cp);
    assert!(stores.client(&demanding).guarantees("pay/1").unwrap().is_cp());
}

#[tokio::test]
async fn a_rewrite_of_a_record_keeps_the_fields_of_a_later_version() -> Result<()> {
    let stores = Stores::default();
    let moving = stores.client(MOVING);
    let backend = stores.backend(&stores.new);
    let read = async || -> Result<(u64, serde_json::Value)> {
        let record = backend.read_record().await?.unwrap();
        Ok((record.version, serde_json::from_str(&record.text).unwrap()))
    };
    token(&moving, "pay/1").await;
    let (version, mut record) = read().await?;
    (record["later"], record["entries"][0]["later"]) = (serde_json::json!({ "a": [1] }), "too".into());
    assert!(backend.write_record(Some(version), &record.to_string()).await?);

    moving.cutover("pay/").run().await?;
    record["entries"][0]["state"] = "arrived".into();
    assert_eq!(read().await?.1, record);
    Ok(())
}
