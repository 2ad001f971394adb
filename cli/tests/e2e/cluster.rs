//! A cluster changes shape and heals while it serves.

use std::{collections::BTreeSet, fs, time::Duration};

use nearby_chaos::{Load, Workload};
use nearby_client::{
    Client, Config, ErrorKind, Grid, Point, Write,
    cluster::{Order, Status},
};
use rustix::process::Signal;

use crate::harness::{Cluster, Server, eventually, free_address};

/// The checkers want this many answers before they pass a workload.
const ANSWERS_MIN: usize = 150;

/// Someone who watches a cluster while it is under a checked load.
struct Operator {
    client: Client,
    workload: Workload,
}

impl Operator {
    fn start(cluster: &Cluster) -> Self {
        let config = Config {
            // The machine may be running many tests at once.
            timeout: Duration::from_secs(30),
            ..Config::new(&cluster.router.grpc)
        };
        let load = Load {
            rate: 60,
            ..Load::new(config.clone())
        };
        Self {
            client: Client::new(config).unwrap(),
            workload: Workload::start(&load).unwrap(),
        }
    }

    /// Waits until the members are these nodes, and nothing is left to do.
    async fn settled_on(&self, nodes: &[Server]) -> Status {
        let expected: BTreeSet<_> = nodes.iter().map(|node| &node.grpc).collect();
        let is_settled = |status: &Status| {
            let listed = status.nodes.iter().map(|node| &node.address);
            status.settled && listed.eq(expected.iter().copied())
        };
        let settled = async || Some(self.client.status().await.unwrap()).filter(is_settled);
        eventually("the cluster to settle", settled).await
    }

    async fn served(&self, answers: usize) {
        let wanted = self.workload.answered() + answers;
        let has_served = async || (self.workload.answered() >= wanted).then_some(());
        eventually("requests to be served", has_served).await;
    }

    /// No promise may have been broken, and no request may have failed.
    async fn finish(self) {
        self.served(ANSWERS_MIN.saturating_sub(self.workload.answered()))
            .await;
        self.workload.finish().await.assert_flawless();
    }
}

async fn carry_out(client: &Client, order: Order) {
    let is_done = async || {
        client
            .administer(order.clone())
            .await
            .unwrap()
            .done
            .then_some(())
    };
    eventually("an order to be carried out", is_done).await;
}

fn leave(node: &Server) -> Order {
    Order::Decommission(node.grpc.clone())
}

#[track_caller]
fn assert_even(status: &Status) {
    let spread = |counts: BTreeSet<u32>| counts.last().unwrap() - counts.first().unwrap();
    let nodes = status.nodes.iter();
    let replicas = spread(nodes.clone().map(|node| node.replicas).collect());
    let leaders = spread(nodes.map(|node| node.leaders).collect());
    assert!(replicas <= 1 && leaders <= 1, "{status:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn grows_shrinks_and_outlives_its_founders() {
    let mut cluster = Cluster::start(3, &["--shards", "4"]);
    let operator = Operator::start(&cluster);
    let refusal = operator.client.administer(leave(&cluster.nodes[0])).await;
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Conflict);

    (0..2).for_each(|_| cluster.join(&[]));
    let grown = operator.settled_on(&cluster.nodes).await;
    assert_even(&grown);
    cluster.join(&[]);
    let mut founders: Vec<_> = cluster.nodes.drain(..3).collect();
    for founder in &mut founders {
        carry_out(&operator.client, leave(founder)).await;
        founder.terminate();
    }
    let shrunk = operator.settled_on(&cluster.nodes).await;
    assert_even(&shrunk);

    // It knows its peers without its seeds, and its old data has no say.
    founders[0].restart();
    cluster.nodes.push(founders.remove(0));
    let later = operator.settled_on(&cluster.nodes).await;
    let known: Vec<_> = grown
        .nodes
        .iter()
        .chain(&shrunk.nodes)
        .map(|node| node.id)
        .collect();
    assert!(later.nodes.iter().any(|node| !known.contains(&node.id)));
    operator.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn survives_a_rolling_restart_a_wiped_disk_and_new_addresses() {
    let mut cluster = Cluster::start(3, &["--shards", "3"]);
    let operator = Operator::start(&cluster);
    for node in &mut cluster.nodes {
        node.terminate();
        operator.served(10).await;
        node.restart();
    }

    cluster.nodes[1].kill();
    fs::remove_dir_all(cluster.nodes[1].data_dir()).unwrap();
    cluster.nodes[1].restart();
    operator.settled_on(&cluster.nodes).await;

    // All stop at once, and only one of them returns where it was.
    cluster.nodes.iter_mut().for_each(Server::kill);
    for node in &mut cluster.nodes[1..] {
        let former = std::mem::replace(&mut node.grpc, free_address());
        *node.args.iter_mut().find(|arg| **arg == former).unwrap() = node.grpc.clone();
    }
    cluster.nodes.iter_mut().for_each(Server::spawn);
    operator.settled_on(&cluster.nodes).await;

    let client = operator.client.clone();
    operator.finish().await;
    let agree = |status: &Status| {
        status.shards.iter().all(|shard| {
            let digests: BTreeSet<_> = shard.replicas.iter().map(|r| &r.digest).collect();
            digests.len() == 1 && !digests.contains(&None)
        })
    };
    eventually("replicas to agree", async || {
        client.audit().await.ok().filter(agree)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replaces_a_silent_node_which_returns_as_a_new_one() {
    let mut cluster = Cluster::start(4, &["--shards", "2", "--dead-after", "2s"]);
    let operator = Operator::start(&cluster);
    let before = operator.settled_on(&cluster.nodes).await;
    let holder = before.nodes.iter().find(|node| node.replicas > 0).unwrap();
    cluster
        .nodes
        .sort_by_key(|node| node.grpc != holder.address);
    cluster.nodes[0].signal(Signal::STOP);
    operator.settled_on(&cluster.nodes[1..]).await;
    cluster.nodes[0].signal(Signal::CONT);
    let after = operator.settled_on(&cluster.nodes).await;
    assert!(after.nodes.iter().all(|node| node.id != holder.id));
    assert!(
        cluster.nodes[0]
            .data_dir()
            .join(format!("aside-{}", holder.id))
            .exists()
    );
    operator.finish().await;
}

#[cfg_attr(
    not(debug_assertions),
    ignore = "only debug builds can shift their clock"
)]
#[tokio::test]
async fn one_clock_that_jumps_expires_nothing() {
    let cluster = Cluster::start(3, &["--shards", "3"]);
    let client = cluster.router.client().await;
    let (visitors, hour_ms) = (client.collection("visitors"), 3_600_000);
    let door = Point::new(51.5, -0.1).unwrap();
    visitors
        .put("ada", door)
        .ttl(Duration::from_secs(3600))
        .await
        .unwrap();

    cluster.nodes[0].skew_clock(2 * hour_ms);
    let skewed_ms = client.now_ms().await.unwrap();
    // By then every node has read that clock, and has written entries since.
    eventually("a second to pass", async || {
        visitors.put("bob", door).await.unwrap();
        let status = client.status().await.unwrap();
        let is_seen = status
            .nodes
            .iter()
            .any(|node| node.clock_offset_ms > hour_ms);
        (is_seen && status.now_ms > skewed_ms + 1000).then_some(())
    })
    .await;
    assert!(visitors.get("ada").await.unwrap().is_some());

    cluster.nodes[1].skew_clock(2 * hour_ms);
    let is_gone = async || visitors.get("ada").await.unwrap().is_none().then_some(());
    eventually("a majority of clocks to expire it", is_gone).await;
}

#[tokio::test]
async fn splits_a_hot_cell_by_itself_and_another_by_order() {
    let cluster = Cluster::start(1, &["--shards", "4", "--split-min-objects", "100"]);
    // A split outlasts every write that may still be retried, so this keeps the default timeout.
    let client = cluster.router.client().await;
    let spot = |i: u32| {
        let (north, east) = (f64::from(i % 40) / 4000.0, f64::from(i / 40) / 4000.0);
        Point::new(48.85 + north, 2.35 + east).unwrap()
    };
    let crowd = (0..1200).map(|i| Write::put("crowd", i.to_string(), spot(i)));
    let written = client.write_many(crowd.collect()).await;
    assert!(written.iter().all(Result::is_ok));

    let crowd = client.collection("crowd");
    let status = eventually("a split", async || {
        let status = client.status().await.unwrap();
        assert_eq!(
            crowd.near(spot(0)).limit(9999).await.unwrap().hits.len(),
            1200
        );
        (status.settled && status.split_cells > 0).then_some(status)
    });
    let status = status.await;
    assert!(status.fullest.unwrap().times_mean <= 1.5, "{status:#?}");

    let madrid = Grid::default().cell(Point::new(40.4, -3.7).unwrap());
    carry_out(&client, Order::Split(madrid)).await;
    assert_eq!(
        client.status().await.unwrap().split_cells,
        status.split_cells + 1
    );
}
