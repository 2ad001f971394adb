//! openraft's own tests of a storage implementation.

use std::sync::Arc;

use nearby_proto::cluster::NodeId;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::cluster::{GROUP, List, Place, SEGMENT_BYTES};
use crate::{
    raft::{
        ReplicaId,
        applier::{Applier, Core},
        convoy::Convoy,
        group::Seat,
        log_store::LogStore,
    },
    storage::{DataDir, checkpoint::Shelf, log::Log, types::Types},
};

impl From<u64> for ReplicaId {
    fn from(node: u64) -> ReplicaId {
        let (node, incarnation) = (NodeId(node), 0);
        ReplicaId { node, incarnation }
    }
}

struct Stores;

struct Guard(
    Arc<Log>,
    #[expect(dead_code, reason = "removed when dropped")] TempDir,
);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.close();
        self.0.join();
    }
}

impl StoreBuilder<Types, LogStore, Applier, Guard> for Stores {
    async fn build(&self) -> Result<(Guard, LogStore, Applier), openraft::StorageError<Types>> {
        let temporary = TempDir::new().unwrap();
        let dir = DataDir::open(temporary.path()).unwrap();
        let log = Log::open(&dir, SEGMENT_BYTES).unwrap();
        Shelf::sweep(&dir, &[]).unwrap();
        log.create(GROUP, 0, None).unwrap();
        let place = Arc::new(Place(Arc::default(), NodeId(0)));
        let seat = Seat::new(GROUP, List::default(), log.clone(), Convoy::new().0, place);
        let core = Core::new(
            GROUP,
            0.into(),
            log.clone(),
            seat,
            Shelf::new(dir, GROUP, 0),
        );
        Ok((Guard(log, temporary), LogStore(core.clone()), Applier(core)))
    }
}

#[tokio::test]
async fn the_log_and_the_machine_pass() {
    Suite::test_all(Stores).await.unwrap();
}
