use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::backend::kit::{Batcher, Carrier, Job, Window};
use crate::claim::life::Event;
use crate::claim::{Claim, ClaimId, Limit};
use crate::error::ErrorKind;
use crate::runtime::{Engine, Runtime};
use crate::telemetry::RouteMetrics;

const TRIP: Duration = Duration::from_millis(10);

/// The carrier hands this request back every time.
const RETURNED: u32 = 1000;
/// The carrier panics at this request.
const FATAL: u32 = 1001;

fn runtime() -> Runtime {
    Engine::on_current_runtime().unwrap().runtime
}

fn claim() -> Arc<Claim> {
    let metrics = Arc::new(RouteMetrics::new(&"store".into(), "", runtime()));
    Arc::new(Claim::new(
        ClaimId::random(),
        "name".into(),
        Limit::EXCLUSIVE,
        true,
        metrics,
        Default::default(),
    ))
}

/// Notes its batches. Equal requests do not go together.
#[derive(Default)]
struct Log(Mutex<Vec<Vec<u32>>>);

impl Carrier for Log {
    type Request = u32;
    type Reply = ();

    fn fits(&self, batch: &[Job<Self>], request: &u32) -> bool {
        batch.iter().all(|job| job.request != *request)
    }

    async fn carry(&self, mut batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        assert!(batch.iter().all(|job| job.request != FATAL));
        self.0.lock().push(batch.iter().map(|job| job.request).collect());
        sleep(TRIP).await;
        for job in batch.extract_if(.., |job| job.request != RETURNED) {
            job.answer(Ok(()));
        }
        batch
    }
}

fn one_at_a_time(patience: Duration) -> Batcher<Log> {
    Batcher::new(Log::default(), Window { partial: 1, full: 1, ..Window::new(3, patience) }, runtime())
}

/// Queues the requests, and returns the batches that are sent within `time`.
async fn sent_within(batcher: &Batcher<Log>, requests: &[u32], time: Duration) -> Vec<Vec<u32>> {
    for request in requests {
        drop(batcher.urgent(*request));
    }
    sleep(time).await;
    std::mem::take(&mut *batcher.carrier().0.lock())
}

#[tokio::test(start_paused = true)]
async fn requests_go_in_the_order_of_their_arrival_and_unwanted_ones_never() {
    let batcher = one_at_a_time(TRIP);
    let wanted = claim();
    let given_up = claim();
    let placed = [1, 1, 2, 3].map(|request| batcher.place(&wanted, request));
    drop(batcher.place(&wanted, 4));
    drop(batcher.ask(8));
    drop(batcher.urgent(9));
    let unsent = batcher.place(&given_up, 5);
    given_up.step(Event::Leave);

    assert!(join_all(placed).await.iter().all(Result::is_ok));
    assert!(unsent.await.is_err());
    assert_eq!(*batcher.carrier().0.lock(), [vec![1, 2, 3], vec![1, 9]]);
    assert!(batcher.has_sent(&wanted));
    assert!(!batcher.has_sent(&given_up));
}

#[tokio::test(start_paused = true)]
async fn behind_a_batch_requests_gather_until_they_are_as_many_or_it_lags() {
    let batcher = Batcher::new(Log::default(), Window::new(10, TRIP), runtime());
    assert_eq!(sent_within(&batcher, &[1, 2, 3], TRIP / 10).await, [[1, 2, 3]]);
    assert!(sent_within(&batcher, &[4], TRIP / 10).await.is_empty());
    assert_eq!(sent_within(&batcher, &[5, 6], TRIP / 10).await, [[4, 5, 6]]);
    sleep(TRIP * 2).await;

    assert_eq!(sent_within(&batcher, &[1, 2, 3], TRIP / 10).await, [[1, 2, 3]]);
    assert_eq!(sent_within(&batcher, &[4], TRIP * 7 / 10).await, [[4]]);
}

#[tokio::test(start_paused = true)]
async fn a_wider_window_takes_more_small_batches_and_beyond_it_only_full_ones() {
    let window = Window { partial: 3, full: 4, ..Window::new(2, TRIP) };
    let batcher = Batcher::new(Log::default(), window, runtime());
    for request in 1..=3 {
        assert_eq!(sent_within(&batcher, &[request], TRIP / 10).await, [[request]]);
    }
    assert!(sent_within(&batcher, &[4], TRIP / 10).await.is_empty());
    assert_eq!(sent_within(&batcher, &[5], TRIP / 10).await, [[4, 5]]);
    assert!(sent_within(&batcher, &[6, 7], TRIP / 10).await.is_empty());
    assert_eq!(sent_within(&batcher, &[], TRIP).await, [[6, 7]]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_keeps_coming_back_fails_after_its_patience() {
    let batcher = one_at_a_time(TRIP * 5 / 2);
    assert_eq!(batcher.urgent(RETURNED).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(*batcher.carrier().0.lock(), [[RETURNED]; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_carrier_that_panics_fails_only_that_batch() {
    let batcher = one_at_a_time(TRIP);
    let answers = join_all([FATAL, 1, 2, 3].map(|request| batcher.urgent(request))).await;
    assert!(matches!(answers[..], [Err(_), Err(_), Err(_), Ok(())]));
}
