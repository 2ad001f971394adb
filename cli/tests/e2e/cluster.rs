//! A cluster changes shape and heals while it serves.

use std::{collections::BTreeSet, fs, time::Duration};

use nearby_client::{
    Client, ErrorKind, Grid, Point, Write,
    cluster::{Order, Status},
};
use rustix::process::Signal;

use crate::harness::{Cluster, Server, eventually};

const CABS: u32 = 200;

/// Cabs that hop about Europe, and what each was last told.
struct Fleet {
    client: Client,
    round: u32,
}

impl Fleet {
    async fn start(cluster: &Cluster) -> Self {
        // The machine may be running many tests at once.
        let client = cluster
            .router
            .client()
            .await
            .with_timeout(Duration::from_secs(30));
        let mut fleet = Self { client, round: 0 };
        fleet.step().await;
        fleet
    }

    fn position(&self, cab: u32) -> Point {
        let (lat, lon) = ((cab * 7 + self.round) % 200, (cab * 13 + self.round) % 300);
        Point::new(40.0 + f64::from(lat) / 10.0, f64::from(lon) / 10.0).unwrap()
    }

    /// Moves every cab, then checks them all. No request may fail.
    async fn step(&mut self) {
        self.round += 1;
        let moves = (0..CABS).map(|cab| Write::put("cabs", cab.to_string(), self.position(cab)));
        for written in self.client.write_many(moves.collect()).await {
            written.unwrap();
        }
        self.check().await;
    }

    async fn check(&self) {
        let cabs = self.client.collection("cabs");
        let found = cabs.near(self.position(0)).limit(2 * CABS).await;
        let hits = found.unwrap().hits;
        assert_eq!(hits.len(), CABS as usize);
        for hit in hits {
            assert_eq!(hit.point, self.position(hit.id.to_text().parse().unwrap()));
        }
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        eventually(what, async || {
            self.step().await;
            Some(self.client.status().await.unwrap()).filter(&holds)
        })
        .await
    }

    async fn until_settled_on(&mut self, nodes: &[Server]) -> Status {
        let expected: BTreeSet<_> = nodes.iter().map(|node| &node.grpc).collect();
        let is_settled = |status: &Status| {
            let listed = status.nodes.iter().map(|node| &node.address);
            status.settled && listed.eq(expected.iter().copied())
        };
        self.until("the cluster to settle", is_settled).await
    }

    async fn decommission(&mut self, node: &Server) {
        eventually("a node to leave", async || {
            self.step().await;
            let progress = self.client.administer(leave(node)).await.unwrap();
            progress.done.then_some(())
        })
        .await;
    }
}

fn leave(node: &Server) -> Order {
    Order::Decommission(node.grpc.clone())
}

fn is_even(status: &Status) -> bool {
    let spread = |counts: BTreeSet<u32>| counts.last().unwrap() - counts.first().unwrap();
    let nodes = status.nodes.iter();
    spread(nodes.clone().map(|node| node.replicas).collect()) <= 1
        && spread(nodes.map(|node| node.leaders).collect()) <= 1
}

#[tokio::test]
async fn grows_shrinks_and_outlives_its_founders() {
    let mut cluster = Cluster::start(3, &["--shards", "4"]);
    let mut fleet = Fleet::start(&cluster).await;
    let refusal = fleet.client.administer(leave(&cluster.nodes[0])).await;
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Conflict);

    (0..3).for_each(|_| cluster.join(&[]));
    let status = fleet.until_settled_on(&cluster.nodes).await;
    assert!(is_even(&status), "{status:#?}");
    let mut founders: Vec<_> = cluster.nodes.drain(..3).collect();
    for founder in &mut founders {
        fleet.decommission(founder).await;
        founder.terminate();
    }
    fleet.until_settled_on(&cluster.nodes).await;

    // It knows its peers without its seeds, and its old data has no say.
    founders[0].restart();
    cluster.nodes.push(founders.remove(0));
    let later = fleet.until_settled_on(&cluster.nodes).await;
    let is_new = |id| status.nodes.iter().all(|node| node.id != id);
    assert_eq!(later.nodes.iter().filter(|node| is_new(node.id)).count(), 1);
}

#[tokio::test]
async fn survives_restarts_and_a_wiped_disk() {
    let mut cluster = Cluster::start(3, &["--shards", "3"]);
    let mut fleet = Fleet::start(&cluster).await;
    cluster.nodes[0].terminate();
    fleet.step().await;
    cluster.nodes[0].restart();

    cluster.nodes[1].kill();
    fleet.step().await;
    fs::remove_dir_all(cluster.nodes[1].data_dir()).unwrap();
    cluster.nodes[1].restart();
    fleet.until_settled_on(&cluster.nodes).await;

    cluster.nodes.iter_mut().for_each(Server::kill);
    cluster.nodes.iter_mut().for_each(Server::spawn);
    fleet.check().await;
    let agree = |status: &Status| {
        status.shards.iter().all(|shard| {
            let digests: BTreeSet<_> = shard.replicas.iter().map(|r| &r.digest).collect();
            digests.len() == 1 && !digests.contains(&None)
        })
    };
    let audit = async || fleet.client.audit().await.ok().filter(agree);
    assert_eq!(
        eventually("replicas to agree", audit).await.objects,
        u64::from(CABS)
    );
}

#[tokio::test]
async fn replaces_a_silent_node_which_returns_as_a_new_one() {
    let mut cluster = Cluster::start(4, &["--shards", "2", "--dead-after", "2s"]);
    let mut fleet = Fleet::start(&cluster).await;
    let before = fleet.until_settled_on(&cluster.nodes).await;
    let holder = before.nodes.iter().find(|node| node.replicas > 0).unwrap();
    cluster
        .nodes
        .sort_by_key(|node| node.grpc != holder.address);
    cluster.nodes[0].signal(Signal::STOP);
    fleet.until_settled_on(&cluster.nodes[1..]).await;
    cluster.nodes[0].signal(Signal::CONT);
    let after = fleet.until_settled_on(&cluster.nodes).await;
    assert!(after.nodes.iter().all(|node| node.id != holder.id));
    assert!(
        cluster.nodes[0]
            .data_dir()
            .join(format!("aside-{}", holder.id))
            .exists()
    );
}

#[tokio::test]
async fn one_clock_that_jumps_expires_nothing() {
    let cluster = Cluster::start(3, &["--shards", "3"]);
    let mut fleet = Fleet::start(&cluster).await;
    let (visitors, hour_ms) = (fleet.client.collection("visitors"), 3_600_000);
    let put = visitors.put("ada", fleet.position(0));
    put.ttl(Duration::from_secs(3600)).await.unwrap();

    cluster.nodes[0].skew_clock(2 * hour_ms);
    let is_seen = |status: &Status| {
        status
            .nodes
            .iter()
            .any(|node| node.clock_offset_ms > hour_ms)
    };
    fleet.until("the skew to show", is_seen).await;
    fleet.step().await;
    assert!(visitors.get("ada").await.unwrap().is_some());

    cluster.nodes[1].skew_clock(2 * hour_ms);
    let is_gone = async || visitors.get("ada").await.unwrap().is_none().then_some(());
    eventually("a majority of clocks to expire it", is_gone).await;
}

#[tokio::test]
async fn splits_a_hot_cell_by_itself_and_another_by_order() {
    let cluster = Cluster::start(1, &["--shards", "4", "--split-min-objects", "500"]);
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
        assert_eq!(crowd.near(spot(0)).limit(9999).await.unwrap().hits.len(), 1200);
        (status.settled && status.split_cells > 0).then_some(status)
    });
    let status = status.await;
    assert!(status.fullest.unwrap().times_mean <= 1.5, "{status:#?}");

    let order = Order::Split(Grid::default().cell(Point::new(40.4, -3.7).unwrap()));
    let is_done = async || client.administer(order.clone()).await.unwrap().done.then_some(());
    eventually("the ordered split", is_done).await;
    assert_eq!(client.status().await.unwrap().split_cells, status.split_cells + 1);
}
