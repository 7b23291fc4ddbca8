//! The testbed does to servers and connections what it says.

use std::time::Duration;

use leasehold_testbed::{Deployment, Link, Member, Result, Store, Tls, Topology, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const LIMIT: Duration = Duration::from_secs(60);

async fn write(member: &Member) -> Result<()> {
    member.redis_command("SET ns:a:b 1").await
}

async fn survives_the_loss_of_its_leader(topology: Topology) -> Result<()> {
    let deployment = Deployment::start(topology).await?;
    let old = deployment.leader().await?;
    let leader = deployment.member(old);
    match deployment.store() {
        Store::Redis => write(leader).await?,
        Store::Etcd => drop(leader.etcd().await?.put("ns/a/b", "1", None).await?),
        Store::ZooKeeper => {
            let open =
                zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_all());
            leader.zookeeper().await?.mkdir("/ns/a/b", &open).await?;
        }
        Store::Postgres => return Err("PostgreSQL chooses no leader by itself".into()),
    }
    deployment.wait_ready().await?;
    assert!(deployment.requests().await? > 0);
    assert!(deployment.version().await?.contains(|it: char| it.is_ascii_digit()));

    leader.kill();
    assert_ne!(deployment.leader().await?, old);
    leader.restart().await?;
    assert_eq!(deployment.residue("ns").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn etcd_elects_another_leader() -> Result<()> {
    survives_the_loss_of_its_leader(Topology::etcd(3).auth().tls(Tls::Mutual)).await
}

#[tokio::test]
async fn zookeeper_elects_another_leader() -> Result<()> {
    survives_the_loss_of_its_leader(Topology::zookeeper(3).auth().tls(Tls::Mutual).peer_links()).await
}

#[tokio::test]
async fn sentinels_promote_a_replica() -> Result<()> {
    survives_the_loss_of_its_leader(Topology::redis_sentinel(1).auth().tls(Tls::Mutual)).await
}

#[tokio::test]
async fn a_postgres_standby_takes_over_from_a_frozen_primary() -> Result<()> {
    let postgres = Deployment::start(Topology::postgres_standby().auth().tls(Tls::Mutual)).await?;
    let old = postgres.member(0).postgres().await?;
    old.batch_execute("CREATE TABLE kept ()").await?;
    postgres.member(0).freeze();
    let answer = tokio::time::timeout(Duration::from_millis(300), old.batch_execute("SELECT")).await;
    assert!(answer.is_err(), "an open connection is frozen too");
    postgres.promote(1).await?;
    postgres.demote(0).await?;
    postgres.wait_ready().await?;
    assert_eq!(postgres.leader().await?, 1);
    Ok(postgres.member(1).postgres().await?.batch_execute("DROP TABLE kept").await?)
}

#[tokio::test]
async fn a_cluster_moves_slots_and_fails_over() -> Result<()> {
    let cluster = Deployment::start(Topology::redis_cluster(1).auth().tls(Tls::Server)).await?;
    let slot = cluster.slot_of("ns:a:b").await?;
    let from = cluster.owner_of(slot).await?;
    write(cluster.member(from)).await?;
    let to = (from + 1) % 3;
    cluster.move_slot(slot, to).await?;
    let replica = cluster.fail_over_from(to).await?;
    assert_eq!(cluster.owner_of(slot).await?, replica);
    assert_eq!(cluster.member(replica).redis_command::<u8>("GET ns:a:b").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_link_keeps_announced_addresses_on_itself() -> Result<()> {
    let deployment = Deployment::start(Topology::redis_sentinel(1)).await?;
    let link = deployment.link()?;
    let mut sentinel = TcpStream::connect(&link.endpoints()[0]).await?;
    sentinel.write_all(b"SENTINEL GET-MASTER-ADDR-BY-NAME locks\r\n").await?;
    let expected = format!("*2\r\n$9\r\n{}\r\n", link.address_of(0).replace(':', "\r\n$5\r\n"));
    assert_eq!(receive(&mut sentinel, expected.len()).await?, expected);
    assert_eq!(deployment.fail_over().await?, 1);
    Ok(())
}

#[tokio::test]
async fn an_isolated_replica_misses_writes_and_a_restart_keeps_or_loses_them() -> Result<()> {
    let redis = Deployment::start(Topology::redis_replicated(1).durable()).await?;
    redis.isolate(1).await?;
    write(redis.member(0)).await?;
    assert!(!redis.member(1).redis_command::<bool>("EXISTS ns:a:b").await?);
    redis.rejoin(1).await?;
    redis.wait_ready().await?;
    assert!(redis.member(1).redis_command::<bool>("EXISTS ns:a:b").await?);

    redis.member(0).restart().await?;
    assert_eq!(redis.keys("ns").await?, ["ns:a:b"]);
    redis.member(0).restart_empty().await?;
    assert!(redis.keys("ns").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn dropping_a_deployment_leaves_no_server_and_no_folder() -> Result<()> {
    let redis = Deployment::start(Topology::redis()).await?;
    let folder = redis.member(0).folder();
    let process: String = redis.member(0).redis_command("INFO server").await?;
    let id = process.lines().find_map(|line| line.strip_prefix("process_id:")).ok_or("no process id")?;
    let id = rustix::process::Pid::from_raw(id.trim().parse()?).ok_or("no process id")?;
    redis.member(0).freeze();
    drop(redis);
    assert!(!folder.exists());
    assert!(rustix::process::test_kill_process(id).is_err());
    Ok(())
}

async fn receive(stream: &mut TcpStream, length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    tokio::time::timeout(LIMIT, stream.read_exact(&mut bytes)).await??;
    Ok(String::from_utf8(bytes)?)
}

/// A link, and both ends of a connection through it.
async fn connected() -> Result<(TcpListener, Link, TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let link = Link::to_ports(&[listener.local_addr()?.port()])?;
    let client = TcpStream::connect(link.address_of(0)).await?;
    let (server, _) = listener.accept().await?;
    Ok((listener, link, client, server))
}

#[tokio::test]
async fn a_held_request_is_overtaken_and_arrives_after_its_sender_left() -> Result<()> {
    let (listener, link, mut client, mut server) = connected().await?;
    link.hold_requests();
    client.write_all(b"late").await?;
    drop(client);
    eventually("the request", LIMIT, || async { Ok((link.sent().bytes == 4).then_some(())) }).await?;

    link.spare_new_connections();
    TcpStream::connect(link.address_of(0)).await?.write_all(b"next").await?;
    assert_eq!(receive(&mut listener.accept().await?.0, 4).await?, "next");
    assert!(server.try_read(&mut [0]).is_err(), "neither the request nor the close has arrived");
    link.heal();
    assert_eq!(receive(&mut server, 4).await?, "late");
    Ok(())
}

#[tokio::test]
async fn a_delay_keeps_order_and_a_cut_closes_both_ends() -> Result<()> {
    let (_listener, link, mut client, mut server) = connected().await?;
    let (delay, start) = (Duration::from_millis(100), std::time::Instant::now());
    link.delay_replies(delay);
    server.write_all(b"a").await?;
    server.write_all(b"b").await?;
    assert_eq!(receive(&mut client, 2).await?, "ab");
    assert!(start.elapsed() >= delay);
    link.cut();
    assert_eq!((client.read(&mut [0]).await?, server.read(&mut [0]).await?), (0, 0));
    Ok(())
}

#[tokio::test]
async fn dropped_replies_never_arrive_while_requests_do() -> Result<()> {
    let (_listener, link, mut client, mut server) = connected().await?;
    link.drop_replies();
    server.write_all(b"lost").await?;
    for _ in 0..2 {
        client.write_all(b"ping").await?;
        assert_eq!(receive(&mut server, 4).await?, "ping");
    }
    link.heal();
    assert_eq!(client.read(&mut [0]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_is_forgotten_for_good_while_a_used_one_works() -> Result<()> {
    let (listener, link, mut idle, idle_end) = connected().await?;
    let mut used = TcpStream::connect(link.address_of(0)).await?;
    let (mut used_end, _) = listener.accept().await?;
    link.forget_idle(Duration::from_secs(1));
    for round in 0..20 {
        if round == 15 {
            link.heal();
            idle.write_all(b"lost").await?;
            idle.shutdown().await?;
        }
        used.write_all(b"ping").await?;
        assert_eq!(receive(&mut used_end, 4).await?, "ping");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(idle_end.try_read(&mut [0]).is_err(), "neither the request nor the close has arrived");
    Ok(())
}
