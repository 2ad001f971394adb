//! How a data directory comes by its cluster: from its own record, by joining, or by founding.
//!
//! Silence never means "new cluster". One is founded only when every seed answers that it is
//! empty and has the same seeds and shape. The first seed does it, and the others then find
//! themselves in its metadata.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use nearby_link::{Dialer, resolve};
use nearby_proto::{
    cluster::{NodeId, NodeState},
    map::Homes,
};
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    Network, Settings, Shape, StartError,
    consult::{Question, ask_remote},
    meta::{Member, Meta},
};
use crate::storage::{DataDir, StorageError};

const PAUSE: Duration = Duration::from_millis(100);
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(1);
/// The address of a node that has no network.
const NO_ADDRESS: &str = "local";

/// What a node keeps beside its replicas, so that it finds its peers without the seeds.
#[derive(Serialize, Deserialize)]
struct Record {
    alone: bool,
    meta: Arc<Meta>,
}

/// What a node says of itself to anyone who looks for a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Introduction {
    node: NodeId,
    member: Member,
    /// `None` if it may only join.
    founding: Option<(Vec<String>, Shape)>,
    /// `None` while it is empty.
    pub meta: Option<Arc<Meta>>,
}

/// What each address answered, or why it did not.
type Answers = BTreeMap<String, Result<Introduction, String>>;

impl Introduction {
    pub fn new(node: NodeId, settings: &Settings, meta: Option<Arc<Meta>>) -> Self {
        let network = settings.network.as_ref();
        let may_found = network.filter(|network| network.cluster_id.is_none());
        let shape = settings.wishes.or(settings.defaults);
        let without_network = || Member {
            address: NO_ADDRESS.to_owned(),
            zone: None,
            state: NodeState::Active,
        };
        Self {
            node,
            member: network.map_or_else(without_network, Network::member),
            founding: may_found.map(|network| (network.seeds.clone(), shape)),
            meta,
        }
    }
}

/// How a data directory's cluster places ids, which reading its shards needs, and how many replicas
/// each shard has. `None` if it has no cluster.
pub fn stored_shape(dir: &DataDir) -> Result<Option<(Homes, u8)>, StorageError> {
    Ok(dir
        .record()?
        .map(|Record { meta, .. }| (meta.map.homes(), meta.replication)))
}

/// The stored metadata, if the settings agree with it. Changes nothing.
pub fn recall(dir: &DataDir, settings: &Settings) -> Result<Option<Arc<Meta>>, StartError> {
    let path = dir.path().to_owned();
    let Some(Record { alone, meta }) = dir.record()? else {
        return match dir.cluster_id() {
            Some(_) => Err(StartError::NoRecord { path }),
            None => Ok(None),
        };
    };
    if alone != settings.network.is_none() {
        let made_by = if alone { "serve" } else { "node" };
        return Err(StartError::OtherCommand { path, made_by });
    }
    let ours = meta.cluster_id;
    let pinned = settings
        .network
        .as_ref()
        .and_then(|network| network.cluster_id);
    if let Some(theirs) = pinned.filter(|&theirs| theirs != ours) {
        return Err(StorageError::ForeignCluster { path, ours, theirs }.into());
    }
    settings.wishes.check(meta.shape())?;
    Ok(Some(meta))
}

pub async fn save(dir: &DataDir, settings: &Settings, meta: Arc<Meta>) -> Result<(), StorageError> {
    let (dir, alone) = (dir.clone(), settings.network.is_none());
    let saving = spawn_blocking(move || {
        let cluster_id = meta.cluster_id;
        dir.set_record(&Record { alone, meta })?;
        dir.bind_cluster(cluster_id)
    });
    saving.await.expect("storing a record does not panic")
}

/// The metadata to start from. Waits for the seeds if it must.
pub async fn enter(
    me: &Introduction,
    dir: &DataDir,
    settings: &Settings,
) -> Result<Arc<Meta>, StartError> {
    match (&me.meta, &settings.network) {
        (Some(meta), None) => Ok(meta.clone()),
        (None, None) => found(settings.wishes.or(settings.defaults), &[me]),
        (Some(meta), Some(network)) => {
            let mut addresses = resolve(&network.seeds).await;
            addresses.extend(meta.nodes.values().map(|node| node.address.clone()));
            let answers = introductions(addresses, &network.dialer).await;
            let source = format!("the data directory {} belongs", dir.path().display());
            let newest = newest_of(&answers, me.node, meta.cluster_id, source)?;
            Ok(newest
                .filter(|newest| newest.version > meta.version)
                .unwrap_or(meta)
                .clone())
        }
        (None, Some(network)) => {
            let meta = join_or_found(me, network).await?;
            settings.wishes.check(meta.shape())?;
            Ok(meta)
        }
    }
}

async fn join_or_found(me: &Introduction, network: &Network) -> Result<Arc<Meta>, StartError> {
    let mut complaint = String::new();
    loop {
        let mut addresses = resolve(&network.seeds).await;
        addresses.extend(network.seeds.iter().cloned());
        let answers = introductions(addresses, &network.dialer).await;
        if let Some(meta) = cluster_to_join(&answers, me.node, network.cluster_id)? {
            return Ok(meta.clone());
        }
        match founders(me, network, &answers) {
            Ok((shape, founders)) if founders[0].node == me.node => return found(shape, &founders),
            Ok(_) => {}
            Err(cause) if cause == complaint => {}
            Err(cause) => {
                tracing::info!(cause, "waiting to join or found a cluster");
                complaint = cause;
            }
        }
        sleep(PAUSE).await;
    }
}

pub async fn introductions(addresses: Vec<String>, dialer: &Dialer) -> Answers {
    let introduce = async |address: &str| {
        let remote = dialer.reach(address, None).await?;
        let answer = ask_remote(remote, &Question::Introduce, INTRODUCTION_TIMEOUT).await;
        answer.map_err(|error| error.to_string())
    };
    let addresses = BTreeSet::from_iter(addresses);
    let answers = join_all(addresses.iter().map(|address| introduce(address))).await;
    addresses.into_iter().zip(answers).collect()
}

/// The other nodes that belong to a cluster, by address.
fn members(answers: &Answers, me: NodeId) -> impl Iterator<Item = (&String, &Arc<Meta>)> {
    answers.iter().filter_map(move |(address, answer)| {
        let other = answer.as_ref().ok().filter(|other| other.node != me)?;
        Some((address, other.meta.as_ref()?))
    })
}

/// The newest metadata of our cluster. It is an error if only other clusters answer.
fn newest_of(
    answers: &Answers,
    me: NodeId,
    ours: u64,
    source_of_ours: String,
) -> Result<Option<&Arc<Meta>>, StartError> {
    let best = members(answers, me).max_by_key(|(_, meta)| (meta.cluster_id == ours, meta.version));
    match best {
        Some((seed, meta)) if meta.cluster_id != ours => Err(StartError::OtherCluster {
            seed: seed.clone(),
            theirs: meta.cluster_id,
            source_of_ours,
            ours,
        }),
        best => Ok(best.map(|(_, meta)| meta)),
    }
}

fn cluster_to_join(
    answers: &Answers,
    me: NodeId,
    pinned: Option<u64>,
) -> Result<Option<&Arc<Meta>>, StartError> {
    if let Some(ours) = pinned {
        return newest_of(answers, me, ours, "--cluster-id is set".to_owned());
    }
    let Some((first, meta)) = members(answers, me).max_by_key(|(_, meta)| meta.version) else {
        return Ok(None);
    };
    match members(answers, me).find(|(_, other)| other.cluster_id != meta.cluster_id) {
        None => Ok(Some(meta)),
        Some((seed, other)) => Err(StartError::OtherCluster {
            seed: seed.clone(),
            theirs: other.cluster_id,
            source_of_ours: format!("the seed {first} belongs"),
            ours: meta.cluster_id,
        }),
    }
}

/// The seeds in order, if they can found a cluster. Otherwise, what stands in the way.
fn founders<'a>(
    me: &Introduction,
    network: &Network,
    answers: &'a Answers,
) -> Result<(Shape, Vec<&'a Introduction>), String> {
    let mut founders = Vec::<&Introduction>::new();
    for seed in &network.seeds {
        let founder = answers[seed]
            .as_ref()
            .map_err(|cause| format!("{seed}: {cause}"))?;
        if founders.iter().any(|other| other.node == founder.node) {
            return Err(format!("{seed} is a second name for another seed"));
        }
        founders.push(founder);
    }
    let Some((seeds, shape)) = &me.founding else {
        return Err("no seed belongs to the cluster that --cluster-id names".to_owned());
    };
    for (seed, founder) in seeds.iter().zip(&founders) {
        match &founder.founding {
            None => return Err(format!("{seed} has --cluster-id, so it founds no cluster")),
            Some((theirs, _)) if theirs != seeds => {
                return Err(format!("{seed} has other seeds: {}", theirs.join(",")));
            }
            Some((_, theirs)) if theirs != shape => return Err(format!("{seed} has {theirs}")),
            Some(_) => {}
        }
    }
    // A name for all members stands for one node at first, which must not found a cluster alone.
    if let ([seed], [founder]) = (&seeds[..], &founders[..])
        && *seed != founder.member.address
    {
        let address = &founder.member.address;
        return Err(format!(
            "a lone founder's seed must be its advertised address, {address}"
        ));
    }
    Ok((*shape, founders))
}

fn found(shape: Shape, founders: &[&Introduction]) -> Result<Arc<Meta>, StartError> {
    let nodes = founders
        .iter()
        .map(|founder| (founder.node, founder.member.clone()));
    let meta = Meta::found(shape, nodes.collect(), rand::random())?;
    tracing::info!(nodes = founders.len(), shards = shape.shards, grid = %shape.grid, "founding a cluster");
    Ok(Arc::new(meta))
}
