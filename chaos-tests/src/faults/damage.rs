//! Faults that change a stopped node's files. They read the formats of `docs/storage.md`.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nearby_proto::cluster::NodeId;
use rand::{RngExt, seq::IndexedRandom};

use super::Scene;
use crate::{
    check::{Breach, Violation},
    cluster::Node,
    traffic,
};

const HEADER_BYTES: usize = 16;

/// The frames of one segment of a log.
struct Segment {
    path: PathBuf,
    number: u32,
    node: NodeId,
    /// Each with its header.
    frames: Vec<Range<usize>>,
    is_last: bool,
}

/// Leaves half a frame at the end of the log. The node must cut it off, and stay who it is.
pub async fn tear_log(scene: &mut Scene<'_>) -> Result<String> {
    let node = scene.leader();
    node.kill().await?;
    let last = segments(scene, node)?.pop().context("no log")?;
    let end = last.frames.last().map_or(0, |frame| frame.end);
    let mut body = vec![0; scene.rng.random_range(2..2000)];
    scene.rng.fill(&mut body[..]);
    let frame = [&last.header(end, b'F', &body), &body[..]].concat();
    let file = File::options().write(true).open(&last.path)?;
    // A node makes room for a frame and its seal before it writes them.
    let room = (end + frame.len() + HEADER_BYTES) as u64;
    file.set_len(room.max(file.metadata()?.len()))?;
    let written = scene.rng.random_range(4..frame.len() - 1);
    file.write_all_at(&frame[..written], end as u64)?;

    scene.cluster.start_node(node)?;
    let status = scene.cluster.healthy().await?;
    let kept = node.find(&status).is_some_and(|now| now.id == last.node);
    let summary = format!("{:?} took a torn tail for damage", node.party);
    ensure!(kept, Violation::new(Breach::NoRecovery, summary));
    let (party, whole) = (node.party, frame.len());
    Ok(format!("{party:?}, {written} of {whole} bytes"))
}

/// Flips a bit in a frame that has another behind it, and so was surely complete.
pub async fn flip_log(scene: &mut Scene<'_>) -> Result<String> {
    scene.cluster.settled().await?;
    let node = scene.leader();
    node.kill().await?;
    let segments = segments(scene, node)?;
    let mut frames = Vec::new();
    for segment in &segments {
        frames.extend(segment.frames.iter().map(|frame| (&segment.path, frame)));
    }
    // A lone frame has its seal behind it.
    frames.truncate(frames.len().max(2) - 1);
    let (path, frame) = *frames.choose(&mut scene.rng).context("no frame")?;
    flip(scene, node, path, frame.clone()).await
}

pub async fn flip_checkpoint(scene: &mut Scene<'_>) -> Result<String> {
    let (cluster, node) = (scene.cluster, scene.leader());
    let hasty = cluster.client.with_timeout(Duration::from_secs(1));
    let exists = async || {
        traffic::ballast(&hasty).await?;
        let status = hasty.status().await?;
        ensure!(status.settled, "replicas are still moving");
        ensure!(!checkpoints(node)?.is_empty(), "there is none");
        Ok(())
    };
    cluster.until("a checkpoint", exists).await?;
    node.kill().await?;
    let checkpoints = checkpoints(node)?;
    let checkpoint = checkpoints.choose(&mut scene.rng);
    let mut files = list(checkpoint.context("no checkpoint")?)?;
    files.retain(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0));
    let file = files.choose(&mut scene.rng).context("no file")?;
    flip(scene, node, file, 0..file.metadata()?.len() as usize).await
}

/// Flips a bit. The node must name the file, and the cluster must replace what was in it.
async fn flip(
    scene: &mut Scene<'_>,
    node: &Node,
    path: &Path,
    within: Range<usize>,
) -> Result<String> {
    let mut content = fs::read(path)?;
    let offset = scene.rng.random_range(within);
    content[offset] ^= 1 << scene.rng.random_range(0..8);
    fs::write(path, content)?;

    let (cluster, logged) = (scene.cluster, node.log().len());
    cluster.start_node(node)?;
    let name = path.strip_prefix(&node.data_dir)?.display().to_string();
    let named = async || {
        ensure!(node.log()[logged..].contains(&name), "none names {name}");
        Ok(())
    };
    cluster.until("a message about the damage", named).await?;
    cluster.settled().await?;
    Ok(format!("{:?}, byte {offset} of {name}", node.party))
}

/// The newest checkpoint of each replica. They are named `<group>-<incarnation>-<serial>`.
fn checkpoints(node: &Node) -> Result<Vec<PathBuf>> {
    let parse = |path: PathBuf| {
        let (replica, serial) = path.file_name()?.to_str()?.rsplit_once('-')?;
        Some((replica.to_owned(), serial.parse::<u64>().ok()?, path))
    };
    let paths = list(&node.data_dir.join("checkpoints"))?;
    let mut found: Vec<_> = paths.into_iter().filter_map(parse).collect();
    found.sort_by(|a, b| b.cmp(a));
    found.dedup_by(|older, newer| older.0 == newer.0);
    Ok(found.into_iter().map(|(.., path)| path).collect())
}

fn segments(scene: &Scene<'_>, node: &Node) -> Result<Vec<Segment>> {
    let id = node.find(&scene.status).context("it was down")?.id;
    let mut segments: Vec<Segment> = Vec::new();
    for path in list(&node.data_dir.join("log"))? {
        let number = path
            .file_stem()
            .and_then(|stem| stem.to_str()?.parse().ok());
        if let Some(number) = number.filter(|_| segments.last().is_none_or(|s| !s.is_last)) {
            segments.push(Segment::read(path, number, id)?);
        }
    }
    let understood = segments.first().is_some_and(|s| !s.frames.is_empty());
    ensure!(understood, "the log's format has changed");
    Ok(segments)
}

impl Segment {
    fn read(path: PathBuf, number: u32, node: NodeId) -> Result<Self> {
        let content = fs::read(&path)?;
        let mut segment = Self {
            path,
            number,
            node,
            frames: Vec::new(),
            is_last: true,
        };
        let mut at = 0;
        while let Some((header, rest)) = content[at..].split_at_checked(HEADER_BYTES) {
            let length = u32::from_le_bytes(header[4..8].try_into()?) as usize;
            let body = rest.get(..length);
            if body.is_none_or(|body| header != segment.header(at, b'F', body)) {
                segment.is_last = header != segment.header(at, b'E', &[]);
                break;
            }
            segment.frames.push(at..at + HEADER_BYTES + length);
            at += HEADER_BYTES + length;
        }
        Ok(segment)
    }

    fn header(&self, at: usize, kind: u8, body: &[u8]) -> Vec<u8> {
        let words = |words: &[u32]| words.iter().flat_map(|w| w.to_le_bytes()).collect();
        let sizes: Vec<u8> = words(&[body.len() as u32, crc32fast::hash(body)]);
        let head = [b"nby".as_slice(), &[kind], &sizes].concat();
        let place: Vec<u8> = words(&[self.number, at as u32]);
        let covered = [&self.node.0.to_le_bytes()[..], &place, &head].concat();
        [head, words(&[crc32fast::hash(&covered)])].concat()
    }
}

fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
