//! Whom the cluster port admits.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::caller::{assert_samples, path, read, write, write_samples};
use super::harness::Cluster;
use super::node::Node;
use crate::support::{Gateway, Setup, Signal, Upstream, eventually};

const SECRET: &str = "the secret of the nodes in this test";

fn with_secret() -> Setup {
    Gateway::with([]).setting("SlimGate__ClusterSecret", SECRET)
}

/// Gives these nodes certificates from an authority of their own, and has them trust only that.
fn certify(cluster: &mut Cluster, nodes: &[usize]) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.distinguished_name).push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    for &node in nodes {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap();
        for (name, pem) in [
            ("Certificate", certificate.pem()),
            ("Key", key.serialize_pem()),
            ("Authority", authority.pem()),
        ] {
            let file = cluster[node].beside_data(name);
            fs::write(&file, pem).unwrap();
            cluster[node].set(&format!("SlimGate__ClusterTls__{name}"), file);
        }
    }
}

/// The node can neither read nor write, though it waits some seconds for each.
async fn assert_kept_out(node: &Node) {
    let (reading, writing) = tokio::join!(
        node.get(&path("sample-0")).send(),
        node.post(&path("intruder")).send()
    );
    assert_eq!((reading.status, writing.status), (503, 503));
    assert_eq!(node.status_of("/ready").await, 503);
}

#[tokio::test]
async fn the_protocol_and_build_are_told_on_the_cluster_port_and_in_the_log() {
    let cluster = Cluster::of(3, with_secret).await;
    let reply = cluster[0]
        .cluster_port
        .get("/SlimData/protocol")
        .send()
        .await;
    assert_eq!((reply.status, reply.text()), (200, "SLDC/1"));
    assert_eq!(reply.header("x-slimdata-command-protocol"), Some("SLDC/1"));
    let build = reply.header("x-slimdata-assembly-version").unwrap();
    assert!(build.starts_with(env!("CARGO_PKG_VERSION")), "{build}");
    cluster[0].until_logged(&["SLDC/1", build]).await;
    assert_eq!(cluster[0].status_of("/SlimData/protocol").await, 404);
}

#[tokio::test]
async fn the_cluster_port_serves_a_stranger_nothing() {
    let cluster = Cluster::of(3, with_secret).await;
    write_samples(&cluster[0]).await;
    let port = cluster[cluster.until_whole().await].cluster_port;
    for target in [
        "/data/sets/sample-0",
        "/cluster",
        "/metrics",
        "/SlimData/CommandBatch",
    ] {
        for method in ["GET", "POST"] {
            let reply = port.call(method, target).send().await;
            assert!((400..500).contains(&reply.status), "{target}: {reply:?}");
        }
    }
    for rubbish in ["\0\0\0\0\r\n\r\n".to_owned(), "x".repeat(1 << 20)] {
        let mut wire = port.wire().await;
        wire.try_send(&rubbish).await;
        assert!(!wire.rest().await.contains("101"));
    }
    assert_samples(&cluster.clients(&[0, 1, 2])).await;
}

#[tokio::test]
async fn a_node_with_the_wrong_secret_is_kept_out_and_told_why() {
    const WRONG: &str = "another secret, which no peer knows";
    let mut cluster = Cluster::of(3, with_secret).await;
    write_samples(&cluster[0]).await;
    cluster[2].set("SlimGate__ClusterSecret", WRONG);
    cluster.restart(2, Signal::TERM).await;
    assert_kept_out(&cluster[2]).await;
    cluster[2].until_logged(&["SlimGate__ClusterSecret"]).await;
    assert_eq!(read(&cluster[0], "intruder").await, None);

    cluster[2].set("SlimGate__ClusterSecret", SECRET);
    cluster.restart(2, Signal::KILL).await;
    cluster.until_whole().await;
    for node in 0..3 {
        let told = cluster[node].log() + &cluster[node].view().await.to_string();
        assert!(!told.contains(SECRET) && !told.contains(WRONG), "{told}");
    }
}

#[tokio::test]
async fn a_node_with_the_data_of_another_cluster_is_not_mixed_in() {
    let mut cluster = Cluster::planned(3, with_secret).await;
    cluster.listed = vec![3];
    cluster.start_all().await;
    write(&cluster[3], "foreign", "").await;
    cluster[3].stop(Signal::TERM).await;
    cluster.listed = vec![0, 1, 2];
    cluster.start_all().await;
    write_samples(&cluster[0]).await;

    cluster[2].wipe().await;
    fs::rename(cluster[3].data(), cluster[2].data()).unwrap();
    cluster.start(&[2]).await;
    cluster[2].until_logged(&["another cluster"]).await;
    assert_ne!(cluster[2].status_of(&path("sample-0")).await, 200);
    assert_eq!(read(&cluster[0], "foreign").await, None);
    assert_samples(&cluster.clients(&[0, 1])).await;
}

#[tokio::test]
async fn peers_speak_tls_and_trust_only_their_authority() {
    let mut cluster = Cluster::planned(3, with_secret).await;
    certify(&mut cluster, &[0, 1, 2]);
    cluster.start_all().await;
    write_samples(&cluster[1]).await;
    assert_samples(&cluster.clients(&[0, 1, 2])).await;
    let plain = cluster[0].cluster_port.get("/SlimData/protocol");
    assert!(plain.try_send().await.is_err());

    certify(&mut cluster, &[2]);
    cluster.restart(2, Signal::TERM).await;
    assert_kept_out(&cluster[2]).await;
    cluster[2].until_logged(&["certificate"]).await;
    assert_eq!(read(&cluster[0], "intruder").await, None);
}

const HEADER: &str = "x-slimdata-command-protocol";

fn other_release() -> Upstream {
    Upstream::new(async || (http::StatusCode::CONFLICT, [(HEADER, "SLDC/2")]))
}

#[tokio::test]
async fn a_member_under_a_leader_with_another_protocol_is_healthy_and_not_ready() {
    let mut cluster = Cluster::of_three().await;
    write_samples(&cluster[0]).await;
    assert_eq!(cluster[0].gauge("raft_protocol_compatible").await, 1.0);
    cluster.kill_all().await;
    let upgraded = [other_release(), other_release()];
    (cluster[1].listed, cluster[2].listed) = (upgraded[0].address, upgraded[1].address);
    cluster.start(&[0]).await;
    let is_shut_out = async || cluster[0].gauge("raft_protocol_compatible").await == 0.0;
    eventually("it notices the other protocol", is_shut_out).await;
    assert_kept_out(&cluster[0]).await;
    assert_eq!(cluster[0].status_of("/health").await, 200);
}

#[tokio::test]
async fn a_node_with_another_protocol_cannot_join() {
    let mut cluster = Cluster::of_three().await;
    let link = || cluster[0].cluster_port.get("/SlimData/link");
    assert_eq!(link().send().await.status, 409);
    assert_eq!(link().header(HEADER, "SLDC/2").send().await.status, 409);

    let other_release = other_release();
    cluster.kill_all().await;
    cluster[3].listed = other_release.address;
    cluster.listed.push(3);
    cluster.start(&[0, 1, 2]).await;
    let leader = cluster.leader_among(&[0, 1, 2]).await;
    let address = other_release.address.to_string();
    cluster[leader]
        .until_logged(&[&address, "another protocol"])
        .await;
    write(&cluster[leader], "unhindered", "").await;
    assert_eq!(
        cluster[leader].view().await["members"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}
