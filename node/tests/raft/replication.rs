//! Several nodes: elections, leases, snapshots and changes of members.

use std::collections::BTreeSet;

use futures::future::join_all;
use nearby_node::raft::ChangeError;
use nearby_proto::{
    model::Consistency,
    shard::{Failure, Trouble},
};
use tempfile::TempDir;

use crate::cluster::*;

#[tokio::test]
async fn commands_share_entries_and_reach_every_replica_in_order() {
    let cluster = Cluster::found(3).await;
    let at = cluster.leader().await;
    let leader = cluster.group(at);
    let replies = join_all((0..2000).map(|number| propose(leader, number, 100))).await;
    assert!(replies.into_iter().eq((1..=2000).map(Ok)));
    assert!(leader.report().last_index < 20);
    assert_eq!(leader.readable(Consistency::Quorum).await, Ok(()));

    let follower = cluster.group((at + 1) % 3);
    until_holds(follower, 2000).await;
    assert_eq!(follower.digest().await, leader.digest().await);
    assert!(follower.is_readable(Consistency::Stale));
    let redirect = Failure::refused(Trouble::NotLeader(Some(leader.id().node)));
    assert_eq!(propose(follower, 0, 0).await, Err(redirect.clone()));
    assert_eq!(follower.readable(Consistency::Lease).await, Err(redirect));
}

#[tokio::test]
async fn an_entry_larger_than_a_segment_or_a_grpc_message_is_replicated() {
    let cluster = Cluster::found(2).await;
    let at = cluster.leader().await;
    propose(cluster.group(at), 0, 5 << 20).await.unwrap();
    until_holds(cluster.group(1 - at), 1).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_gives_up_before_another_takes_over() {
    let cluster = Cluster::found(3).await;
    let old = cluster.leader().await;
    append(cluster.group(old), 0..3).await;
    cluster.net.isolate(cluster.node(old).id);
    let last_index = || cluster.group(old).report().last_index;
    let before = last_index();
    let stranded = propose(cluster.group(old), 99, 0);
    eventually("it is logged", || (last_index() > before).then_some(())).await;
    let queued = propose(cluster.group(old), 98, 0);
    let new = eventually("another replica leads", || {
        let serving = cluster.serving();
        assert!(serving.len() <= 1, "two leases at once");
        serving.into_iter().find(|&at| at != old)
    });
    let new = new.await;
    assert!(stranded.await.unwrap_err().maybe_applied);
    assert!(!queued.await.unwrap_err().maybe_applied);
    assert!(
        cluster
            .group(old)
            .readable(Consistency::Lease)
            .await
            .is_err()
    );
    assert!(cluster.group(old).is_readable(Consistency::Stale));

    append(cluster.group(new), 3..6).await;
    let term = cluster.group(new).report().term;
    cluster.net.heal();
    until_holds(cluster.group(old), 6).await;
    assert_eq!(*cluster.group(old).leading().borrow(), None);
    assert_eq!(*cluster.group(new).leading().borrow(), Some(term));
}

#[tokio::test]
async fn a_handover_ends_the_lease_first() {
    let cluster = Cluster::found(3).await;
    for number in 0..6 {
        let old = cluster.leader().await;
        let (leader, new) = (cluster.group(old), (old + 1) % 3);
        append(leader, number..number + 1).await;
        let is_ready = || leader.report().followers.iter().all(|f| f.caught_up);
        until("the followers have caught up", is_ready).await;
        let watch = async {
            while cluster.serving() != [new] {
                assert!(cluster.serving().len() <= 1, "two leases at once");
                tokio::task::yield_now().await;
            }
        };
        let (handed, ()) = tokio::join!(leader.transfer_leader(cluster.node(new).id), watch);
        assert_eq!(handed, Ok(()));
    }
}

#[tokio::test]
async fn a_stopped_leader_is_replaced_and_returns_by_snapshot() {
    let mut cluster = Cluster::found(3).await;
    let old = cluster.leader().await;
    append(cluster.group(old), 0..3).await;
    let gone = cluster.node(old).id;
    cluster.stop(old).await;

    let new = cluster.leader().await;
    let refused = cluster.group(new).transfer_leader(gone).await;
    assert_eq!(refused, Err(ChangeError::NoSuccessor(gone)));
    append(cluster.group(new), 3..80).await;
    cluster.until_purged(new).await;
    // The snapshot that the leader would send is damaged, so it must write another.
    let mut databases = cluster.files(new, "checkpoints");
    databases.retain(|path| path.ends_with("db"));
    databases.iter().for_each(|path| flip_a_bit(path, 100));

    cluster.restart(old).await;
    until_holds(cluster.group(old), 80).await;
    assert!(!cluster.files(old, "checkpoints").is_empty());
    cluster.stop(old).await;
    cluster.restart(old).await;
    until_holds(cluster.group(old), 80).await;
    assert!(cluster.group(old).is_readable(Consistency::Stale));
}

#[tokio::test]
async fn a_group_moves_to_a_new_node_and_leaves_its_founder() {
    let cluster = Cluster::found(1).await;
    let founder = cluster.group(cluster.leader().await);
    append(founder, 0..60).await;
    cluster.until_purged(0).await;

    let dir = TempDir::new().unwrap();
    let node = Node::open(&cluster.net, dir.path(), 1).await.unwrap();
    let joiner = node.start(2, &[]).await;
    // Messages for an earlier incarnation do not reach this one.
    founder.add_learner(node.replica(1)).await.unwrap();
    append(founder, 60..62).await;
    founder.add_learner(joiner.id()).await.unwrap();
    until_holds(&joiner, 62).await;
    assert!(!joiner.is_readable(Consistency::Stale));
    assert_eq!(founder.report().followers[0].matched_index, None);
    founder.remove_learner(node.replica(1)).await.unwrap();

    let voters = BTreeSet::from([joiner.id()]);
    founder.set_voters(voters.clone()).await.unwrap();
    until("the joiner leads", || joiner.report().serving).await;
    assert!(!founder.is_readable(Consistency::Lease));
    cluster.node(0).host.remove(GROUP).await.unwrap();
    append(&joiner, 62..64).await;
    let report = joiner.report();
    assert_eq!((report.voters, report.learners), (voters, BTreeSet::new()));
}

#[tokio::test]
async fn nodes_of_different_clusters_elect_nobody() {
    let net = std::sync::Arc::<Net>::default();
    let dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let ours = Node::open(&net, dirs[0].path(), 1).await.unwrap();
    let theirs = Node::open(&net, dirs[1].path(), 2).await.unwrap();
    let founders = [ours.replica(1), theirs.replica(1)];
    let _other = theirs.start(1, &founders).await;
    let group = ours.start(1, &founders).await;
    let dials = || {
        net.dialled
            .lock()
            .iter()
            .filter(|e| e[0] == ours.id)
            .count()
    };
    until("the stream is refused, and tried again", || dials() > 1).await;
    assert_eq!(group.report().term, 0);
}
