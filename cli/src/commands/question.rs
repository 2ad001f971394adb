//! The flags that `search`, `count` and `heatmap` share: which objects, and how they are read.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::ArgGroup;
use nearby_geo::{Area, Cell, Crs, Point, parse_distance_m};
use nearby_proto::{
    filter::Filter,
    geojson,
    model::{Gap, Id, Origin, Query, Region},
};
use serde_json::Value;

use super::values::{self, Freshness};
use crate::terminal::tell;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Which objects",
    group(ArgGroup::new("origin")),
    group(ArgGroup::new("area"))
)]
pub struct Question {
    #[arg(value_parser = values::id, help_heading = None)]
    pub collection: Id,
    /// Measure from this point
    #[arg(
        long,
        value_name = "LAT,LON",
        allow_hyphen_values = true,
        group = "origin"
    )]
    near: Vec<Point>,
    /// Measure from this object, and leave it out
    #[arg(long, value_name = "ID", value_parser = values::id, group = "origin")]
    near_id: Vec<Id>,
    /// Within this distance, such as 500m, 2km or 3mi
    #[arg(long, value_name = "DISTANCE", value_parser = parse_distance_m, allow_hyphen_values = true)]
    #[arg(group = "area", requires = "origin")]
    radius: Option<f64>,
    /// With --radius: at least this far away
    #[arg(long, value_name = "DISTANCE", value_parser = parse_distance_m, allow_hyphen_values = true)]
    #[arg(requires = "radius", conflicts_with_all = ["size", "bbox", "within", "cell"])]
    inner_radius: Option<f64>,
    /// In a box centred on the point or object, such as 2km,500m
    #[arg(long = "box", value_name = "WIDTH,HEIGHT", value_parser = values::size_m)]
    #[arg(allow_hyphen_values = true, group = "area", requires = "origin")]
    size: Option<(f64, f64)>,
    /// In a map's viewport, in degrees
    #[arg(long, value_name = "WEST,SOUTH,EAST,NORTH", value_parser = values::corners)]
    #[arg(allow_hyphen_values = true, group = "area")]
    bbox: Option<(Point, Point)>,
    /// In the polygons of a GeoJSON file, or - for standard input
    #[arg(long, value_name = "FILE", group = "area")]
    within: Option<PathBuf>,
    /// In these cells, such as h3:841fb47ffffffff, geohash:u09t or s2:47e66f
    #[arg(long, value_delimiter = ',', group = "area")]
    cell: Vec<Cell>,
    /// With one H3 --cell: also the cells up to K steps from it
    #[arg(long, value_name = "K", requires = "cell", conflicts_with_all = ["radius", "size", "bbox", "within"])]
    k_ring: Option<u32>,
    /// Whose attributes pass, such as "status = 'free' and seats >= 4"
    #[arg(long = "where", value_name = "FILTER")]
    filter: Option<Filter>,
    /// Written within this long, such as 15s
    #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
    max_age: Option<u64>,
    /// Measure on the WGS84 ellipsoid, as PostGIS does, and not on a sphere
    #[arg(long)]
    ellipsoid: bool,
    /// The coordinate system of the positions given and shown: wgs84, gcj02 or bd09
    #[arg(long, default_value_t)]
    pub crs: Crs,
    /// Who answers: the leader, the leader after a majority check, or any replica
    #[arg(long, value_enum, default_value_t)]
    consistency: Freshness,
    /// Answer without the shards that cannot be reached, and name them on standard error
    #[arg(long)]
    partial: bool,
}

impl Question {
    /// One query for each origin, or a single one if there is none.
    pub fn queries(&self) -> Result<Vec<Query>> {
        let query = Query {
            collection: self.collection.clone(),
            from: None,
            region: self.region()?,
            earth: values::earth(self.ellipsoid),
            filter: self.filter.clone().map(Arc::new),
            max_age_ms: self.max_age,
            consistency: self.consistency.into(),
            partial: self.partial,
        };
        let points = self
            .near
            .iter()
            .map(|point| Origin::Point(self.crs.to_wgs84(*point)));
        let origins = points.chain(self.near_id.iter().cloned().map(Origin::Object));
        let queries: Vec<_> = origins
            .map(|from| Query {
                from: Some(from),
                ..query.clone()
            })
            .collect();
        Ok(if queries.is_empty() {
            vec![query]
        } else {
            queries
        })
    }

    fn region(&self) -> Result<Region> {
        Ok(match (self.inner_radius, self.radius, self.size) {
            (Some(inner_m), Some(outer_m), _) => Region::Ring { inner_m, outer_m },
            (_, Some(radius_m), _) => Region::Radius { radius_m },
            (.., Some((width_m, height_m))) => Region::Box { width_m, height_m },
            _ => self.area()?.map_or(Region::Everywhere, Region::Area),
        })
    }

    fn area(&self) -> Result<Option<Area>> {
        Ok(Some(
            match (self.bbox, &self.within, &self.cell[..], self.k_ring) {
                (Some((south_west, north_east)), ..) => {
                    let [low, high] =
                        [south_west, north_east].map(|corner| self.crs.to_wgs84(corner));
                    Area::viewport(low.lon(), low.lat(), high.lon(), high.lat())
                        .context("--bbox")?
                }
                (_, Some(path), ..) => self
                    .polygons(path)
                    .with_context(|| format!("--within {}", path.display()))?,
                (.., [], _) => return Ok(None),
                (.., cells, None) => Area::cells(cells.iter().copied()).context("--cell")?,
                (.., [cell], Some(k)) => Area::k_ring(*cell, k).context("--k-ring")?,
                _ => anyhow::bail!("--k-ring takes one --cell"),
            },
        ))
    }

    fn polygons(&self, path: &Path) -> Result<Area> {
        let mut text = String::new();
        match path == "-" {
            true => io::stdin().read_to_string(&mut text)?,
            false => fs::File::open(path)?.read_to_string(&mut text)?,
        };
        let mut json = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("it is not GeoJSON")?;
        convert_positions(&mut json, &|point| self.crs.to_wgs84(point));
        geojson::area(&json).map_err(|error| anyhow::anyhow!("{}", error.message()))
    }
}

/// Converts every position in a GeoJSON value.
pub fn convert_positions(json: &mut Value, convert: &impl Fn(Point) -> Point) {
    match json {
        Value::Array(elements) => match &mut elements[..] {
            [lon @ Value::Number(_), lat @ Value::Number(_), ..] => {
                let degrees = lat.as_f64().zip(lon.as_f64());
                if let Some(point) = degrees
                    .and_then(|(lat, lon)| Point::new(lat, lon).ok())
                    .map(convert)
                {
                    (*lat, *lon) = (point.lat().into(), point.lon().into());
                }
            }
            elements => elements
                .iter_mut()
                .for_each(|element| convert_positions(element, convert)),
        },
        Value::Object(members) => members
            .values_mut()
            .for_each(|member| convert_positions(member, convert)),
        _ => {}
    }
}

/// Says what a partial answer lacks.
pub fn tell_gaps(gaps: &[Gap]) {
    for gap in gaps {
        let (shard, cells, cause) = (gap.shard, list_cells(&gap.cells), &gap.cause);
        tell(format!(
            "warning: the answer lacks shard {shard} (cells: {cells}): {cause}"
        ));
    }
}

/// The cluster lists no cells for an area that has too many.
pub fn list_cells(cells: &[Cell]) -> String {
    match cells {
        [] => "all of its own".into(),
        _ => cells
            .iter()
            .map(Cell::to_string)
            .collect::<Vec<_>>()
            .join(" "),
    }
}
