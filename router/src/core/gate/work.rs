//! What the gate knows of a request before it runs: what it needs, and about what it costs.
//!
//! It holds no position, object id or attribute, so it may be logged.

use std::fmt;

use nearby_proto::model::{Id, Key, Query, Region, Write, limits::ID_BYTES_MAX};

use super::{load::Urgency, tokens::Role};

/// What a small search costs, where a write or a get costs 1.
const SEARCH_COST: usize = 8;
/// What a question to every shard costs.
const BROADCAST_COST: usize = 32;
const HITS_PER_COST: usize = 32;
const BYTES_PER_COST: usize = 256;
/// A query is dear unless it asks for at most this many hits, or reaches at most this far.
const CHEAP_LIMIT_MAX: usize = 1000;
const CHEAP_REACH_MAX_M: f64 = 2000.0;

/// The values of the `operation` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Write,
    Get,
    Distance,
    Search,
    Count,
    Scan,
    List,
    Describe,
    Drop,
    Replace,
    Expire,
    Memos,
    Status,
    Administer,
}

#[derive(Clone, Debug)]
pub struct Work {
    pub operation: Operation,
    /// For a batch, that of its first item.
    pub collection: Id,
    /// How many operations it counts as, in rates and metrics.
    pub items: usize,
    pub cost: usize,
    pub urgency: Urgency,
    limit: Option<u32>,
    reach_m: Option<f32>,
    filtered: bool,
}

/// Which collections a token must cover.
pub enum Scope {
    /// The work's own.
    Named,
    /// The operation checks each of its items.
    PerItem,
    All,
}

impl Operation {
    /// In the order of the variants.
    pub const NAMES: [&str; Self::Administer as usize + 1] = [
        "write",
        "get",
        "distance",
        "search",
        "count",
        "scan",
        "list",
        "describe",
        "drop",
        "replace",
        "expire",
        "memos",
        "status",
        "administer",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// What a token needs for it.
    #[inline]
    pub fn needs(self) -> (Role, Scope) {
        use Operation::*;
        match self {
            Get | List => (Role::Read, Scope::PerItem),
            Distance | Search | Count | Scan | Describe => (Role::Read, Scope::Named),
            // Its hot cells say where the objects of every collection are.
            Status => (Role::Read, Scope::All),
            Write => (Role::Write, Scope::PerItem),
            Drop | Replace | Expire => (Role::Write, Scope::Named),
            Memos | Administer => (Role::Admin, Scope::All),
        }
    }
}

impl Work {
    #[inline]
    pub fn new(operation: Operation) -> Self {
        use Operation::*;
        let (urgency, cost) = match operation {
            Get => (Urgency::Read, 0),
            Distance | Search | Count => (Urgency::Read, SEARCH_COST),
            Scan | List | Describe | Memos => (Urgency::Read, BROADCAST_COST),
            Write => (Urgency::Write, 0),
            // An operator must be able to see and mend an overloaded cluster.
            Drop | Replace | Expire | Status | Administer => (Urgency::Write, BROADCAST_COST),
        };
        Self {
            operation,
            collection: Id::default(),
            items: 1,
            cost,
            urgency,
            limit: None,
            reach_m: None,
            filtered: false,
        }
    }

    #[inline]
    pub fn on(operation: Operation, collection: &Id) -> Self {
        Self {
            collection: collection.clone(),
            ..Self::new(operation)
        }
    }

    #[inline]
    pub fn write(writes: &[Write]) -> Self {
        let mut work = Self::batch(Operation::Write, writes.first().map(|write| &write.key));
        work.cost += writes.iter().map(Write::size_bytes).sum::<usize>() / BYTES_PER_COST;
        work.of(writes.len())
    }

    #[inline]
    pub fn get(keys: &[Key]) -> Self {
        Self::batch(Operation::Get, keys.first()).of(keys.len())
    }

    #[inline]
    fn batch(operation: Operation, first: Option<&Key>) -> Self {
        // The name may reach the slow log.
        let first = first.filter(|key| key.collection.len() <= ID_BYTES_MAX);
        first.map_or(Self::new(operation), |key| {
            Self::on(operation, &key.collection)
        })
    }

    #[inline]
    pub fn query(operation: Operation, query: &Query, limit: Option<u32>) -> Self {
        let reach_m = match query.region {
            Region::Radius { radius_m } => Some(radius_m),
            Region::Ring { outer_m, .. } => Some(outer_m),
            Region::Box { width_m, height_m } => Some(width_m.max(height_m) / 2.0),
            Region::Everywhere | Region::Area(_) => None,
        };
        let mut work = Self::on(operation, &query.collection);
        match limit.map(|limit| limit as usize) {
            Some(limit @ ..=CHEAP_LIMIT_MAX) => work.cost += limit / HITS_PER_COST,
            _ if reach_m.is_some_and(|reach_m| reach_m <= CHEAP_REACH_MAX_M) => {}
            _ => (work.urgency, work.cost) = (Urgency::DearRead, BROADCAST_COST),
        }
        work.limit = limit;
        work.reach_m = reach_m.map(|reach_m| reach_m as f32);
        work.filtered = query.filter.is_some();
        work
    }

    /// The same, for this many objects.
    #[inline]
    pub fn of(mut self, items: usize) -> Self {
        self.items = items;
        self.cost += items;
        self
    }

    /// The same, for a page of this length.
    pub fn listing(mut self, limit: usize) -> Self {
        let limit = limit.min(u16::MAX.into());
        self.limit = Some(limit as u32);
        self.cost += limit / HITS_PER_COST;
        self
    }
}

/// The size and shape, as `key=value` words.
impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "items={}", self.items)?;
        if let Some(limit) = self.limit {
            write!(f, " limit={limit}")?;
        }
        if let Some(reach_m) = self.reach_m {
            write!(f, " reach={reach_m}m")?;
        }
        if self.filtered {
            f.write_str(" filtered=true")?;
        }
        Ok(())
    }
}
