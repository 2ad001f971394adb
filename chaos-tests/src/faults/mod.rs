//! Every fault, in one table.
//!
//! A fault strikes, proves that it did, lasts a moment, and repairs what only an operator could.
//! It starts from a healthy cluster, and takes away at most one copy of the data.

mod damage;
mod disks;
mod links;
mod outage;
mod processes;
mod shape;

use std::{fmt, rc::Rc, time::Duration};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use nearby_proto::cluster::{Role, Status};
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

use crate::{
    cluster::{Cluster, Node},
    spot::World,
};

pub struct Fault {
    pub name: &'static str,
    /// It stops nodes or changes who they are. Only one such fault runs at a time.
    pub takes_nodes: bool,
    pub needs: Need,
    strike: for<'a> fn(&'a mut Scene<'_>) -> LocalBoxFuture<'a, Result<String>>,
}

/// What a fault needs from the machine or the binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// To tell which process opened a connection.
    Linux,
    /// To mount volumes.
    Root,
    /// For its crash points and its skewed clock.
    DebugBuild,
}

/// What a fault has to work with.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    /// From just before the fault.
    pub status: Rc<Status>,
    pub world: World,
    pub rng: StdRng,
    /// Set by the fault that measures how soon writes resume.
    pub resumed_after: Option<Duration>,
}

macro_rules! faults {
    ($($name:literal, $takes_nodes:literal, $needs:ident, $strike:path $(: $step:literal)?;)*) => {
        &[$(Fault {
            name: $name,
            takes_nodes: $takes_nodes,
            needs: Need::$needs,
            strike: |scene| Box::pin($strike(scene $(, $step)?)),
        }),*]
    };
}

pub static FAULTS: &[Fault] = faults! {
    "kill-leader", true, Nothing, processes::kill_leader;
    "kill-follower", true, Nothing, processes::kill_follower;
    "kill-majority", true, Nothing, processes::kill_majority;
    "kill-all", true, Nothing, processes::kill_all;
    "kill-router", false, Nothing, processes::kill_router;
    "restart", true, Nothing, processes::restart;
    "pause", true, Nothing, processes::pause;
    "clock-skew", false, DebugBuild, processes::skew_clock;
    "partition", false, Linux, links::partition;
    "one-way-partition", false, Linux, links::one_way_partition;
    "partial-partition", false, Linux, links::partial_partition;
    "delay", false, Linux, links::delay;
    "resets", false, Linux, links::resets;
    "full-disk", true, Root, disks::full_disk;
    "disk-error", true, Root, disks::disk_error;
    "power-cut", true, Root, disks::power_cut;
    "torn-log", true, Nothing, damage::tear_log;
    "flip-log", true, Nothing, damage::flip_log;
    "flip-checkpoint", true, Nothing, damage::flip_checkpoint;
    "wipe", true, Nothing, shape::wipe;
    "join", true, Nothing, shape::join;
    "decommission", true, Nothing, shape::decommission;
    "decommission-in-minority", true, Linux, shape::decommission_in_minority;
    "return-after-removal", true, Nothing, shape::return_after_removal;
    "split", false, Nothing, shape::split;
    "crash-handoff-intent", true, DebugBuild, processes::crash: "handoff-intent";
    "crash-handoff-released", true, DebugBuild, processes::crash: "handoff-released";
    "crash-handoff-acquired", true, DebugBuild, processes::crash: "handoff-acquired";
    "crash-handoff-done", true, DebugBuild, processes::crash: "handoff-done";
    "crash-checkpoint-written", true, DebugBuild, processes::crash: "checkpoint-written";
    "crash-checkpoint-synced", true, DebugBuild, processes::crash: "checkpoint-synced";
    "crash-checkpoint-published", true, DebugBuild, processes::crash: "checkpoint-published";
    "crash-segment-rolled", true, DebugBuild, processes::crash: "segment-rolled";
    "crash-segment-removed", true, DebugBuild, processes::crash: "segment-removed";
    "crash-log-purged", true, DebugBuild, processes::crash: "log-purged";
    "crash-snapshot-received", true, DebugBuild, processes::crash_behind: "snapshot-received";
};

impl Fault {
    pub fn named(name: &str) -> Option<&'static Self> {
        FAULTS.iter().find(|fault| fault.name == name)
    }

    /// Runs the fault from start to repair, and says what it did.
    pub async fn strike(&self, scene: &mut Scene<'_>) -> Result<String> {
        (self.strike)(scene).await
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl<'a> Scene<'a> {
    /// Lets the fault last: sometimes for less than an election takes, and mostly for more.
    async fn linger(&mut self) {
        let millis = match self.rng.random_ratio(1, 5) {
            true => self.rng.random_range(100..700),
            false => self.rng.random_range(1500..2500),
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    fn shuffled(&mut self) -> Vec<&'a Node> {
        let mut nodes = self.cluster.members();
        nodes.shuffle(&mut self.rng);
        nodes
    }

    fn any_node(&mut self) -> &'a Node {
        self.shuffled()[0]
    }

    /// The leader of some group.
    fn leader(&mut self) -> &'a Node {
        let shards = self.status.shards.iter().flat_map(|shard| &shard.replicas);
        let replicas = shards.chain(&self.status.metadata);
        let leaders: Vec<_> = replicas.filter(|r| r.role == Role::Leader).collect();
        let leader = leaders.choose(&mut self.rng).map(|replica| &replica.node);
        let mut nodes = self.cluster.nodes.iter();
        let node = nodes.find(|node| Some(&node.address) == leader);
        node.expect("a healthy cluster has leaders")
    }

    fn leaderships(&self, node: &Node) -> u32 {
        node.find(&self.status).map_or(0, |status| status.leaders)
    }
}

fn names(nodes: &[&Node]) -> String {
    let parties: Vec<_> = nodes.iter().map(|node| node.party).collect();
    format!("{parties:?}")
}
