//! Carries a checkpoint to another node, page by page, on a connection of its own.
//!
//! The receiver checks the pages and writes them as a checkpoint before Raft hears of it, so a
//! snapshot that is cut off, damaged or out of date changes nothing.

use std::{io, sync::Arc};

use nearby_proto::{fault, pb::cluster::RaftFrame};
use openraft::raft::SnapshotResponse;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    applier::{Core, Snapshot},
    blocking,
    member::Member,
    metrics::METRICS,
    network::Connection,
    wire::{Framing, Heading, Request},
};
use crate::storage::{
    StorageError,
    checkpoint::{Checkpoint, Digest},
    types::{Types, Vote},
};

const PAGES_AHEAD: usize = 8;

pub async fn send(
    connection: &Connection,
    vote: Vote,
    checkpoint: Arc<Checkpoint>,
) -> Result<SnapshotResponse<Types>, Status> {
    let Connection {
        core,
        peers,
        peer,
        to,
    } = connection;
    let _turn = peer.snapshot_turn.acquire().await;
    let ready = peers.ask(peer, *to, Request::Ready);
    ready.await.map_err(Status::unavailable)?;
    let transfer = async {
        let (mut client, framing) = peers.connect(to.replica.node).await?;
        let heading = framing.encode(&Heading {
            to: *to,
            vote,
            progress: checkpoint.progress().clone(),
            digest: checkpoint.digest(),
        });
        let (frames, body) = mpsc::channel(PAGES_AHEAD);
        frames.send(heading).await.ok();
        let source = core.clone();
        tokio::task::spawn_blocking(move || feed(&source, &checkpoint, framing, &frames));
        let reply = client.install(ReceiverStream::new(body)).await?;
        framing.decode(reply.into_inner())
    };
    let response = tokio::select! {
        response = transfer => response?,
        () = peer.broken() => return Err(Status::unavailable("the peer stopped answering")),
    };
    core.checkpoints.note_sending();
    METRICS.snapshots_sent.inc();
    tracing::info!(group = to.group, to = %to.replica, "sent a snapshot");
    Ok(response)
}

fn feed(core: &Core, checkpoint: &Checkpoint, framing: Framing, frames: &mpsc::Sender<RaftFrame>) {
    let read = core.checkpoints.shelf().read(checkpoint, |page| {
        core.checkpoints.note_sending();
        let sent = frames.blocking_send(framing.frame(page.to_vec()));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    });
    if let Err(error @ StorageError::DamagedCheckpoint { .. }) = read {
        tracing::error!(%error, "writing a new checkpoint from memory");
        core.checkpoints.note_damage();
    }
}

pub async fn receive(
    member: &Member,
    heading: Heading,
    framing: Framing,
    mut frames: Streaming<RaftFrame>,
) -> Result<SnapshotResponse<Types>, Status> {
    let mut pages = Vec::new();
    while let Some(frame) = frames.message().await? {
        pages.push(framing.body(frame)?.to_vec());
    }
    let meta = heading.progress.meta.clone();
    let shelf = member.core.checkpoints.shelf().clone();
    let checkpoint = blocking(move || {
        if Digest::of(&pages) != heading.digest {
            return Err(Status::data_loss("the snapshot is cut off or damaged"));
        }
        let written = shelf.write(heading.progress, pages);
        written.map_err(|error| Status::unavailable(error.to_string()))
    });
    let snapshot = Arc::new(checkpoint.await?);
    fault::crash_point("snapshot-received");
    let installed = (member.raft).install_full_snapshot(heading.vote, Snapshot { meta, snapshot });
    let response = installed.await.map_err(|fatal| {
        member.died(&fatal);
        Status::unavailable(fatal.to_string())
    })?;
    METRICS.snapshots_received.inc();
    Ok(response)
}
