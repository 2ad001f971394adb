//! What the benchmark asks, in a form that every interface of every server can encode.

use std::sync::Arc;

use nearby_client::{
    Attributes, Change, Id, Key, Origin, Point, Put, Query, Region, Search, Tally, Write,
};

/// How many objects a [`Request::Scan`] asks for.
pub const SCAN_PAGE: usize = 1000;

#[derive(Clone)]
pub enum Request {
    /// Empty attributes keep the stored ones.
    Put(Key, Point, Attributes),
    Delete(Key),
    Get(Key),
    Distance(Key, Id),
    Search(Arc<Search>),
    Count(Arc<Tally>),
    /// The first page of a collection.
    Scan(Id),
}

/// The part of a reply that is checked.
#[derive(Debug)]
pub enum Answer {
    Ids(Vec<Id>),
    Position(Point),
    Unchecked,
}

/// A query that every server understands. Without a radius it covers the Earth.
#[derive(Clone, Copy)]
pub struct Circle<'a> {
    pub collection: &'a Id,
    pub centre: Point,
    pub radius_m: Option<f64>,
}

impl Request {
    pub fn write(&self) -> Option<Write> {
        match self {
            Self::Put(key, point, attributes) => {
                let put = Put {
                    attributes: (!attributes.is_empty()).then(|| attributes.clone()),
                    ..Put::new(*point)
                };
                Some(Write::new(key.clone(), Change::Put(put)))
            }
            Self::Delete(key) => Some(Write::new(key.clone(), Change::Delete)),
            _ => None,
        }
    }
}

impl<'a> Circle<'a> {
    /// More than any distance on Earth.
    const EVERYWHERE_M: f64 = 20_100_000.0;

    pub fn of(query: &'a Query) -> Option<Self> {
        let (Some(Origin::Point(centre)), None) = (&query.from, &query.filter) else {
            return None;
        };
        let radius_m = match query.region {
            Region::Radius { radius_m } => Some(radius_m),
            Region::Everywhere => None,
            _ => return None,
        };
        Some(Self {
            collection: &query.collection,
            centre: *centre,
            radius_m,
        })
    }

    pub fn query(self) -> Query {
        Query {
            from: Some(Origin::Point(self.centre)),
            region: (self.radius_m)
                .map_or(Region::Everywhere, |radius_m| Region::Radius { radius_m }),
            ..Query::all(self.collection)
        }
    }

    pub fn reach_m(self) -> f64 {
        self.radius_m.unwrap_or(Self::EVERYWHERE_M)
    }
}
