//! Turns a caller's query into the selection that shards run.

use std::time::Instant;

use nearby_geo::{Area, Point};
use nearby_proto::{
    model::{Error, Key, Origin, Query, Region},
    shard::Selection,
};

use super::Core;

impl Core {
    /// The selection, and the query's origin if it has one. `pinned` overrides the position of an
    /// origin that is an object.
    pub(super) async fn resolve(
        &self,
        query: Query,
        pinned: Option<Point>,
        deadline: Instant,
    ) -> Result<(Selection, Option<Point>), Error> {
        let (from, except) = match query.from {
            None => (None, None),
            Some(Origin::Point(point)) => (Some(point), None),
            Some(Origin::Object(id)) if pinned.is_some() => (pinned, Some(id)),
            Some(Origin::Object(id)) => {
                let keys = vec![Key::new(&query.collection, &id)];
                // Boxed, so that the future of a search from a point stays small.
                let points = Box::pin(self.positions(keys, query.consistency, deadline)).await?;
                (Some(points[0]), Some(id))
            }
        };
        let written_since_ms = query
            .max_age_ms
            .map_or(0, |age_ms| self.shards.now_ms().saturating_sub(age_ms));
        let selection = Selection {
            collection: query.collection,
            area: area(query.region, from)?,
            earth: query.earth,
            filter: query.filter,
            written_since_ms,
            except,
        };
        Ok((selection, from))
    }
}

pub(super) fn no_origin() -> Error {
    Error::invalid("from", "give a point or an object to measure from")
}

fn area(region: Region, from: Option<Point>) -> Result<Area, Error> {
    let centre = || from.ok_or_else(no_origin);
    let (field, area) = match region {
        Region::Everywhere => return Ok(Area::Everywhere),
        Region::Area(area) => return Ok(area),
        Region::Radius { radius_m } => ("radius", Area::circle(centre()?, radius_m)),
        Region::Ring { inner_m, outer_m } => ("ring", Area::ring(centre()?, inner_m, outer_m)),
        Region::Box { width_m, height_m } => ("box", Area::rect(centre()?, width_m, height_m)),
    };
    area.map_err(|cause| Error::invalid(field, cause))
}
