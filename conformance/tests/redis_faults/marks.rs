//! Marks, as they are stored.

use std::time::Duration;

use leasehold_testbed::Topology;

use crate::scene::{LONG, Scene};

#[tokio::test]
async fn a_mark_is_no_lock_to_a_scan_and_goes_with_the_namespace() {
    for topology in [Topology::redis(), Topology::redis_cluster(0)] {
        let scene = Scene::new(topology).await;
        let locks = scene.client(LONG).await;
        locks
            .request("job")
            .once_per(Duration::from_secs(100))
            .acquire()
            .await
            .unwrap()
            .complete()
            .await
            .unwrap();
        let key = "shop:{26}:mark:job";
        assert_eq!(scene.redis.residue("shop").await.unwrap(), [key]);
        for member in scene.redis.members() {
            // The pattern by which every release lists locks.
            assert_eq!(member.redis_command::<Vec<String>>("KEYS shop:{*}:lock:*").await.unwrap(), [""; 0]);
        }

        locks.erase_namespace().await.unwrap();
        assert_eq!(scene.redis.keys("shop").await.unwrap(), [""; 0]);
    }
}
