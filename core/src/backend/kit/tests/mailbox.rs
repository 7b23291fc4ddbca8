use std::time::Duration;

use crate::backend::kit::{Mailbox, News};
use crate::claim::ClaimId;
use crate::runtime::{Engine, Runtime};

const MINUTE: Duration = Duration::from_secs(60);

/// A mailbox with one claim, which has the sequence 7 and is to ask in a minute.
fn queued() -> (Mailbox, ClaimId, Runtime) {
    let runtime = Engine::on_current_runtime().unwrap().runtime;
    let mailbox = Mailbox::default();
    let id = ClaimId::random();
    mailbox.open(id, ());
    mailbox.placed(id, 7);
    mailbox.ask_at(id, runtime.now() + MINUTE);
    (mailbox, id, runtime)
}

/// How a wait ends, and after how long, if `event` happens while it waits.
async fn wait_through(event: impl FnOnce(&Mailbox, ClaimId)) -> (News, Duration) {
    let (mailbox, id, runtime) = queued();
    let began = runtime.now();
    let happen = async {
        runtime.sleep(MINUTE / 2).await;
        event(&mailbox, id);
    };
    let (news, ()) = tokio::join!(biased; mailbox.wait(id, &runtime), happen);
    (news, runtime.now() - began)
}

#[tokio::test(start_paused = true)]
async fn news_ends_a_wait_at_once() {
    assert_eq!(wait_through(|mailbox, id| mailbox.grant(id, 7)).await, (News::Granted, MINUTE / 2));
    assert_eq!(wait_through(|mailbox, _| mailbox.missed()).await, (News::Ask, MINUTE / 2));
    let close = |mailbox: &Mailbox, id| mailbox.close(id).unwrap();
    assert_eq!(wait_through(close).await, (News::Closed, MINUTE / 2));
}

#[tokio::test(start_paused = true)]
async fn a_grant_with_another_sequence_is_none() {
    assert_eq!(wait_through(|mailbox, id| mailbox.grant(id, 8)).await, (News::Ask, MINUTE));
}

#[tokio::test(start_paused = true)]
async fn a_grant_may_overtake_the_reply_to_the_acquire() {
    let (mailbox, id, runtime) = queued();
    mailbox.open(id, ());
    mailbox.grant(id, 9);
    mailbox.placed(id, 9);
    assert_eq!(mailbox.wait(id, &runtime).await, News::Granted);
}

#[tokio::test(start_paused = true)]
async fn news_that_is_missed_during_a_question_calls_for_another() {
    let (mailbox, id, runtime) = queued();
    let began = runtime.now();
    mailbox.missed();
    mailbox.asking(id);
    assert!(!mailbox.has_missed(id));
    mailbox.missed();
    mailbox.ask_at(id, began + MINUTE);
    assert_eq!((mailbox.wait(id, &runtime).await, runtime.now()), (News::Ask, began));
}
