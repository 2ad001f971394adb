//! What a search or a count is about. The same fields serve a query string and a JSON body.

use std::{fmt, marker::PhantomData, str::FromStr, sync::Arc};

use nearby_geo::{Area, Point, parse_distance_m};
use nearby_proto::{
    geojson,
    model::{self, Error, Origin, Query, Region},
    wire::{self, blame},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use serde_json::Value;
use utoipa::ToSchema;

use super::extract;

/// Declares a request with the fields of a [`Question`], then its own. Serde's `flatten` would
/// lose the refusal of unknown fields, and with it the error for a misspelt `radius`.
macro_rules! with_question {
    ($(#[$meta:meta])* pub struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize, utoipa::ToSchema, utoipa::IntoParams)]
        $(#[$meta])*
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            /// The latitude to measure from, in WGS84 degrees.
            #[schema(minimum = -90, maximum = 90)]
            #[param(minimum = -90, maximum = 90)]
            pub lat: Option<f64>,
            /// The longitude to measure from.
            #[schema(minimum = -180, maximum = 180)]
            #[param(minimum = -180, maximum = 180)]
            pub lon: Option<f64>,
            /// Measures from this object instead, and leaves it out of the answer.
            pub near_id: Option<String>,
            /// Only objects this near.
            pub radius: Option<Distance>,
            /// With `radius`: only objects at least this far away.
            pub inner_radius: Option<Distance>,
            /// With `height`: only objects in a box centred on the origin.
            pub width: Option<Distance>,
            pub height: Option<Distance>,
            /// Only objects in a map's viewport: west, south, east, north.
            #[schema(value_type = Option<Vec<f64>>)]
            #[param(value_type = Option<String>, pattern = "^-?[0-9]{1,3}(\\.[0-9]+)?(,-?[0-9]{1,3}(\\.[0-9]+)?){3}$")]
            pub bbox: Option<List<f64>>,
            /// Only objects in these cells, such as `h3:841fb47ffffffff`, `geohash:u09t` or `s2:47e66f`.
            #[schema(value_type = Option<Vec<String>>)]
            #[param(value_type = Option<String>)]
            pub cells: Option<List<String>>,
            /// With one H3 cell in `cells`: also the cells up to this many steps from it.
            #[serde(default, deserialize_with = "super::strict::whole")]
            pub k_ring: Option<u32>,
            /// Only objects in a GeoJSON Polygon or MultiPolygon, or in features that hold them.
            #[schema(value_type = Option<Object>)]
            #[param(value_type = Option<String>)]
            pub within: Option<serde_json::Value>,
            /// A condition on attributes, such as `status = 'free' and seats >= 4`.
            #[serde(rename = "where")]
            pub filter: Option<String>,
            /// Only objects written within this many milliseconds.
            #[serde(default, deserialize_with = "super::strict::whole")]
            pub max_age_ms: Option<u64>,
            pub earth: Option<Earth>,
            pub consistency: Option<Consistency>,
            /// Answers without the shards that cannot be reached, and lists them as `gaps`.
            pub partial: Option<bool>,
            $($own)*
        }

        impl $name {
            /// Whether its area could take long to build.
            fn is_heavy(&self) -> bool {
                self.within.is_some() || self.cells.is_some()
            }

            fn query(&self, collection: Id) -> Result<Query, Error> {
                let question = $crate::http::question::Question {
                    lat: self.lat,
                    lon: self.lon,
                    near_id: self.near_id.as_deref(),
                    radius: self.radius.as_ref(),
                    inner_radius: self.inner_radius.as_ref(),
                    width: self.width.as_ref(),
                    height: self.height.as_ref(),
                    bbox: self.bbox.as_ref(),
                    cells: self.cells.as_ref(),
                    k_ring: self.k_ring,
                    within: self.within.as_ref(),
                    filter: self.filter.as_deref(),
                };
                Ok(Query {
                    collection,
                    max_age_ms: self.max_age_ms,
                    earth: self.earth.unwrap_or_default().into(),
                    consistency: self.consistency.unwrap_or_default().into(),
                    partial: self.partial.unwrap_or_default(),
                    ..question.query()?
                })
            }
        }
    };
}
pub(super) use with_question;

/// The fields that depend on each other, or need parsing.
pub struct Question<'a> {
    pub lat: Option<f64>,
    pub lon: Option<f64>,
    pub near_id: Option<&'a str>,
    pub radius: Option<&'a Distance>,
    pub inner_radius: Option<&'a Distance>,
    pub width: Option<&'a Distance>,
    pub height: Option<&'a Distance>,
    pub bbox: Option<&'a List<f64>>,
    pub cells: Option<&'a List<String>>,
    pub k_ring: Option<u32>,
    pub within: Option<&'a Value>,
    pub filter: Option<&'a str>,
}

/// Metres, or a number with a unit: `500m`, `2km`, `3mi`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "give metres, or text such as \"2km\"")]
pub enum Distance {
    Metres(f64),
    Text(String),
}

/// An array in a body; in a query string, values with commas between them.
pub struct List<T>(pub Vec<T>);

/// What distances are measured on: a sphere, or the WGS84 ellipsoid.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Earth {
    #[default]
    Sphere,
    Wgs84,
}

/// Who answers: the leader under its lease, the leader after asking a majority, or any replica.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Consistency {
    #[default]
    Lease,
    Quorum,
    Stale,
}

impl Question<'_> {
    pub fn query(&self) -> Result<Query, Error> {
        let from = match (self.lat, self.lon, self.near_id) {
            (None, None, None) => None,
            (Some(lat), Some(lon), None) => Some(Origin::Point(point(lat, lon)?)),
            (None, None, Some(id)) => Some(Origin::Object(extract::id("near_id", id)?)),
            (_, _, Some(_)) => return Err(Error::invalid("near_id", "give it, or lat and lon")),
            (Some(_), None, None) => return Err(Error::invalid("lon", "lat needs it")),
            (None, Some(_), None) => return Err(Error::invalid("lat", "lon needs it")),
        };
        let region = self.region()?;
        if from.is_none() && !matches!(region, Region::Everywhere | Region::Area(_)) {
            let message = "a radius or a box needs a centre: lat and lon, or near_id";
            return Err(Error::invalid("lat", message));
        }
        let filter = self.filter.map(str::parse).transpose()?;
        Ok(Query {
            from,
            region,
            filter: filter.map(Arc::new),
            ..Query::default()
        })
    }

    fn region(&self) -> Result<Region, Error> {
        let regions = [
            ("radius", self.circle()?),
            ("width", self.rectangle()?),
            ("bbox", self.bbox.map(viewport).transpose()?),
            ("cells", self.cell_area()?),
            ("within", self.within.map(polygon).transpose()?),
        ];
        let mut given = (regions.into_iter()).filter_map(|(name, region)| Some((name, region?)));
        match (given.next(), given.next()) {
            (Some((first, _)), Some((second, _))) => Err(Error::invalid(
                second,
                format!("give one area; {first} is one already"),
            )),
            (only, _) => Ok(only.map(|(_, region)| region).unwrap_or_default()),
        }
    }

    fn circle(&self) -> Result<Option<Region>, Error> {
        let inner_m = metres("inner_radius", self.inner_radius)?;
        match (inner_m, metres("radius", self.radius)?) {
            (None, radius_m) => Ok(radius_m.map(|radius_m| Region::Radius { radius_m })),
            (Some(inner_m), Some(outer_m)) => Ok(Some(Region::Ring { inner_m, outer_m })),
            (Some(_), None) => Err(Error::invalid("radius", "inner_radius needs it")),
        }
    }

    fn rectangle(&self) -> Result<Option<Region>, Error> {
        match (metres("width", self.width)?, metres("height", self.height)?) {
            (None, None) => Ok(None),
            (Some(width_m), Some(height_m)) => Ok(Some(Region::Box { width_m, height_m })),
            (Some(_), None) => Err(Error::invalid("height", "width needs it")),
            (None, Some(_)) => Err(Error::invalid("width", "height needs it")),
        }
    }

    fn cell_area(&self) -> Result<Option<Region>, Error> {
        let cells = self.cells.map(|names| wire::cells(&names.0)).transpose()?;
        let area = match (cells.as_deref(), self.k_ring) {
            (None, None) => return Ok(None),
            (Some(cells), None) => Area::cells(cells.iter().copied()).map_err(blame("cells")),
            (Some(&[cell]), Some(k)) => Area::k_ring(cell, k).map_err(blame("k_ring")),
            (_, Some(_)) => Err(Error::invalid("cells", "k_ring needs exactly one cell")),
        };
        Ok(Some(Region::Area(area?)))
    }
}

pub fn point(lat: f64, lon: f64) -> Result<Point, Error> {
    Point::new(lat, lon).map_err(blame(if lat.abs() <= 90.0 { "lon" } else { "lat" }))
}

fn metres(field: &str, distance: Option<&Distance>) -> Result<Option<f64>, Error> {
    let parsed = distance.map(|distance| match distance {
        Distance::Metres(metres) => parse_distance_m(&metres.to_string()),
        Distance::Text(text) => parse_distance_m(text),
    });
    parsed.transpose().map_err(blame(field))
}

fn viewport(bbox: &List<f64>) -> Result<Region, Error> {
    let [west, south, east, north] = bbox.0[..] else {
        let message = "give four numbers: west, south, east, north";
        return Err(Error::invalid("bbox", message));
    };
    let area = Area::viewport(west, south, east, north);
    area.map(Region::Area).map_err(blame("bbox"))
}

fn polygon(within: &Value) -> Result<Region, Error> {
    Ok(Region::Area(match within {
        Value::String(text) => geojson::parse_area(text)?,
        value => geojson::area(value)?,
    }))
}

impl From<Earth> for nearby_geo::Earth {
    fn from(earth: Earth) -> Self {
        match earth {
            Earth::Sphere => Self::Sphere,
            Earth::Wgs84 => Self::Wgs84,
        }
    }
}

impl From<Consistency> for model::Consistency {
    fn from(consistency: Consistency) -> Self {
        match consistency {
            Consistency::Lease => Self::Lease,
            Consistency::Quorum => Self::Quorum,
            Consistency::Stale => Self::Stale,
        }
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err: fmt::Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // JSON insists on an array here, while a query string offers its text regardless.
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + FromStr<Err: fmt::Display>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<List<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(List)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        let parse = |item: &str| item.trim().parse().map_err(E::custom);
        let items = text.split_terminator(',').map(parse);
        items.collect::<Result<_, _>>().map(List)
    }
}
