//! Finds a cluster from its seeds: at the start, and again whenever no known node answers.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{
    net::lookup_host,
    time::{sleep, timeout},
};

use crate::{Clock, Dialer, Greeting, Hello, Link, dial::SILENCE_MAX};

const FIRST_CONTACT_PAUSE: Duration = Duration::from_millis(100);
const LOST_CONTACT_PAUSE: Duration = Duration::from_millis(500);

/// Every address that the seeds stand for. A name that does not resolve is kept as it is, so
/// that dialling it says why.
pub async fn resolve(seeds: &[String]) -> Vec<String> {
    let addresses_of = async |seed: &String| match timeout(SILENCE_MAX, lookup_host(seed)).await {
        Ok(Ok(found)) => found.map(|address| address.to_string()).collect(),
        _ => vec![seed.clone()],
    };
    let mut addresses = join_all(seeds.iter().map(addresses_of)).await.concat();
    addresses.sort();
    addresses.dedup();
    addresses
}

impl Link {
    /// A router's link. Waits until a seed answers, and from then on talks only to that cluster.
    pub async fn connect(seeds: Vec<String>, cluster_id: Option<u64>, dialer: Dialer) -> Arc<Self> {
        let mut complaint = String::new();
        let (map, greeting) = loop {
            match greet_any(&seeds, cluster_id, &dialer).await {
                Ok(mut greeting) => match greeting.map.take() {
                    Some(map) => break (map, greeting),
                    None => tracing::warn!(node = %greeting.node, "a seed sent no cell map"),
                },
                Err(causes) if causes != complaint => {
                    tracing::warn!(causes, "waiting for a seed");
                    complaint = causes;
                }
                Err(_) => {}
            }
            sleep(FIRST_CONTACT_PAUSE).await;
        };
        let id = greeting.cluster_id;
        tracing::info!(cluster = format!("{id:016x}"), "found the cluster");
        let link = Self::start(id, map, dialer, Arc::new(Clock::new(0)), None);
        link.learn_from(&greeting);
        let watching = link.clone().keep_contact(seeds);
        tokio::spawn(link.stop.clone().run_until_cancelled_owned(watching));
        link
    }

    async fn keep_contact(self: Arc<Self>, seeds: Vec<String>) {
        loop {
            sleep(LOST_CONTACT_PAUSE).await;
            if self.greetings().is_empty()
                && let Ok(greeting) = greet_any(&seeds, Some(self.cluster_id), &self.dialer).await
            {
                self.learn_from(&greeting);
            }
        }
    }
}

/// The first greeting from a node that knows the time, or what was wrong with each seed.
async fn greet_any(
    seeds: &[String],
    cluster_id: Option<u64>,
    dialer: &Dialer,
) -> Result<Greeting, String> {
    let mut asked = FuturesUnordered::new();
    for address in resolve(seeds).await {
        asked.push(async move {
            let greeting = greet(&address, cluster_id, dialer).await;
            greeting.map_err(|cause| format!("{address}: {cause}"))
        });
    }
    let mut causes = Vec::new();
    while let Some(answer) = asked.next().await {
        match answer {
            Ok(greeting) => return Ok(greeting),
            Err(cause) => causes.push(cause),
        }
    }
    causes.sort();
    Err(causes.join("; "))
}

async fn greet(
    address: &str,
    cluster_id: Option<u64>,
    dialer: &Dialer,
) -> Result<Greeting, String> {
    let mut remote = dialer.reach(address, cluster_id).await?;
    let greeting = remote.greet(&Hello::default()).await?;
    match greeting.cluster_ms {
        Some(_) => Ok(greeting),
        None => Err("it has not reached another node yet".to_owned()),
    }
}
