//! The log and the data directory across crashes and damage.

use std::{fs, path::Path, sync::Arc};

use nearby_proto::cluster::NodeId;
use openraft::{EntryPayload, LogIdOptionExt, storage::IOFlushed};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tempfile::TempDir;

use super::{
    DataDir, StorageError,
    log::Log,
    recovery::Recovered,
    segment::HEADER_BYTES,
    types::{Batch, Entry, GroupId, LeaderId, LogId, ReplicaId},
};

const SEGMENT_BYTES: usize = 2048;

fn log_id(index: u64) -> LogId {
    let node_id = ReplicaId::default();
    LogId::new(LeaderId { term: 1, node_id }, index)
}

fn entry(index: u64, ticket: u64, bytes: usize) -> Entry {
    let batch = Batch {
        ticket,
        time_ms: 0,
        count: 0,
        commands: vec![ticket as u8; bytes].into(),
    };
    Entry {
        log_id: log_id(index),
        payload: EntryPayload::Normal(batch),
    }
}

/// Each entry's index and ticket.
fn describe(entries: Vec<Entry>) -> Vec<(u64, u64)> {
    let describe = |entry: Entry| match entry.payload {
        EntryPayload::Normal(batch) => (entry.log_id.index, batch.ticket),
        _ => unreachable!("only batches are written"),
    };
    entries.into_iter().map(describe).collect()
}

fn close(log: Arc<Log>) {
    log.close();
    log.join();
}

fn recover(dir: &DataDir, group: GroupId) -> Result<Vec<(u64, u64)>, StorageError> {
    let entries = Recovered::scan(dir)?.entries(group, 0..u64::MAX, usize::MAX)?;
    Ok(describe(entries))
}

/// A closed log of `count` entries in group 0, each in a frame of its own.
async fn written(count: u64) -> (TempDir, DataDir, Vec<(u64, u64)>) {
    let temporary = TempDir::new().unwrap();
    let dir = DataDir::open(temporary.path()).unwrap();
    let log = Log::open(&dir, SEGMENT_BYTES).unwrap();
    log.create(0, 1, None).unwrap();
    for index in 0..count {
        log.flush().await.unwrap();
        (log.append(0, [entry(index, index + 1, 200)], IOFlushed::noop())).unwrap();
    }
    close(log);
    (temporary, dir, (0..count).map(|i| (i, i + 1)).collect())
}

fn is_damage_to<T>(outcome: &Result<T, StorageError>, file: &Path) -> bool {
    matches!(outcome, Err(StorageError::Damaged { path, .. }) if path == file)
}

#[tokio::test]
async fn random_changes_match_a_plain_list_across_reopenings() {
    let temporary = TempDir::new().unwrap();
    let dir = DataDir::open(temporary.path()).unwrap();
    let mut log = Log::open(&dir, SEGMENT_BYTES).unwrap();
    let mut random = SmallRng::seed_from_u64(1);
    let mut models = vec![Vec::<(u64, u64)>::new(); 3];
    for group in 0..3 {
        log.create(group, 1, None).unwrap();
    }
    for ticket in 0..1500 {
        let group = random.random_range(0..3);
        let model = &mut models[group as usize];
        let hard = log.hard_state(group).unwrap();
        let within = random.random_range(hard.purged.next_index()..=hard.end);
        match random.random_range(0..100) {
            0..4 => {
                log.update(group, |hard| hard.end = within).unwrap();
                model.retain(|&(index, _)| index < within);
            }
            4..14 => {
                let purge = log.update(group, |hard| {
                    hard.purged = Some(log_id(within));
                    hard.end = hard.end.max(within + 1);
                });
                purge.unwrap();
                model.retain(|&(index, _)| index > within);
            }
            14..16 => {
                close(log);
                log = Log::open(&dir, SEGMENT_BYTES).unwrap();
            }
            16..24 => {
                log.set_committed(group, Some(log_id(within)));
                log.flush().await.unwrap();
                log.tidy();
                log.tidy();
            }
            size => {
                let entry = entry(hard.end, ticket, if size == 99 { 5000 } else { size });
                log.append(group, [entry], IOFlushed::noop()).unwrap();
                model.push((hard.end, ticket));
            }
        }
        let read = log.read(group, 0..u64::MAX, usize::MAX).await.unwrap();
        assert_eq!(describe(read), *model, "after step {ticket}");
    }
    close(log);
    let segments = dir.segments().list().unwrap();
    assert!(segments[0] > 50 && segments.len() < 30, "{segments:?}");
}

#[tokio::test]
async fn a_flipped_bit_anywhere_is_reported_or_harmless() {
    let (_temporary, dir, entries) = written(12).await;
    let mut reported = 0;
    for segment in dir.segments().list().unwrap() {
        let path = dir.segments().path(segment);
        let sound = fs::read(&path).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        let put = |offset: usize, byte: u8| {
            std::os::unix::fs::FileExt::write_all_at(&file, &[byte], offset as u64).unwrap();
        };
        for (offset, &byte) in sound.iter().enumerate() {
            put(offset, byte ^ (1 << (offset % 8)));
            let outcome = recover(&dir, 0);
            if is_damage_to(&outcome, &path) {
                reported += 1;
            } else {
                assert_eq!(outcome.unwrap(), entries, "byte {offset} of {path:?}");
            }
            put(offset, byte);
        }
    }
    assert!(reported > 12 * 200);
}

#[tokio::test]
async fn a_torn_last_write_is_cut_and_the_log_goes_on() {
    let (_temporary, dir, entries) = written(3).await;
    let log = Recovered::scan(&dir).unwrap();
    let path = dir.segments().path(log.end.segment);
    let (start, end) = (log.last_frame.offset as usize, log.end.offset as usize);
    let sound = fs::read(&path).unwrap();
    // Any part of the frame may be missing. Its seal is only written afterwards.
    for lost in [
        start..end,
        start..start + 8,
        start + 8..end,
        end - 20..end - 10,
    ] {
        let mut torn = sound.clone();
        torn[lost].fill(0);
        torn[end..end + HEADER_BYTES].fill(0);
        fs::write(&path, torn).unwrap();
        assert_eq!(recover(&dir, 0).unwrap(), entries[..2]);

        let log = Log::open(&dir, SEGMENT_BYTES).unwrap();
        log.append(0, [entry(2, 9, 10)], IOFlushed::noop()).unwrap();
        close(log);
        assert_eq!(recover(&dir, 0).unwrap(), [(0, 1), (1, 2), (2, 9)]);
    }
}

#[tokio::test]
async fn a_missing_or_shortened_segment_is_damage() {
    let (_temporary, dir, _) = written(20).await;
    let segments = dir.segments().list().unwrap();
    assert!(segments.len() >= 3);
    for path in segments
        .into_iter()
        .map(|number| dir.segments().path(number))
    {
        let sound = fs::read(&path).unwrap();
        fs::write(&path, &sound[..100]).unwrap();
        assert!(is_damage_to(&recover(&dir, 0), &path));
        fs::remove_file(&path).unwrap();
        assert!(matches!(
            recover(&dir, 0),
            Err(StorageError::Damaged { .. })
        ));
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn a_directory_refuses_a_second_process_a_stranger_and_another_format() {
    let temporary = TempDir::new().unwrap();
    let path = temporary.path().join("data");
    let dir = DataDir::open(&path).unwrap();
    let id = dir.node_id();
    dir.bind_cluster(1).unwrap();
    assert!(matches!(
        DataDir::open(&path),
        Err(StorageError::Locked { .. })
    ));
    drop(dir);

    let dir = DataDir::open(&path).unwrap();
    assert_eq!(dir.node_id(), id);
    assert!(matches!(
        dir.bind_cluster(2),
        Err(StorageError::ForeignCluster { ours: 1, .. })
    ));
    drop(dir);
    assert!(matches!(
        DataDir::open(temporary.path()),
        Err(StorageError::NotOurs { .. })
    ));

    let identity = path.join("identity.json");
    let text = fs::read_to_string(&identity).unwrap();
    fs::write(&identity, text.replace("\"format\": 1", "\"format\": 2")).unwrap();
    assert!(matches!(
        DataDir::open(&path),
        Err(StorageError::NewerFormat { found: 2, .. })
    ));
    fs::write(
        &identity,
        text.replace("\"cluster_id\": 1", "\"cluster_id\": 3"),
    )
    .unwrap();
    assert!(is_damage_to(&DataDir::open(&path), &identity));
}

#[tokio::test]
async fn setting_aside_keeps_the_old_replicas_readable_and_changes_the_node_id() {
    let (temporary, dir, entries) = written(3).await;
    dir.bind_cluster(5).unwrap();
    dir.set_record(&vec![NodeId(3)]).unwrap();
    let old = dir.node_id();
    let dir = dir.set_aside().unwrap();
    assert_ne!(dir.node_id(), old);
    assert_eq!(dir.cluster_id(), Some(5));
    assert_eq!(dir.record().unwrap(), Some(vec![NodeId(3)]));
    assert_eq!(recover(&dir, 0).unwrap(), []);
    let aside = DataDir::open(&temporary.path().join(format!("aside-{old}"))).unwrap();
    assert_eq!(recover(&aside, 0).unwrap(), entries);
    assert_eq!(aside.record().unwrap(), Some(vec![NodeId(3)]));
}
