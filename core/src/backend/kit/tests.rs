use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::backend::Endpoint;
use crate::claim::life::Event;
use crate::claim::{Claim, ClaimId, Limit};
use crate::runtime::{Engine, Runtime};
use crate::telemetry::RouteMetrics;
use crate::{Error, ErrorKind};

const TRIP: Duration = Duration::from_millis(10);

fn runtime() -> Runtime {
    Engine::on_current_runtime().unwrap().runtime
}

fn claim() -> Arc<Claim> {
    let metrics = Arc::new(RouteMetrics::new(&"store".into(), "", runtime()));
    Arc::new(Claim::new(ClaimId::random(), "name".into(), Limit::EXCLUSIVE, true, metrics))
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

    async fn carry(&self, batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        self.0.lock().push(batch.iter().map(|job| job.request).collect());
        sleep(TRIP).await;
        batch.into_iter().for_each(|job| job.answer(Ok(())));
        Vec::new()
    }
}

fn one_at_a_time(patience: Duration) -> Batcher<Log> {
    Batcher::new(Log::default(), Window { partial: 1, full: 1, ..Window::new(3, patience) }, runtime())
}

#[tokio::test(start_paused = true)]
async fn urgent_requests_go_first_and_unwanted_ones_never() {
    let (batcher, wanted, given_up) = (one_at_a_time(TRIP * 10), claim(), claim());
    let placed: Vec<_> = [1, 1, 2, 3].into_iter().map(|request| batcher.place(&wanted, request)).collect();
    drop((batcher.place(&wanted, 4), batcher.urgent(9)));
    let unsent = batcher.place(&given_up, 5);
    given_up.step(Event::Leave);
    assert!(join_all(placed).await.iter().all(Result::is_ok) && unsent.await.is_err());
    assert_eq!(*batcher.carrier().0.lock(), [vec![9, 1, 2], vec![1, 3]]);
    assert!(batcher.has_sent(&wanted) && !batcher.has_sent(&given_up));
}

#[tokio::test(start_paused = true)]
async fn behind_a_batch_requests_gather_until_they_are_as_many_or_it_lags() {
    let batcher = Batcher::new(Log::default(), Window::new(10, TRIP * 10), runtime());
    let sent_after = async |requests: &[u32], time| {
        requests.iter().for_each(|request| drop(batcher.urgent(*request)));
        sleep(time).await;
        std::mem::take(&mut *batcher.carrier().0.lock())
    };
    assert_eq!(sent_after(&[1, 2, 3], TRIP / 10).await, [[1, 2, 3]]);
    assert!(sent_after(&[4], TRIP / 10).await.is_empty());
    assert_eq!(sent_after(&[5, 6], TRIP * 2).await, [[4, 5, 6]]);

    assert_eq!(sent_after(&[1, 2, 3], TRIP / 10).await, [[1, 2, 3]]);
    assert_eq!(sent_after(&[4], TRIP * 7 / 10).await, [[4]]);
}

#[tokio::test(start_paused = true)]
async fn requests_behind_batches_that_are_done_in_time_keep_their_patience() {
    let batcher = one_at_a_time(TRIP * 2);
    assert!(join_all([1; 5].map(|request| batcher.urgent(request))).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_waited_too_long_fails_unsent() {
    let batcher = one_at_a_time(TRIP / 2);
    let answers = join_all([batcher.urgent(1), batcher.urgent(1)]).await;
    assert!(matches!(&answers[..], [Ok(()), Err(error)] if error.kind() == ErrorKind::Unavailable));
    assert_eq!(*batcher.carrier().0.lock(), [[1]]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_endpoint_costs_its_head_start_and_is_then_tried_last() {
    let runtime = runtime();
    let endpoints = Endpoints::new([1, 2, 3].map(|port| Endpoint::new("127.0.0.1", port)), runtime.clone());
    let dial = async |address: Address| match address.socket.port() {
        1 => std::future::pending().await,
        2 => Err(Error::unavailable("refused")),
        _ => Ok(()),
    };
    for expected in [Endpoints::HEAD_START, Duration::ZERO] {
        let began = runtime.now();
        let (address, ()) =
            endpoints.connect(Duration::from_secs(3), Endpoints::HEAD_START, dial).await.unwrap();
        assert_eq!((address.socket.port(), runtime.now() - began), (3, expected));
    }
}
