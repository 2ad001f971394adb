//! openraft's own tests of a storage implementation.

use std::sync::Arc;

use futures::future::BoxFuture;
use nearby_proto::cluster::NodeId;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::{
    raft::{
        GroupId, Machine, ReplicaId, Saving, Surroundings, Undecodable,
        applier::{Applier, Core},
        convoy::Convoy,
        group::Seat,
        log_store::LogStore,
    },
    storage::{DataDir, checkpoint::Shelf, log::Log, types::Types},
};

const GROUP: GroupId = 7;
const SEGMENT_BYTES: usize = 16 << 10;

/// The suite proposes no command and reaches no other node.
struct Nothing;

impl Machine for Nothing {
    type Command = ();
    type Reply = ();

    fn apply(&mut self, (): &(), _: u64) {}

    fn save(&self) -> Saving<Self> {
        Vec::new().into()
    }

    fn blank(&self) -> Self {
        Self
    }

    fn load(&mut self, _: &[u8]) -> Result<(), Undecodable> {
        Ok(())
    }
}

impl Surroundings for Nothing {
    fn now_ms(&self) -> u64 {
        1
    }

    fn dial(&self, _: NodeId) -> BoxFuture<'static, Result<Channel, String>> {
        unreachable!()
    }
}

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
        let seat = Seat::new(
            GROUP,
            Nothing,
            log.clone(),
            Convoy::new().0,
            Arc::new(Nothing),
        );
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
