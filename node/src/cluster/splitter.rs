//! Carries a split through on the controller: publish the finer map, drain, settle, fence.
//!
//! The metadata says which stage is due, and each may be run again from its start.

use std::{mem, sync::Arc, time::Duration};

use nearby_proto::model::Error;
use tokio::time::timeout;

use super::{Node, consult::unavailable, meta::Meta, metrics::METRICS};
use crate::shard::split;

const PAUSE: Duration = Duration::from_millis(500);

impl Node {
    pub(super) async fn keep_splitting(self: Arc<Self>) {
        let mut versions = self.meta.subscribe();
        loop {
            let group = self.register();
            let meta = versions.borrow_and_update().clone();
            if let Some(group) = group.filter(|_| meta.is_splitting()) {
                let mut leading = group.leading();
                let deposed = async { leading.wait_for(Option::is_none).await.is_ok() };
                tokio::select! {
                    advanced = self.advance_split(&meta) => if let Err(error) = advanced {
                        tracing::warn!(%error, "a split is held up, and will go on");
                    },
                    _ = deposed => {}
                }
            }
            timeout(PAUSE, versions.changed()).await.ok();
        }
    }

    async fn advance_split(&self, meta: &Meta) -> Result<(), Error> {
        let map = meta.map.clone();
        let cells = meta.splitting.len();
        if map.is_draining() {
            tracing::info!(cells, epoch = map.epoch(), "splitting cells");
            let drained = split::drain(self, map.clone()).await;
            drained.map_err(|failure| unavailable(failure.trouble))?;
        } else if cells > 0 {
            let fenced = split::fence(self, map.clone()).await;
            fenced.map_err(|failure| unavailable(failure.trouble))?;
        }
        self.edit(|next| {
            if next.map != map || next.splitting != meta.splitting {
                return Err(unavailable("another controller has gone on with it"));
            }
            if map.is_draining() {
                next.map = Arc::new(map.settled());
            } else if cells > 0 {
                next.splitting.clear();
            } else {
                next.map = Arc::new(map.split(next.planned_partition()));
                next.splitting = mem::take(&mut next.to_split);
            }
            Ok(())
        })
        .await?;
        if cells > 0 && !map.is_draining() {
            METRICS.cells_split.inc_by(cells as u64);
            tracing::info!(cells, epoch = map.epoch(), "a split has ended");
        }
        Ok(())
    }
}
