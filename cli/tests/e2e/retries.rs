//! The SDK's retries, through proxies that lose answers and connections.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use nearby_client::{Client, ErrorKind, Outcome, Point, Written};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

use crate::harness::{Server, eventually};

/// Stands for one router. Dropping it closes its port and its connections.
struct Proxy {
    address: String,
    is_used: Arc<AtomicBool>,
    /// Calls still get through, but nothing comes back.
    is_mute: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Proxy {
    async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let [is_used, is_mute] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let (used, mute, target) = (is_used.clone(), is_mute.clone(), server.grpc.clone());
        let task = tokio::spawn(async move {
            let mut pipes = JoinSet::new();
            loop {
                let (mut calls, mut to_client) = listener.accept().await.unwrap().0.into_split();
                let (mut answers, mut to_server) =
                    TcpStream::connect(&target).await.unwrap().into_split();
                used.store(true, SeqCst);
                let mute = mute.clone();
                pipes.spawn(async move { copy(&mut calls, &mut to_server).await.map(drop) });
                pipes.spawn(async move {
                    let mut buffer = [0; 4096];
                    while let read @ 1.. = answers.read(&mut buffer).await? {
                        if !mute.load(SeqCst) {
                            to_client.write_all(&buffer[..read]).await?;
                        }
                    }
                    Ok(())
                });
            }
        });
        Self {
            address,
            is_used,
            is_mute,
            task,
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A client of two routers; the one that it uses is first, and has fallen silent.
async fn muted(server: &Server) -> (Client, [Proxy; 2]) {
    let mut proxies = [Proxy::to(server).await, Proxy::to(server).await];
    let routers = format!("{},{}", proxies[0].address, proxies[1].address);
    let client = Client::connect(&routers).await.unwrap();
    proxies.sort_by_key(|proxy| !proxy.is_used.load(SeqCst));
    proxies[0].is_mute.store(true, SeqCst);
    (client, proxies)
}

fn at(lat: f64) -> Point {
    Point::new(lat, 0.0).unwrap()
}

#[tokio::test]
async fn a_write_sent_again_through_another_router_does_not_undo_a_later_one() {
    let server = Server::serve(&[]);
    let direct = server.client().await.collection("c");
    let (client, [first, _second]) = muted(&server).await;
    let cabs = client.with_timeout(Duration::from_secs(20)).collection("c");

    let meanwhile = async {
        eventually("the first sending lands", async || {
            direct.get("a").await.unwrap()
        })
        .await;
        direct.put("a", at(50.0)).await.unwrap();
        drop(first);
    };
    let (written, ()) = tokio::join!(cabs.put("a", at(10.0)), meanwhile);
    assert_eq!(
        written,
        Ok(Written {
            outcome: Outcome::Created,
            previous: None
        })
    );
    assert_eq!(cabs.get("a").await.unwrap().unwrap().point, at(50.0));
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_unknown_and_one_never_sent_is_not_applied() {
    let server = Server::serve(&[]);
    let direct = server.client().await.collection("c");
    let (client, [first, second]) = muted(&server).await;
    drop(second);
    let cabs = client.with_timeout(Duration::from_secs(2)).collection("c");

    let meanwhile = async {
        eventually("the first sending lands", async || {
            direct.get("a").await.unwrap()
        })
        .await;
        drop(first);
    };
    let (lost, ()) = tokio::join!(cabs.put("a", at(10.0)), meanwhile);
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::OutcomeUnknown);

    let cabs = client
        .with_timeout(Duration::from_millis(300))
        .collection("c");
    let (unsent, unread) = tokio::join!(cabs.put("b", at(10.0)), cabs.get("a"));
    let unsent = unsent.unwrap_err();
    assert_eq!(unsent.kind(), ErrorKind::Unavailable);
    assert!(
        unsent.message().starts_with("not applied: cannot reach"),
        "{unsent}"
    );
    assert_eq!(unread.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_router_that_hangs_is_left() {
    let server = Server::serve(&[]);
    let (client, _proxies) = muted(&server).await;
    let cabs = client.with_timeout(Duration::from_secs(20)).collection("c");
    assert_eq!(cabs.get("a").await, Ok(None));
}
