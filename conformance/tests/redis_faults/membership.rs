//! Endpoints that are not what the mode takes them for.

use leasehold::Severity;
use leasehold_testbed::Topology;

use crate::scene::{LONG, Scene, client, findings};

#[tokio::test]
async fn check_tells_two_deployments_from_one() {
    let trial = async |topology: Topology, mode: &str| {
        let (one, other) = tokio::join!(Scene::new(topology.clone()), Scene::new(topology));
        let table = |endpoints: &[String]| format!("backend = 'redis'\nendpoints = {endpoints:?}\n{mode}");
        assert_eq!(findings(&client(&table(&one.redis.endpoints())).await, Severity::Error).await, "");
        let mixed =
            client(&table(&[one.redis.endpoints().remove(0), other.redis.endpoints().remove(0)])).await;
        let report = format!("{:?}", mixed.check().await);
        assert!(report.contains("not one deployment"), "{mode}: {report}");
    };
    tokio::join!(
        trial(Topology::redis(), "mode = 'cluster'"),
        trial(Topology::redis_cluster(0), "mode = 'cluster'"),
        trial(Topology::redis_sentinel(1), "mode = 'sentinel'\nmaster_name = 'locks'"),
    );
}

#[tokio::test]
async fn check_finds_a_redlock_server_that_is_listed_under_two_names() {
    let scene = Scene::new(Topology::redlock(3)).await;
    assert_eq!(findings(&scene.client(LONG).await, Severity::Error).await, "");
    let alias = format!("localhost:{}", scene.redis.member(0).port());
    let locks = client(&scene.table(LONG).replace(&scene.redis.member(2).address(), &alias)).await;
    assert!(format!("{:?}", locks.check().await).contains("would vote twice"));
}
