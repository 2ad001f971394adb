//! A TCP proxy in front of each process, through which the harness bends the network.
//!
//! Processes advertise their proxies, so all traffic between them passes here. Nothing outside
//! the harness is reconfigured, and no privilege is needed.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

use super::caller;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Node(usize),
    Router(usize),
    Client,
}

/// What happens to bytes on their way.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// They wait until the rule is lifted, as TCP's retransmissions would.
    Hold,
    Delay(Duration),
    /// Every so-manyth chunk is lost, and its connection is reset.
    Reset(u64),
}

struct Rule {
    /// Sender and receiver, whichever of them opened the connection.
    paths: Vec<(Party, Party)>,
    effect: Effect,
    chunks: AtomicU64,
}

#[derive(Default)]
pub struct Network {
    rules: watch::Sender<Vec<Arc<Rule>>>,
    process_ids: Mutex<HashMap<Party, u32>>,
}

/// A rule in force. Dropping it lifts the rule.
pub struct Imposed {
    network: Arc<Network>,
    rule: Arc<Rule>,
}

impl Network {
    /// Opens a proxy for `party`, which lasts as long as the runtime, and returns its address.
    pub async fn front(self: &Arc<Self>, party: Party, to: SocketAddr) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let network = self.clone();
        tokio::spawn(async move {
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(network.clone().carry(stream, party, to));
                }
            }
        });
        Ok(address)
    }

    pub fn introduce(&self, party: Party, process_id: u32) {
        self.process_ids.lock().insert(party, process_id);
    }

    pub fn forget(&self, party: Party) {
        self.process_ids.lock().remove(&party);
    }

    pub fn impose(self: &Arc<Self>, paths: Vec<(Party, Party)>, effect: Effect) -> Imposed {
        let rule = Arc::new(Rule {
            paths,
            effect,
            chunks: AtomicU64::new(0),
        });
        self.rules.send_modify(|rules| rules.push(rule.clone()));
        Imposed {
            network: self.clone(),
            rule,
        }
    }

    async fn carry(
        self: Arc<Self>,
        mut near: TcpStream,
        callee: Party,
        to: SocketAddr,
    ) -> io::Result<()> {
        let mut far = TcpStream::connect(to).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let ports = (near.peer_addr()?.port(), near.local_addr()?.port());
        // Looked up when the first rule needs it.
        let caller = LazyLock::new(|| {
            let found = caller::among(&self.process_ids.lock(), ports.0, ports.1);
            found.unwrap_or(Party::Client)
        });
        let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
        let ending = tokio::select! {
            ending = self.pump(near_in, far_out, || (*caller, callee)) => ending,
            ending = self.pump(far_in, near_out, || (callee, *caller)) => ending,
        };
        if ending.is_err() {
            near.set_zero_linger()?;
            far.set_zero_linger()?;
        }
        ending
    }

    /// Copies one direction. The rules apply to its end too, so a partition hides a death.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        path: impl Fn() -> (Party, Party),
    ) -> io::Result<()> {
        let mut rules = self.rules.subscribe();
        let mut chunk = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut chunk).await;
            let in_force = rules.borrow().clone();
            for rule in in_force.iter().filter(|rule| rule.paths.contains(&path())) {
                let turn = rule.chunks.fetch_add(1, Relaxed);
                match rule.effect {
                    Effect::Hold => {
                        let lifted = |now: &Vec<_>| !now.iter().any(|r| Arc::ptr_eq(r, rule));
                        rules.wait_for(lifted).await.map_err(io::Error::other)?;
                    }
                    Effect::Delay(delay) => tokio::time::sleep(delay).await,
                    Effect::Reset(every) if turn.is_multiple_of(every) => {
                        return Err(io::ErrorKind::ConnectionReset.into());
                    }
                    Effect::Reset(_) => {}
                }
            }
            match read? {
                0 => return Ok(()),
                length => to.write_all(&chunk[..length]).await?,
            }
        }
    }
}

impl Imposed {
    /// How many chunks of bytes have met the rule.
    pub fn chunks(&self) -> u64 {
        self.rule.chunks.load(Relaxed)
    }
}

impl Drop for Imposed {
    fn drop(&mut self) {
        let others = |rule: &Arc<Rule>| !Arc::ptr_eq(rule, &self.rule);
        self.network.rules.send_modify(|rules| rules.retain(others));
    }
}
