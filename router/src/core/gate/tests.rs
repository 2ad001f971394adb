//! The gate in front of shards that answer only when told to.

use futures::{FutureExt, future::BoxFuture};
use nearby_geo::{Partition, Point};
use nearby_proto::{
    cluster::Pending,
    map::{CellMap, Homes, ShardId},
    model::{Origin, Query, Region},
    shard::{Answer, Call, Request},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::*;

/// Holds every call until it is dropped from the list, which fails it.
struct Stalled {
    map: Arc<CellMap>,
    calls: Mutex<Vec<oneshot::Sender<Answer>>>,
}

impl Shards for Stalled {
    fn call(&self, _: ShardId, _: Request, _: Instant) -> Call {
        let (answer, call) = Call::pending();
        self.calls.lock().push(answer);
        call
    }

    fn map(&self) -> Arc<CellMap> {
        self.map.clone()
    }

    fn learn(&self, _: Arc<CellMap>) {}

    fn now_ms(&self) -> u64 {
        0
    }

    fn leader_address(&self, _: ShardId) -> String {
        String::new()
    }
}

impl Cluster for Stalled {
    fn status(&self, _: Instant) -> Pending<'_, Status> {
        async { Ok(Status::default()) }.boxed()
    }

    fn audit(&self, deadline: Instant) -> Pending<'_, Status> {
        self.status(deadline)
    }

    fn administer(&self, _: Order, _: Instant) -> Pending<'_, Progress> {
        async { Ok(Progress::default()) }.boxed()
    }

    fn is_ready(&self) -> bool {
        true
    }
}

fn router(policy: Policy) -> (Router, Arc<Stalled>) {
    let partition = Partition::new("h3:4".parse().unwrap()).unwrap();
    let stalled = Arc::new(Stalled {
        map: CellMap::new(Homes { shards: 1, salt: 0 }, partition).into(),
        calls: Mutex::default(),
    });
    let router = Router::with_policy(stalled.clone(), stalled.clone(), policy);
    (router, stalled)
}

fn holder(grant: &str) -> (Router, Arc<Stalled>) {
    const SECRET: &str = "0123456789abcdef";
    let (role, options) = grant.split_once(' ').unwrap_or((grant, ""));
    let (router, stalled) = router(Policy {
        tokens: Some(format!("app {role} {SECRET} {options}").parse().unwrap()),
        ..Policy::default()
    });
    assert_eq!(refusal(read(&router)), Some(ErrorKind::Unauthenticated));
    (router.login(Some(SECRET)).unwrap(), stalled)
}

type Asking<'a> = BoxFuture<'a, Result<(), Error>>;

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn here() -> Point {
    Point::new(48.85, 2.35).unwrap()
}

fn search(router: &Router, radius_m: f64, deadline: Instant) -> Asking<'_> {
    let search = Search {
        query: Query {
            from: Some(Origin::Point(here())),
            region: Region::Radius { radius_m },
            ..Query::all("cabs")
        },
        ..Search::default()
    };
    async move { router.search(search, deadline).await.map(drop) }.boxed()
}

fn read(router: &Router) -> Asking<'_> {
    search(router, 300.0, soon())
}

fn dear_read(router: &Router) -> Asking<'_> {
    search(router, 2e7, soon())
}

fn write(router: &Router) -> Asking<'_> {
    let writes = vec![Write::put("cabs", "ada", here())];
    async { router.write(writes, None, soon()).await.remove(0).map(drop) }.boxed()
}

/// Why the request is turned away at once, if it is.
fn refusal<T>(request: impl Future<Output = Result<T, Error>>) -> Option<ErrorKind> {
    Some(request.now_or_never()?.err()?.kind())
}

fn stalled(mut request: Asking<'_>) -> Asking<'_> {
    assert!((&mut request).now_or_never().is_none());
    request
}

#[test]
fn each_role_allows_its_own_operations_and_those_below() {
    for (grant, expected) in [
        ("read", "read status"),
        ("write", "read write drop status"),
        ("admin", "read write drop status memos audit slow"),
        ("admin collections=cab*", "read write drop"),
        ("admin collections=vans", ""),
    ] {
        let (router, _) = &holder(grant);
        let dropped = router.drop_collection("cabs".into(), None, soon());
        let refusals = [
            ("read", refusal(read(router))),
            ("write", refusal(write(router))),
            ("drop", refusal(dropped)),
            ("status", refusal(router.status(soon()))),
            ("memos", refusal(router.memos(None, 1, soon()))),
            ("audit", refusal(router.audit(soon()))),
            ("slow", refusal(async { router.slow_log() })),
        ];
        let allowed = refusals
            .iter()
            .filter(|r| r.1 != Some(ErrorKind::Forbidden));
        assert_eq!(Vec::from_iter(allowed.map(|r| r.0)).join(" "), expected);
    }
}

#[test]
fn a_forbidden_write_fails_alone_and_in_its_place() {
    let (router, shards) = holder("write collections=cabs");
    let restore = Change::Restore(Box::new(Object::new("d".into(), here(), 0)));
    let writes = vec![
        Write::put("vans", "a", here()),
        Write::put("cabs", "b", here()),
        Write::put("vans", "c", here()),
        Write::new(Key::new("cabs", "d"), restore),
        Write::put("cabs", "e", here()),
    ];
    let mut written = router.write(writes, None, soon()).boxed();
    assert!((&mut written).now_or_never().is_none());
    shards.calls.lock().clear();
    let results = written.now_or_never().unwrap().into_iter();
    let forbidden = results.map(|result| result.unwrap_err().kind() == ErrorKind::Forbidden);
    assert_eq!(Vec::from_iter(forbidden), [true, false, true, true, false]);
}

#[test]
fn a_token_over_its_rate_is_told_how_long_to_wait() {
    let (router, _) = holder("read rate=1");
    let keys = vec![Key::new("cabs", "ada"); 100];
    assert!((router.get(keys, Consistency::Lease, soon()).now_or_never()).is_none());
    let error = read(&router).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert!(error.retry_after().unwrap() > Duration::from_secs(60));
}

#[test]
fn dear_reads_are_shed_first_and_writes_last() {
    let (router, _) = &router(Policy {
        pending_max: 100,
        ..Policy::default()
    });
    let shed = || [dear_read, read, write].map(|ask| refusal(ask(router)).is_some());
    let mut waiting = Vec::new();
    for (level, expected) in [
        (49, [false, false, false]),
        (50, [true, false, false]),
        (75, [true, true, false]),
        (100, [true, true, true]),
        (0, [false, false, false]),
    ] {
        waiting.resize_with(level, || stalled(write(router)));
        assert_eq!(shed(), expected, "at {level}");
    }
}

#[tokio::test]
async fn dear_reads_take_turns_and_hold_up_no_small_one() {
    let (router, shards) = &router(Policy::default());
    let mut running = Vec::from_iter((0..16).map(|_| stalled(dear_read(router))));
    let hasty = search(router, 2e7, Instant::now()).await;
    assert!(hasty.unwrap_err().retry_after().is_some());

    let queued = stalled(dear_read(router));
    let _small = stalled(read(router));
    assert_eq!(shards.calls.lock().len(), 17);
    running.pop();
    let _begun = stalled(queued);
    assert_eq!(shards.calls.lock().len(), 18);
}

#[test]
fn the_slow_log_has_the_shape_of_a_request_and_not_its_position() {
    let (router, shards) = router(Policy {
        slow: Duration::ZERO,
        ..Policy::default()
    });
    let request = stalled(read(&router));
    shards.calls.lock().clear();
    assert_eq!(refusal(request), Some(ErrorKind::Unavailable));
    let entry = router.slow_log().unwrap().entries().remove(0);
    assert_eq!(entry.operation(), "search");
    assert_eq!(entry.detail(), "items=1 reach=300m shard_reads=1");
    assert!(!format!("{entry:?}").contains("48.85"));
}
