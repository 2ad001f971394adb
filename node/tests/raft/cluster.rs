//! Hosts on loopback with a network that can be cut, and a machine that lists what it was told.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use nearby_node::{
    raft::{Group, GroupId, Host, Machine, ReplicaId, Saving, Surroundings, Undecodable},
    storage::{DataDir, StorageError},
};
use nearby_proto::{cluster::NodeId, model::Consistency, shard::Failure};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{oneshot, watch},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint, Server, server::TcpIncoming};

pub const GROUP: GroupId = 7;
pub const SEGMENT_BYTES: usize = 16 << 10;
/// The machine panics when it applies this.
pub const POISON: u64 = u64::MAX;

/// The numbers, and whether they have been loaded and not yet settled.
#[derive(Default)]
pub struct List(pub Vec<u64>, bool);

impl Machine for List {
    /// A number, and padding that only the log holds.
    type Command = (u64, String);
    type Reply = usize;

    fn apply(&mut self, (number, _): &(u64, String), _: u64) -> usize {
        assert_ne!(*number, POISON, "a planned panic");
        self.0.push(*number);
        self.0.len()
    }

    fn save(&self) -> Saving<List> {
        let pages = self.0.chunks(50).map(postcard::to_vec);
        pages.collect::<Result<Vec<_>, _>>().unwrap().into()
    }

    fn blank(&self) -> List {
        List(Vec::new(), true)
    }

    fn settle(&mut self) {
        self.1 = false;
    }

    fn load(&mut self, page: &[u8]) -> Result<(), Undecodable> {
        self.0.extend(postcard::from_bytes::<Vec<u64>>(page)?);
        Ok(())
    }
}

pub fn propose(
    group: &Group<List>,
    number: u64,
    padding_bytes: usize,
) -> impl Future<Output = Result<usize, Failure>> + use<> {
    let (sender, reply) = oneshot::channel();
    let command = (number, "x".repeat(padding_bytes));
    group.propose(command, |outcome| drop(sender.send(outcome)));
    reply.map(Result::unwrap)
}

/// Appends the numbers one entry at a time, at 4 KiB each.
pub async fn append(group: &Group<List>, numbers: std::ops::Range<u64>) {
    for number in numbers {
        propose(group, number, 4 << 10).await.unwrap();
    }
}

pub async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = check() {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("timed out waiting until {what}");
}

pub async fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(())).await;
}

pub async fn until_holds(group: &Group<List>, end: u64) {
    let holds = || group.machine().0.iter().copied().eq(0..end);
    until("the replica holds every number", holds).await;
    assert!(!group.machine().1, "it is unsettled");
}

#[derive(Default)]
pub struct Net {
    addresses: Mutex<HashMap<NodeId, SocketAddr>>,
    /// The two ends of each connection that has been made.
    pub dialled: Mutex<Vec<[NodeId; 2]>>,
    /// Bytes to and from these nodes are held back.
    cut: watch::Sender<HashSet<NodeId>>,
}

impl Net {
    pub fn isolate(&self, node: NodeId) {
        self.cut.send_if_modified(|cut| cut.insert(node));
    }

    pub fn heal(&self) {
        self.cut.send_modify(HashSet::clear);
    }

    async fn relay(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, ends: [NodeId; 2]) {
        let (mut cut, mut buffer) = (self.cut.subscribe(), vec![0; 64 << 10]);
        while let Ok(read @ 1..) = from.read(&mut buffer).await {
            let is_open = |cut: &HashSet<NodeId>| !ends.iter().any(|end| cut.contains(end));
            drop(cut.wait_for(is_open).await);
            if to.write_all(&buffer[..read]).await.is_err() {
                return;
            }
        }
    }

    async fn dial(self: Arc<Self>, ends: [NodeId; 2]) -> Result<Channel, tonic::codegen::StdError> {
        let address = self.addresses.lock().get(&ends[1]).copied();
        let far = TcpStream::connect(address.ok_or("no address")?).await?;
        self.dialled.lock().push(ends);
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = Endpoint::new(format!("http://{}", listener.local_addr()?))?;
        tokio::spawn(async move {
            let (near, _) = listener.accept().await?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            let (near, far) = (near.into_split(), far.into_split());
            tokio::join!(
                self.relay(near.0, far.1, ends),
                self.relay(far.0, near.1, ends)
            );
            std::io::Result::Ok(())
        });
        Ok(endpoint.connect().await?)
    }
}

struct Place(Arc<Net>, NodeId);

impl Surroundings for Place {
    fn now_ms(&self) -> u64 {
        1
    }

    fn dial(&self, node: NodeId) -> BoxFuture<'static, Result<Channel, String>> {
        let dialled = self.0.clone().dial([self.1, node]);
        dialled
            .map(|result| result.map_err(|e| e.to_string()))
            .boxed()
    }
}

pub struct Node {
    pub host: Host,
    pub id: NodeId,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Node {
    pub async fn open(net: &Arc<Net>, path: &Path, cluster_id: u64) -> Result<Node, StorageError> {
        // The tasks of an earlier host let go of the directory a moment after it has stopped.
        let unlocked = || match DataDir::open(path) {
            Err(StorageError::Locked { .. }) => None,
            opened => Some(opened),
        };
        let dir = eventually("the directory is unlocked", unlocked).await?;
        dir.bind_cluster(cluster_id)?;
        let id = dir.node_id();
        let host = Host::open(dir, SEGMENT_BYTES, Arc::new(Place(net.clone(), id))).await?;
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        (net.addresses.lock()).insert(id, incoming.local_addr().unwrap());
        let (router, incoming) = (
            Server::builder().add_service(host.service()),
            incoming.with_nodelay(Some(true)),
        );
        // Dropping this ends the connections too, which hold the host.
        let (alive, dropped) = oneshot::channel::<()>();
        let serve = router.serve_with_incoming_shutdown(incoming, dropped.map(drop));
        let serve = tokio::spawn(serve);
        let _server = AbortOnDropHandle::new(tokio::spawn(async move {
            let _alive = alive;
            serve.await.unwrap()
        }));
        Ok(Node { host, id, _server })
    }

    pub fn replica(&self, incarnation: u64) -> ReplicaId {
        let node = self.id;
        ReplicaId { node, incarnation }
    }

    pub async fn start(&self, incarnation: u64, founders: &[ReplicaId]) -> Group<List> {
        let started = (self.host).start(GROUP, incarnation, List::default(), founders);
        started.await.unwrap()
    }
}

/// One group, on every node.
pub struct Cluster {
    pub net: Arc<Net>,
    pub dirs: Vec<TempDir>,
    running: Vec<Option<(Node, Group<List>)>>,
}

impl Cluster {
    pub async fn found(size: usize) -> Cluster {
        let net = Arc::<Net>::default();
        let dirs: Vec<_> = (0..size).map(|_| TempDir::new().unwrap()).collect();
        let mut nodes = Vec::new();
        for dir in &dirs {
            nodes.push(Node::open(&net, dir.path(), 1).await.unwrap());
        }
        let founders: Vec<_> = nodes.iter().map(|node| node.replica(1)).collect();
        let mut running = Vec::new();
        for node in nodes {
            let group = node.start(1, &founders).await;
            running.push(Some((node, group)));
        }
        Cluster { net, dirs, running }
    }

    pub fn node(&self, at: usize) -> &Node {
        &self.running[at].as_ref().unwrap().0
    }

    pub fn group(&self, at: usize) -> &Group<List> {
        &self.running[at].as_ref().unwrap().1
    }

    /// The replicas that would serve a read under their lease.
    pub fn serving(&self) -> Vec<usize> {
        let serves = |&at: &usize| {
            self.running[at].is_some() && self.group(at).is_readable(Consistency::Lease)
        };
        (0..self.running.len()).filter(serves).collect()
    }

    pub async fn leader(&self) -> usize {
        eventually("there is a leader", || self.serving().pop()).await
    }

    pub async fn stop(&mut self, at: usize) {
        let (node, _) = self.running[at].take().unwrap();
        node.host.stop().await;
    }

    pub async fn open(&self, at: usize) -> Result<Node, StorageError> {
        Node::open(&self.net, self.dirs[at].path(), 1).await
    }

    pub async fn restart(&mut self, at: usize) {
        let node = self.open(at).await.unwrap();
        let group = node.start(1, &[]).await;
        self.running[at] = Some((node, group));
    }

    /// The files of a node whose paths within its directory start with `prefix`, in order.
    pub fn files(&self, at: usize, prefix: &str) -> Vec<PathBuf> {
        let root = self.dirs[at].path();
        let prefix = root.join(prefix).display().to_string();
        let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter();
        let paths = entries.flatten().map(walkdir::DirEntry::into_path);
        let is_wanted = |path: &PathBuf| path.display().to_string().starts_with(&prefix);
        paths
            .filter(|path| path.is_file() && is_wanted(path))
            .collect()
    }

    /// Waits until a node's log no longer has its first segments.
    pub async fn until_purged(&self, at: usize) {
        until("the log is purged", || {
            self.files(at, "log/000000000").len() < 5 && !self.files(at, "log/0").is_empty()
        })
        .await;
    }
}

pub fn flip_a_bit(path: &Path, offset: usize) {
    let mut content = std::fs::read(path).unwrap();
    content[offset] ^= 4;
    std::fs::write(path, content).unwrap();
}
