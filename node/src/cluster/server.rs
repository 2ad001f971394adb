//! A node's life in one process: open the data directory, enter a cluster, run, stop.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use futures::future::BoxFuture;
use nearby_link::{Answers, Dialer, Link};
use nearby_proto::cluster::NodeId;
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::Channel};

use super::{
    Node, Settings, StartError,
    consult::{Question, encode, unavailable},
    entry::{self, Introduction},
    time::Timekeeper,
};
use crate::{
    raft::{Host, Surroundings},
    storage::{DataDir, StorageError},
};

/// An open data directory, and the node that runs on it once it is [`start`](Self::start)ed.
pub struct Server {
    settings: Settings,
    dir: DataDir,
    host: Host,
    door: Arc<Door>,
    outside: Arc<Outside>,
    stop: CancellationToken,
}

/// What answers on the node's port.
struct Door {
    introduction: Introduction,
    /// With its cluster's id.
    node: OnceLock<(u64, Arc<Node>)>,
}

/// What Raft needs of the cluster.
struct Outside {
    time: Arc<Timekeeper>,
    dialer: Dialer,
    link: OnceLock<Weak<Link>>,
}

impl Server {
    /// Locks the data directory and recovers its log.
    pub async fn open(settings: Settings) -> Result<Self, StartError> {
        let dir = DataDir::open(&settings.data_dir)?;
        Self::open_in(dir, settings).await
    }

    async fn open_in(mut dir: DataDir, settings: Settings) -> Result<Self, StartError> {
        let meta = entry::recall(&dir, &settings)?;
        let network = settings.network.as_ref();
        let outside = Arc::new(Outside {
            time: Arc::new(Timekeeper::new()),
            dialer: network.map(|n| n.dialer.clone()).unwrap_or_default(),
            link: OnceLock::new(),
        });
        let has_copies = meta
            .as_ref()
            .is_some_and(|meta| meta.replication > 1 && meta.nodes.len() > 1);
        let open =
            |dir: &DataDir| Host::open(dir.clone(), settings.log_segment_bytes, outside.clone());
        let host = match open(&dir).await {
            Err(error @ StorageError::Damaged { .. }) if has_copies => {
                tracing::error!(%error, "setting the data aside, to join as a new node");
                dir = dir.set_aside()?;
                open(&dir).await?
            }
            opened => opened?,
        };
        let door = Arc::new(Door {
            introduction: Introduction::new(dir.node_id(), &settings, meta),
            node: OnceLock::new(),
        });
        Ok(Self {
            settings,
            dir,
            host,
            door,
            outside,
            stop: CancellationToken::new(),
        })
    }

    /// The gRPC services of the node's port. Serve them before `start`: founders ask each other.
    pub fn routes(&self) -> Routes {
        let link = nearby_link::service(self.door.clone(), self.stop.clone());
        Routes::new(link).add_service(self.host.service())
    }

    /// Founds, joins or returns to a cluster, which may take until the seeds are up. Call it once.
    pub async fn start(&self) -> Result<Arc<Node>, StartError> {
        let me = &self.door.introduction;
        let meta = entry::enter(me, &self.dir, &self.settings).await?;
        // A node whose disk is full must still be able to return.
        if me.meta.is_none() || self.dir.cluster_id().is_none() {
            entry::save(&self.dir, &self.settings, meta.clone()).await?;
        }
        let cluster_id = meta.cluster_id;
        let (dir, host, time) = (
            self.dir.clone(),
            self.host.clone(),
            self.outside.time.clone(),
        );
        let node = Node::new(self.settings.clone(), dir, host, time, meta);
        tracing::info!(cluster = format!("{cluster_id:016x}"), node = %node.id, "starting");
        self.outside.link.get_or_init(|| Arc::downgrade(&node.link));
        self.door.node.get_or_init(|| (cluster_id, node.clone()));
        node.run(me.meta.as_ref().map_or(0, |stored| stored.version));
        Ok(node)
    }

    /// Stops every replica and closes the log. [`Node::hand_over`] should come first.
    pub async fn stop(&self) {
        self.stop.cancel();
        if let Some((_, node)) = self.door.node.get() {
            node.stop().await;
        }
        self.host.stop().await;
    }

    /// After `stop`, sets the data aside and opens the directory as a new node of its cluster.
    pub async fn renew(self) -> Result<Self, StartError> {
        tracing::warn!("this node has been removed; setting its data aside, to join as a new one");
        Self::open_in(self.dir.set_aside()?, self.settings).await
    }
}

impl Answers for Door {
    type Member = Node;
    type Question = Question;
    type Answer = Bytes;

    fn member(&self) -> Option<(u64, Arc<Node>)> {
        self.node.get().cloned()
    }

    async fn consult(&self, question: Question) -> Bytes {
        match (self.node.get(), question) {
            (Some((_, node)), question) => node.answer(question).await,
            (None, Question::Introduce) => encode(Ok(&self.introduction)),
            (None, _) => encode::<()>(Err(unavailable("it has not joined a cluster yet"))),
        }
    }
}

impl Surroundings for Outside {
    fn now_ms(&self) -> u64 {
        self.time.clock.now_ms()
    }

    fn dial(&self, node: NodeId) -> BoxFuture<'static, Result<Channel, String>> {
        let link = self.link.get().and_then(Weak::upgrade);
        let address = link.and_then(|link| link.address(node));
        let dialer = self.dialer.clone();
        Box::pin(async move { dialer.connect(&address.ok_or("it is not a member")?).await })
    }
}
