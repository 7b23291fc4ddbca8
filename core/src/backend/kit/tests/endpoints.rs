use std::time::Duration;

use crate::backend::Endpoint;
use crate::backend::kit::{Address, Endpoints};
use crate::error::Error;
use crate::runtime::Engine;

#[tokio::test(start_paused = true)]
async fn a_silent_endpoint_costs_its_head_start_and_is_then_tried_last() {
    let runtime = Engine::on_current_runtime().unwrap().runtime;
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

#[tokio::test(start_paused = true)]
async fn a_full_server_outweighs_an_outage_and_a_refusal_outweighs_both() {
    let runtime = Engine::on_current_runtime().unwrap().runtime;
    let dial = async |address: Address| match address.socket.port() {
        1 => Err::<(), _>(Error::misconfigured("refused")),
        2 => Err(Error::server_full("full")),
        _ => Err(Error::unavailable("down")),
    };
    for (ports, is_full) in [([3, 2, 4], true), ([1, 2, 3], false), ([3, 4, 5], false)] {
        let endpoints = Endpoints::new(ports.map(|port| Endpoint::new("127.0.0.1", port)), runtime.clone());
        let error = endpoints.connect(Duration::from_secs(3), Duration::MAX, dial).await.unwrap_err();
        assert_eq!(error.is_server_full(), is_full, "{error}");
    }
}
