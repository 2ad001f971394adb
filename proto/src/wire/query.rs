//! Searches and counts, as they are asked.

use std::sync::Arc;

use nearby_geo::{Area, Cell, Point, Polygon};
use prost::Message;

use super::{
    blame, choice, consistency, earth,
    pb::{self, multi_polygon, query::Region as Wire},
    point, required, same_variants, text,
};
use crate::{
    geojson,
    model::{Error, Order, Origin, Query, Region, Search, Select, Tally},
    name::from_text,
};

/// A region takes about a millisecond to build from a message of this size, or a ring of this `k`.
const QUICK_REGION_BYTES_MAX: usize = 32 << 10;
const QUICK_K_MAX: u32 = 20;

same_variants!(Order, pb::Order, [Nearest, Farthest]);

impl pb::Query {
    /// Whether converting it is too much work for a thread that serves other requests.
    pub fn is_heavy(&self) -> bool {
        match &self.region {
            Some(Wire::KRing(ring)) => ring.k > QUICK_K_MAX,
            Some(Wire::Polygons(_) | Wire::Geojson(_) | Wire::Cells(_)) => {
                self.encoded_len() > QUICK_REGION_BYTES_MAX
            }
            _ => false,
        }
    }
}

impl TryFrom<pb::Query> for Query {
    type Error = Error;

    fn try_from(query: pb::Query) -> Result<Self, Error> {
        let from = query.origin.map(|origin| match origin {
            pb::query::Origin::Near(near) => point("near", Some(near)).map(Origin::Point),
            pb::query::Origin::NearId(id) => Ok(Origin::Object(from_text(&id))),
        });
        Ok(Self {
            collection: from_text(&query.collection),
            from: from.transpose()?,
            region: query.region.map(region).transpose()?.unwrap_or_default(),
            earth: earth(query.earth)?,
            filter: given(&query.filter)
                .map(str::parse)
                .transpose()?
                .map(Arc::new),
            max_age_ms: query.max_age_ms,
            consistency: consistency(query.consistency)?,
            partial: query.partial,
        })
    }
}

fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn region(region: Wire) -> Result<Region, Error> {
    let area = match region {
        Wire::RadiusM(radius_m) => return Ok(Region::Radius { radius_m }),
        Wire::Ring(pb::Ring { inner_m, outer_m }) => return Ok(Region::Ring { inner_m, outer_m }),
        Wire::Box(pb::Rectangle { width_m, height_m }) => {
            return Ok(Region::Box { width_m, height_m });
        }
        Wire::Viewport(v) => {
            Area::viewport(v.west, v.south, v.east, v.north).map_err(blame("viewport"))
        }
        Wire::Polygons(polygons) => {
            let rings = |polygon: &multi_polygon::Polygon| polygon.rings.iter().map(ring).collect();
            let parts: Result<_, Error> = polygons.polygons.iter().map(rings).collect();
            Area::polygon(parts?).map_err(blame("polygons"))
        }
        Wire::Geojson(text) => geojson::parse_area(&text).map_err(|e| e.with_field("geojson")),
        Wire::Cells(names) => Area::cells(cells(&names.cells)?).map_err(blame("cells")),
        Wire::KRing(ring) => {
            let cell = ring.cell.parse().map_err(blame("k_ring"))?;
            Area::k_ring(cell, ring.k).map_err(blame("k_ring"))
        }
    };
    area.map(Region::Area)
}

fn ring(ring: &multi_polygon::LinearRing) -> Result<Vec<Point>, Error> {
    let (positions, []) = ring.lon_lat.as_chunks() else {
        return Err(Error::invalid(
            "polygons",
            "a ring ends with a longitude that has no latitude",
        ));
    };
    let position = |&[lon, lat]: &[f64; 2]| Point::new(lat, lon).map_err(blame("polygons"));
    positions.iter().map(position).collect()
}

/// Reads the names of cells.
pub fn cells(names: &[String]) -> Result<Vec<Cell>, Error> {
    let parse = |name: &String| name.parse().map_err(blame("cells"));
    names.iter().map(parse).collect()
}

pub(super) fn cell_names(cells: &[Cell]) -> Vec<String> {
    cells.iter().map(Cell::to_string).collect()
}

/// Fails for the areas that a message cannot carry.
impl TryFrom<&Query> for pb::Query {
    type Error = Error;

    fn try_from(query: &Query) -> Result<Self, Error> {
        let mut from = query.from.clone();
        let region = match query.region {
            Region::Area(ref area) => area_region(area, &mut from)?,
            Region::Everywhere => None,
            Region::Radius { radius_m } => Some(Wire::RadiusM(radius_m)),
            Region::Ring { inner_m, outer_m } => Some(Wire::Ring(pb::Ring { inner_m, outer_m })),
            Region::Box { width_m, height_m } => {
                Some(Wire::Box(pb::Rectangle { width_m, height_m }))
            }
        };
        Ok(Self {
            collection: text(&query.collection),
            origin: from.map(|from| match from {
                Origin::Point(point) => pb::query::Origin::Near(point.into()),
                Origin::Object(id) => pb::query::Origin::NearId(text(&id)),
            }),
            region,
            filter: (query.filter.as_ref()).map_or_else(String::new, ToString::to_string),
            max_age_ms: query.max_age_ms,
            earth: pb::Earth::from(query.earth).into(),
            consistency: pb::Consistency::from(query.consistency).into(),
            partial: query.partial,
        })
    }
}

/// An area with a centre makes that the origin.
fn area_region(area: &Area, from: &mut Option<Origin>) -> Result<Option<Wire>, Error> {
    let (centre, region) = match *area {
        Area::Everywhere => return Ok(None),
        Area::Viewport {
            west,
            south,
            east,
            north,
        } => {
            return Ok(Some(Wire::Viewport(pb::Viewport {
                west,
                south,
                east,
                north,
            })));
        }
        Area::Polygon(ref polygon) => return polygons(polygon).map(Wire::Polygons).map(Some),
        Area::Cells(ref set) => {
            let cells = cell_names(set.cells());
            return Ok(Some(Wire::Cells(pb::Cells { cells })));
        }
        Area::Circle { centre, radius_m } => (centre, Wire::RadiusM(radius_m)),
        Area::Ring {
            centre,
            inner_m,
            outer_m,
        } => (centre, Wire::Ring(pb::Ring { inner_m, outer_m })),
        Area::Box {
            centre,
            width_m,
            height_m,
        } => (centre, Wire::Box(pb::Rectangle { width_m, height_m })),
    };
    if *from.get_or_insert(Origin::Point(centre)) != Origin::Point(centre) {
        let message = "a circle, ring or box must be centred on the query's origin";
        return Err(Error::invalid("region", message));
    }
    Ok(Some(region))
}

fn polygons(polygon: &Polygon) -> Result<pb::MultiPolygon, Error> {
    if polygon.is_even_odd() {
        let message = "only the Redis protocol takes an even-odd polygon";
        return Err(Error::invalid("region", message));
    }
    let ring = |points: &Vec<Point>| multi_polygon::LinearRing {
        lon_lat: points.iter().flat_map(|at| [at.lon(), at.lat()]).collect(),
    };
    let part = |rings: &Vec<Vec<Point>>| multi_polygon::Polygon {
        rings: rings.iter().map(ring).collect(),
    };
    Ok(pb::MultiPolygon {
        polygons: polygon.parts().iter().map(part).collect(),
    })
}

impl TryFrom<pb::SearchRequest> for Search {
    type Error = Error;

    fn try_from(request: pb::SearchRequest) -> Result<Self, Error> {
        Ok(Self {
            query: required("query", request.query)?.try_into()?,
            limit: request.limit,
            order: choice::<pb::Order, _>("order", request.order)?,
            after: given(&request.cursor).map(str::parse).transpose()?,
            select: match request.select {
                None => Select::All,
                Some(select) if select.attributes.is_empty() => Select::None,
                Some(select) => Select::Only(select.attributes),
            },
            explain: request.explain,
        })
    }
}

/// Asks for packed hits.
impl TryFrom<&Search> for pb::SearchRequest {
    type Error = Error;

    fn try_from(search: &Search) -> Result<Self, Error> {
        let attributes = match &search.select {
            Select::All => None,
            Select::None => Some(Vec::new()),
            Select::Only(names) => Some(names.clone()),
        };
        Ok(Self {
            query: Some((&search.query).try_into()?),
            limit: search.limit,
            order: pb::Order::from(search.order).into(),
            cursor: (search.after.as_ref()).map_or_else(String::new, ToString::to_string),
            select: attributes.map(|attributes| pb::Select { attributes }),
            explain: search.explain,
            packed: true,
        })
    }
}

impl TryFrom<pb::CountRequest> for Tally {
    type Error = Error;

    fn try_from(request: pb::CountRequest) -> Result<Self, Error> {
        let grid = given(&request.grid).map(str::parse).transpose();
        Ok(Self {
            query: required("query", request.query)?.try_into()?,
            grid: grid.map_err(blame("grid"))?,
            group_by: request.group_by,
        })
    }
}

impl TryFrom<&Tally> for pb::CountRequest {
    type Error = Error;

    fn try_from(tally: &Tally) -> Result<Self, Error> {
        Ok(Self {
            query: Some((&tally.query).try_into()?),
            grid: tally.grid.map_or_else(String::new, |grid| grid.to_string()),
            group_by: tally.group_by.clone(),
        })
    }
}
