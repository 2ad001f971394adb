//! Seeded clients that record what they ask and are told.
//!
//! A workload writes only to collections of its own, named `chaos-<random>-…`, so it can run
//! against any cluster.

mod lookout;
mod resp;
mod script;
mod sdk;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use nearby_client::{Client, Config, Error};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use self::{lookout::Lookout, resp::Resp, script::Script, sdk::Sdk};
use crate::{
    check::{self, Breach, Violation},
    cluster::PATIENCE,
    history::{Collection, Op, Record, Request, Via},
};

const CLIENTS: usize = 12;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Where a workload goes, and how hard.
#[derive(Clone)]
pub struct Load {
    pub sdk: Config,
    /// The routers' RESP addresses. Each gets one client.
    pub resp: Vec<String>,
    pub seed: u64,
    /// Requests a second, of all clients together. Each client waits for its answers.
    pub rate: u32,
    /// Holds half of the clients to one router, and lets half give up early.
    pub rough: bool,
    /// How long the last reads may keep failing.
    pub patience: Duration,
}

/// Clients at work. Dropping it stops them.
pub struct Workload {
    shared: Arc<Shared>,
    reader: Door,
    stop: CancellationToken,
    clients: JoinSet<()>,
}

/// What a workload did, and the verdict on it.
#[derive(Debug, Default)]
pub struct Outcome {
    pub history: Vec<Record>,
    pub violations: Vec<Violation>,
}

struct Shared {
    patience: Duration,
    began: Instant,
    script: Mutex<Script>,
    history: Mutex<Vec<Record>>,
}

/// One client's way in.
enum Door {
    Sdk(Via, Sdk),
    Lookout(Via, Sdk, Lookout),
    Resp(usize, Resp),
}

/// Gives the collections of one workload their names in the cluster.
#[derive(Clone, Copy)]
struct Names(u32);

impl Load {
    /// A light load through the SDK alone, which a healthy cluster serves without a failure.
    pub fn new(sdk: Config) -> Self {
        Self {
            sdk,
            resp: Vec::new(),
            seed: 1,
            rate: 300,
            rough: false,
            patience: PATIENCE,
        }
    }
}

impl Workload {
    /// Starts the clients on the current runtime.
    ///
    /// # Errors
    /// The SDK's configuration is wrong.
    pub fn start(load: &Load) -> Result<Self, Error> {
        let names = Names(rand::random());
        let mut workload = Self {
            shared: Arc::new(Shared {
                patience: load.patience,
                began: Instant::now(),
                script: Mutex::new(Script::new(load.seed)),
                history: Mutex::default(),
            }),
            reader: Door::Sdk(Via::Sdk, Sdk::new(Client::new(load.sdk.clone())?, names)),
            stop: CancellationToken::new(),
            clients: JoinSet::new(),
        };
        let period = Duration::from_secs(CLIENTS as u64) / load.rate.max(1);
        for mut door in doors(load, names)? {
            let (shared, stop) = (workload.shared.clone(), workload.stop.clone());
            workload.clients.spawn(async move {
                let mut pace = tokio::time::interval(period);
                pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
                while stop.run_until_cancelled(pace.tick()).await.is_some() {
                    let request = match &mut door {
                        Door::Lookout(.., lookout) => {
                            Request::Search(lookout.next(&shared.script.lock()))
                        }
                        _ => shared.script.lock().next(matches!(door, Door::Resp(..))),
                    };
                    let record = shared.send(&mut door, request).await;
                    if let (Door::Lookout(.., lookout), Some(_)) = (&mut door, record.error()) {
                        lookout.failed(&mut shared.script.lock());
                    }
                    shared.script.lock().ended(&record.op);
                    shared.history.lock().push(record);
                }
            });
        }
        Ok(workload)
    }

    /// The time on the history's clock.
    pub fn elapsed(&self) -> Duration {
        self.shared.began.elapsed()
    }

    /// How many requests have been answered.
    pub fn answered(&self) -> usize {
        let history = self.shared.history.lock();
        history.iter().filter(|op| op.error().is_none()).count()
    }

    /// Stops the clients, reads everything back, and checks the history.
    pub async fn finish(mut self) -> Outcome {
        self.stop.cancel();
        self.clients.join_all().await;
        let mut history = std::mem::take(&mut *self.shared.history.lock());
        let reads = self.shared.script.lock().final_reads();
        let unread = self.shared.read_back(&mut self.reader, reads, &mut history);
        let unread = unread.await.err();
        let judge = move || {
            let mut violations = check::check(&history);
            violations.extend(unread);
            violations.extend(check::traffic(&history));
            Outcome {
                history,
                violations,
            }
        };
        let verdict = tokio::task::spawn_blocking(judge).await;
        verdict.expect("the checkers do not panic")
    }
}

impl Outcome {
    /// The requests that ended in an error.
    pub fn failures(&self) -> impl Iterator<Item = &Record> {
        let failed = |record: &&Record| record.error().is_some();
        self.history.iter().filter(failed)
    }

    /// For tests of planned steps, which may fail no request.
    ///
    /// # Panics
    /// A promise was broken or a request failed.
    #[track_caller]
    pub fn assert_flawless(&self) {
        let violations = self.violations.iter().map(Violation::to_string);
        let failures = self.failures().map(|record| record.describe(None));
        let flaws: Vec<_> = violations.chain(failures.take(10)).collect();
        let (failed, all) = (self.failures().count(), self.history.len());
        let flaws = flaws.join("\n");
        assert!(flaws.is_empty(), "{failed} of {all} failed\n{flaws}");
    }
}

impl Shared {
    async fn send(&self, door: &mut Door, request: Request) -> Record {
        let began = self.began.elapsed();
        let (via, op): (Via, Op) = match door {
            Door::Sdk(via, sdk) | Door::Lookout(via, sdk, _) => (*via, sdk.send(request).await),
            Door::Resp(router, resp) => (Via::Resp(*router), resp.send(request).await),
        };
        Record {
            via,
            began,
            ended: self.began.elapsed(),
            op,
        }
    }

    /// Sends each read until it is answered.
    async fn read_back(
        &self,
        door: &mut Door,
        reads: Vec<Request>,
        history: &mut Vec<Record>,
    ) -> Result<(), Violation> {
        for read in reads {
            let deadline = Instant::now() + self.patience;
            let mut record = self.send(door, read).await;
            while record.error().is_some() {
                if Instant::now() > deadline {
                    let unread = Violation::new(Breach::NoRecovery, "a last read kept failing");
                    return Err(unread.with([record.describe(None)]));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
                record = self.send(door, read).await;
            }
            history.push(record);
        }
        Ok(())
    }
}

impl Names {
    fn of(self, collection: Collection) -> String {
        format!("chaos-{:08x}-{collection}", self.0)
    }
}

/// Clients share SDK connections, so that their writes also share batches.
fn doors(load: &Load, names: Names) -> Result<Vec<Door>, Error> {
    let (mut ways, mut lookouts) = (Vec::new(), Vec::new());
    for (place, router) in load.sdk.routers.iter().enumerate() {
        ways.push((Via::Sdk, Client::new(load.sdk.clone())?));
        if load.rough {
            let pinned = Config {
                routers: vec![router.clone()],
                ..load.sdk.clone()
            };
            let (via, client) = (Via::PinnedSdk(place), Client::new(pinned)?);
            lookouts.push(Door::Lookout(
                via,
                Sdk::new(client.clone(), names).impatient(),
                Lookout::default(),
            ));
            ways.push((via, client));
        }
    }
    let resp =
        load.resp.iter().enumerate().map(|(router, address)| {
            Door::Resp(router, Resp::new(address, names, load.sdk.timeout))
        });
    let sdk = ways
        .iter()
        .cycle()
        .enumerate()
        .map(|(turn, (via, client))| {
            let sdk = Sdk::new(client.clone(), names);
            let is_impatient = load.rough && (turn / ways.len()).is_multiple_of(2);
            Door::Sdk(*via, if is_impatient { sdk.impatient() } else { sdk })
        });
    Ok(resp.chain(lookouts).chain(sdk).take(CLIENTS).collect())
}
