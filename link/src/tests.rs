//! A link against scripted nodes, over real sockets.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use nearby_geo::Partition;
use nearby_proto::{
    cluster::{Cluster, NodeId, Order, Pending, Progress, Status},
    map::{CellMap, Homes, ShardId},
    model::{Consistency, Id},
    shard::{Answer, Call, Command, Failure, Read, Reply, Request, Shards, Trouble},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Server, server::TcpIncoming};

use crate::{Answers, Dialer, Greeting, Hello, Link, Local, Roster, service};

const CLUSTER: u64 = 77;
const SHARD: ShardId = ShardId(0);

/// Holds both shards. It answers with its own id while it leads, unless it is told to hang.
struct Scripted {
    id: NodeId,
    roster: Roster,
    /// 0 while it does not lead.
    term: AtomicU64,
    hanging: Mutex<Option<Vec<oneshot::Sender<Answer>>>>,
    stop: CancellationToken,
}

fn map() -> Arc<CellMap> {
    let homes = Homes { shards: 2, salt: 0 };
    Arc::new(CellMap::new(homes, Partition::default()))
}

impl Local for Scripted {
    fn id(&self) -> NodeId {
        self.id
    }

    fn wall_ms(&self) -> u64 {
        0
    }

    fn greet(&self, _: &Hello) -> Greeting {
        let term = Some(self.term.load(Relaxed)).filter(|&term| term > 0);
        Greeting {
            node: self.id,
            cluster_id: CLUSTER,
            roster: Some(self.roster.clone()),
            map: Some(map()),
            shards: vec![(SHARD, term), (ShardId(1), term)],
            cluster_ms: Some(1_000_000),
            ..Greeting::default()
        }
    }

    fn call(&self, _: ShardId, request: Request, _: Instant) -> Call {
        if let Some(held) = &mut *self.hanging.lock() {
            let (sender, call) = Call::pending();
            held.push(sender);
            return call;
        }
        Call::ready(match request {
            _ if self.term.load(Relaxed) == 0 && !request.is_stale_read() => {
                Err(Failure::refused(Trouble::NotLeader(None)))
            }
            Request::Read(_, Read::Collections { limit, .. }) => {
                Ok(Reply::Ids(vec![Id::from(&[7; 4000][..]); limit as usize]))
            }
            _ => Ok(Reply::Received(self.id.0)),
        })
    }

    fn hear(&self, _: &Greeting) {}
}

impl Cluster for Scripted {
    fn status(&self, _: Instant) -> Pending<'_, Status> {
        if let Some(held) = &mut *self.hanging.lock() {
            held.push(Call::pending().0);
            return Box::pin(std::future::pending());
        }
        Box::pin(async { Ok(Status::default()) })
    }

    fn audit(&self, deadline: Instant) -> Pending<'_, Status> {
        self.status(deadline)
    }

    fn administer(&self, _: Order, _: Instant) -> Pending<'_, Progress> {
        Box::pin(async { Ok(Progress::default()) })
    }

    fn is_ready(&self) -> bool {
        true
    }
}

impl Answers for Arc<Scripted> {
    type Member = Scripted;
    type Question = ();
    type Answer = ();

    fn member(&self) -> Option<(u64, Arc<Scripted>)> {
        Some((CLUSTER, self.clone()))
    }

    async fn consult(&self, (): ()) {}
}

/// Two nodes, of which the first leads, and a link that was given only the second as a seed.
async fn start() -> (Arc<Link>, [Arc<Scripted>; 2]) {
    let sockets = [1, 2].map(|id| {
        let socket = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        (NodeId(id), socket.with_nodelay(Some(true)))
    });
    let addresses = sockets.iter();
    let addresses = addresses.map(|(id, socket)| (*id, socket.local_addr().unwrap().to_string()));
    let roster = Roster {
        version: 1,
        nodes: addresses.collect(),
    };
    let nodes = sockets.map(|(id, socket)| {
        let node = Arc::new(Scripted {
            id,
            roster: roster.clone(),
            term: AtomicU64::new(2 - id.0),
            hanging: Mutex::new(None),
            stop: CancellationToken::new(),
        });
        let service = service(Arc::new(node.clone()), node.stop.clone());
        let stopped = node.stop.clone().cancelled_owned();
        tokio::spawn(Server::builder().serve_with_incoming_shutdown(service, socket, stopped));
        node
    });
    let seeds = vec![roster.nodes[1].1.clone()];
    let link = Link::connect(seeds, None, Dialer::default()).await;
    until(|| link.greetings().len() == 2).await;
    (link, nodes)
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(2)).await;
    }
}

fn change(link: &Link, within: Duration) -> Call {
    link.call(SHARD, Command::Fence(map()).into(), Instant::now() + within)
}

fn read(link: &Link, consistency: Consistency, read: Read) -> Call {
    link.call(
        SHARD,
        Request::Read(consistency, read),
        Instant::now() + LONG,
    )
}

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);

async fn hang(node: &Scripted, send: impl FnOnce() -> Call) -> Call {
    *node.hanging.lock() = Some(Vec::new());
    let call = send();
    until_hanging(node).await;
    call
}

async fn until_hanging(node: &Scripted) {
    until(|| {
        node.hanging
            .lock()
            .as_ref()
            .is_some_and(|held| !held.is_empty())
    })
    .await;
}

#[tokio::test]
async fn finds_the_leader_and_follows_it() {
    let (link, [first, second]) = start().await;
    assert!(matches!(change(&link, LONG).await, Ok(Reply::Received(1))));
    assert!(link.is_ready() && link.now_ms() >= 1_000_000);
    first.term.store(0, Relaxed);
    let call = change(&link, LONG);
    until(|| link.routes[0].has_parked()).await;
    second.term.store(2, Relaxed);
    assert!(matches!(call.await, Ok(Reply::Received(2))));
}

#[tokio::test]
async fn leaves_a_hanging_leader_for_one_of_a_later_term() {
    let (link, [first, second]) = start().await;
    let call = hang(&first, || change(&link, LONG)).await;
    second.term.store(2, Relaxed);
    assert!(matches!(call.await, Ok(Reply::Received(2))));
}

#[tokio::test]
async fn a_change_is_in_doubt_only_if_a_sending_went_unanswered() {
    let (link, [first, _second]) = start().await;
    let unanswered = hang(&first, || change(&link, 10 * SHORT)).await;
    first.stop.cancel();
    until(|| link.greetings().len() == 1).await;
    let never_sent = change(&link, SHORT).await.unwrap_err();
    assert_eq!(never_sent, Failure::refused(Trouble::NotLeader(None)));
    assert!(unanswered.await.unwrap_err().maybe_applied);
}

#[tokio::test]
async fn a_hanging_node_fails_requests_at_their_deadline() {
    let (link, [first, _second]) = start().await;
    let call = hang(&first, || change(&link, 5 * SHORT)).await;
    assert_eq!(call.await.unwrap_err(), Failure::unknown(Trouble::TimedOut));
}

#[tokio::test]
async fn a_slow_read_holds_up_no_later_request() {
    let (link, [first, _second]) = start().await;
    let ask = || read(&link, Consistency::Lease, Read::Progress);
    let slow = hang(&first, ask).await;
    let held = first.hanging.lock().take().unwrap();
    assert!(matches!(ask().await, Ok(Reply::Received(1))));
    held.into_iter()
        .for_each(|h| h.send(Ok(Reply::Done)).unwrap());
    assert!(matches!(slow.await, Ok(Reply::Done)));
}

#[tokio::test]
async fn an_operator_is_passed_on_when_its_node_is_cut_off() {
    let (link, [first, _second]) = start().await;
    *first.hanging.lock() = Some(Vec::new());
    let cut_off = async {
        until_hanging(&first).await;
        first.stop.cancel();
    };
    let (status, ()) = tokio::join!(link.status(Instant::now() + LONG), cut_off);
    status.unwrap();
}

#[tokio::test]
async fn stale_reads_need_no_leader() {
    let (link, [first, _second]) = start().await;
    first.stop.cancel();
    until(|| link.greetings().len() == 1).await;
    let answer = read(&link, Consistency::Stale, Read::Progress).await;
    assert!(matches!(answer, Ok(Reply::Received(2))));
    assert!(!link.is_ready());
}

#[tokio::test]
async fn a_reply_may_be_larger_than_any_grpc_message() {
    let (link, _nodes) = start().await;
    let (after, limit) = (None, 3000);
    let answer = read(
        &link,
        Consistency::Lease,
        Read::Collections { after, limit },
    )
    .await;
    assert!(matches!(answer, Ok(Reply::Ids(ids)) if ids.len() == 3000));
}

#[tokio::test]
async fn a_node_refuses_callers_of_another_cluster() {
    let (link, [first, _second]) = start().await;
    let address = link.address(first.id).unwrap();
    let mut remote = Dialer::default().reach(&address, Some(5)).await.unwrap();
    let cause = remote.greet(&Hello::default()).await.unwrap_err();
    assert!(
        cause.contains("belongs to cluster 000000000000004d"),
        "{cause}"
    );
}
