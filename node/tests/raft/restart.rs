//! One node: restarts, checkpoints, damage and limits.

use std::sync::mpsc;

use futures::future::join_all;
use nearby_node::{raft::Offline, storage::StorageError};
use nearby_proto::{
    model::Consistency,
    shard::{Failure, Trouble},
};

use crate::cluster::*;

async fn stopped_after(end: u64) -> Cluster {
    let mut cluster = Cluster::found(1).await;
    append(cluster.group(cluster.leader().await), 0..end).await;
    cluster.until_purged(0).await;
    cluster.stop(0).await;
    cluster
}

#[tokio::test]
async fn checkpoints_keep_the_log_short_and_survive_restarts() {
    let mut cluster = stopped_after(100).await;
    for end in [200, 300] {
        cluster.restart(0).await;
        let group = cluster.group(0);
        assert!(group.machine().0.iter().copied().eq(0..end - 100));
        cluster.leader().await;
        append(group, end - 100..end).await;
        until("the log is short", || cluster.files(0, "log").len() <= 12).await;
        cluster.stop(0).await;
    }
    let path = cluster.dirs[0].path();
    let offline = eventually("it is unlocked", || Offline::open(path).ok()).await;
    assert_eq!(offline.groups().len(), 1);
    let (list, time_ms) = offline.load(GROUP, List::default()).unwrap();
    assert_eq!((list.0, time_ms), ((0..300).collect(), 1));
}

#[tokio::test]
async fn damage_to_any_file_of_a_checkpoint_is_named() {
    let cluster = stopped_after(60).await;
    let node = cluster.open(0).await.unwrap();
    let files = cluster.files(0, "checkpoints");
    assert!(files.len() >= 3);
    for file in files {
        let sound = std::fs::read(&file).unwrap();
        for remove in [false, true] {
            match remove {
                false => flip_a_bit(&file, sound.len() / 2),
                true => std::fs::remove_file(&file).unwrap(),
            }
            let error = node.host.start(GROUP, 1, List::default(), &[]).await.err();
            assert!(
                matches!(&error, Some(StorageError::DamagedCheckpoint { path, .. }) if *path == file),
                "{file:?}: {error:?}"
            );
        }
        std::fs::write(&file, sound).unwrap();
    }
    std::fs::remove_dir_all(cluster.files(0, "checkpoints")[0].parent().unwrap()).unwrap();
    let error = node.host.start(GROUP, 1, List::default(), &[]).await.err();
    assert!(matches!(
        error,
        Some(StorageError::DamagedCheckpoint { .. })
    ));
}

#[tokio::test]
async fn a_removed_replica_never_starts_again() {
    let cluster = stopped_after(60).await;
    let node = cluster.open(0).await.unwrap();
    node.host.remove(GROUP).await.unwrap();
    assert!(cluster.files(0, "checkpoints").is_empty());
    node.host.stop().await;
    drop(node);

    let node = cluster.open(0).await.unwrap();
    assert_eq!(node.host.stored(), []);
    let error = node.host.start(GROUP, 1, List::default(), &[]).await.err();
    assert!(matches!(error, Some(StorageError::Retired { .. })));
    assert!(node.start(2, &[]).await.machine().0.is_empty());
    assert_eq!(node.host.stored(), [(GROUP, 2)]);
}

#[tokio::test]
async fn a_machine_that_panics_is_never_read_again() {
    let cluster = Cluster::found(1).await;
    let group = cluster.group(cluster.leader().await);
    let outcomes = [0, 1, POISON, 2].map(|number| propose(group, number, 0));
    let outcomes = join_all(outcomes).await;
    assert_eq!(outcomes[..2], [Ok(1), Ok(2)]);
    assert!((outcomes[2..].iter()).all(|outcome| outcome.as_ref().unwrap_err().maybe_applied));
    assert!(group.failure().unwrap().contains("panicked"));
    assert!(group.readable(Consistency::Stale).await.is_err());
    assert!(group.readable(Consistency::Lease).await.is_err());
}

#[tokio::test]
async fn a_long_read_holds_up_writes_within_a_bound_but_no_short_read() {
    let cluster = Cluster::found(1).await;
    let group = cluster.group(cluster.leader().await);
    let (finish, finished) = mpsc::channel::<()>();
    let mut read = Box::pin(group.read_long(move |list| (finished.recv(), list.0.len()).1));
    assert!(futures::poll!(&mut read).is_pending());

    let mut writes: Vec<_> = (0..20).map(|n| propose(group, n, 1 << 20)).collect();
    let overloaded = Err(Failure::refused(Trouble::Overloaded));
    assert_eq!(join_all(writes.split_off(12)).await, vec![overloaded; 8]);
    until("they are logged", || group.report().last_index == 5).await;
    assert!(group.machine().0.is_empty());

    drop(finish);
    assert_eq!(read.await, 0);
    assert!(join_all(writes).await.into_iter().eq((1..=12).map(Ok)));
}

#[tokio::test]
async fn with_no_room_for_a_segment_writes_are_refused_until_there_is() {
    let cluster = Cluster::found(1).await;
    let group = cluster.group(cluster.leader().await);
    until("a spare exists", || {
        cluster.files(0, "log/spare").len() == 1
    })
    .await;
    // No further spare can be made while folders have the names.
    let log = cluster.dirs[0].path().join("log");
    let obstacles = || (1..200).map(|serial| log.join(format!("spare-{serial}")));
    obstacles().for_each(|path| std::fs::create_dir(path).unwrap());
    append(group, 0..4).await;
    let host = &cluster.node(0).host;
    until("the disk counts as full", || host.is_disk_full()).await;
    let refusal = Failure::refused(Trouble::DiskFull);
    assert_eq!(propose(group, 99, 0).await, Err(refusal));
    assert!(group.is_readable(Consistency::Lease));

    obstacles().for_each(|path| std::fs::remove_dir(path).unwrap());
    until("there is room", || !host.is_disk_full()).await;
    append(group, 4..10).await;
    until_holds(group, 10).await;
}

#[tokio::test]
async fn nothing_is_acknowledged_once_the_log_has_failed() {
    let mut cluster = Cluster::found(1).await;
    let group = cluster.group(cluster.leader().await).clone();
    let obstacle = cluster.dirs[0].path().join("log/0000000002.log");
    std::fs::create_dir(&obstacle).unwrap();
    append(&group, 0..3).await;
    let crossing = propose(&group, 3, 8 << 10);
    let reason = cluster.node(0).host.failed().await;
    assert!(reason.contains("0000000002.log"), "{reason}");
    std::fs::remove_dir(&obstacle).unwrap();
    assert!(crossing.await.unwrap_err().maybe_applied);
    assert!(propose(&group, 4, 0).await.is_err());

    drop(group);
    cluster.stop(0).await;
    cluster.restart(0).await;
    cluster.leader().await;
    assert_eq!(cluster.group(0).machine().0, [0, 1, 2]);
}

#[tokio::test]
async fn a_log_that_has_gone_quiet_shrinks_below_the_state() {
    let cluster = Cluster::found(1).await;
    let group = cluster.group(cluster.leader().await);
    // Ten bytes each: the state ends at 24 segments, and the log at more.
    let writes = (0..40_000).map(|number| propose(group, u64::MAX / 2 + 1 + number, 10));
    assert!(join_all(writes).await.iter().all(Result::is_ok));
    for _ in 0..30 {
        propose(group, 0, SEGMENT_BYTES).await.unwrap();
    }
    until("the log is short", || cluster.files(0, "log/0").len() <= 13).await;
}
