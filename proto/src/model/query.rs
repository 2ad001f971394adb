//! Searches and counts, and their answers.

use std::{sync::Arc, time::Duration};

use nearby_geo::{Area, Cell, Earth, Grid, Point};
use serde::{Deserialize, Serialize};

use super::{Attributes, Cursor, Id, Value};
use crate::{filter::Filter, map::ShardId};

/// Which objects a search or a count is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub collection: Id,
    /// Where distances are measured from. Without it, from the centre of the region's area.
    pub from: Option<Origin>,
    pub region: Region,
    pub earth: Earth,
    pub filter: Option<Arc<Filter>>,
    /// Leaves out objects last written longer ago than this.
    pub max_age_ms: Option<u64>,
    pub consistency: Consistency,
    /// Answers without the shards that cannot be reached, and lists the [`Gap`]s.
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Point(Point),
    /// An object of the same collection, which is left out of the results.
    Object(Id),
}

/// Where the objects must be. A radius, ring or box is centred on the query's origin.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Region {
    #[default]
    Everywhere,
    Radius {
        radius_m: f64,
    },
    Ring {
        inner_m: f64,
        outer_m: f64,
    },
    Box {
        width_m: f64,
        height_m: f64,
    },
    Area(Area),
}

/// Which replica may answer a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Consistency {
    /// The leader, under its lease.
    #[default]
    Lease,
    /// The leader, after hearing from a majority. Assumes nothing about clocks.
    Quorum,
    /// Any replica, even without a quorum. It may be behind.
    Stale,
}

/// Lists objects by distance, then by id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Search {
    pub query: Query,
    /// `None` lists every match.
    pub limit: Option<u32>,
    pub order: Order,
    /// Starts after this hit of an earlier page.
    pub after: Option<Cursor>,
    pub select: Select,
    pub explain: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Nearest,
    /// By falling distance; ties still by rising id.
    Farthest,
}

/// Which attributes come back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Select {
    #[default]
    All,
    None,
    Only(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub id: Id,
    pub point: Point,
    pub distance_m: f64,
    pub attributes: Attributes,
    pub written_at_ms: u64,
}

/// The answer to a [`Search`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hits {
    pub hits: Vec<Hit>,
    /// Set when the limit was reached, so that more may follow.
    pub next: Option<Cursor>,
    pub gaps: Vec<Gap>,
    pub explanation: Option<Box<Explanation>>,
}

/// A shard that a partial answer lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub shard: ShardId,
    /// Its cells in the searched area. Empty if the area is too wide to list: then all of them.
    pub cells: Vec<Cell>,
    pub cause: String,
}

/// How a search was answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    pub asked: Vec<Asked>,
    pub took: Duration,
}

/// One question to one shard.
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    /// Counts from 1. A search asks again when it must widen.
    pub round: u32,
    pub shard: ShardId,
    /// The address of the shard's leader.
    pub node: String,
    /// Empty if the area is too wide to list its cells.
    pub cells: Vec<Cell>,
    /// The objects that the shard weighed, and those that it returned.
    pub candidates: u64,
    pub hits: u64,
    pub took: Duration,
}

/// Counts objects, in all or per cell, and optionally per value of an attribute.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub query: Query,
    pub grid: Option<Grid>,
    pub group_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    pub cell: Option<Cell>,
    /// `None` holds the objects that lack the attribute.
    pub group: Option<Value>,
    pub count: u64,
}

/// The answer to a [`Tally`]: the bins that are not empty, by cell and then group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub bins: Vec<Bin>,
    pub gaps: Vec<Gap>,
}

impl Query {
    /// Every object of a collection.
    pub fn all(collection: impl Into<Id>) -> Self {
        Self {
            collection: collection.into(),
            ..Self::default()
        }
    }
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.bins.iter().map(|bin| bin.count).sum()
    }
}
