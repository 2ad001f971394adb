//! Parses `GEOSEARCH`, `GEOSEARCHSTORE` and the four `GEORADIUS` commands into one form.

use std::sync::Arc;

use nearby_geo::{Area, Point};
use nearby_proto::{
    filter::Filter,
    model::{Id, Order},
};

use super::{arguments::Arguments, command::Command, geometry, reply::Refusal};

pub struct GeoSearch {
    pub key: Id,
    pub centre: Centre,
    /// On Redis's sphere.
    pub shape: Shape,
    pub unit_m: f64,
    pub options: Options,
}

#[derive(Default)]
pub struct Options {
    pub count: Option<u32>,
    pub order: Order,
    pub with: With,
    pub filter: Option<Arc<Filter>>,
    pub max_age_ms: Option<u64>,
    /// The key that the hits replace, and whether their scores are then distances.
    pub store: Option<Id>,
    pub store_distances: bool,
}

pub enum Centre {
    Point(Point),
    Member(Id),
}

pub enum Shape {
    Circle { radius_m: f64 },
    Box { width_m: f64, height_m: f64 },
    Polygon(Area),
}

/// What each hit brings beside its name.
#[derive(Clone, Copy, Default)]
pub struct With {
    pub distance: bool,
    pub hash: bool,
    pub position: bool,
    pub attributes: bool,
}

impl With {
    pub fn count(self) -> usize {
        [self.distance, self.hash, self.position, self.attributes]
            .map(usize::from)
            .iter()
            .sum()
    }
}

impl GeoSearch {
    pub fn parse(command: Command, mut arguments: Arguments<'_>) -> Result<Self, Refusal> {
        use Command::{
            GeoRadius, GeoRadiusByMember, GeoRadiusByMemberRo, GeoRadiusRo, GeoSearchStore,
        };
        let mut options = Options::default();
        if command == GeoSearchStore {
            options.store = Some(arguments.id()?);
        }
        let key = arguments.id()?;
        let mut centre = match command {
            GeoRadius | GeoRadiusRo => Some(Centre::Point(arguments.point()?)),
            GeoRadiusByMember | GeoRadiusByMemberRo => Some(Centre::Member(arguments.id()?)),
            _ => None,
        };
        let positional = centre.is_some();
        let may_store = matches!(command, GeoRadius | GeoRadiusByMember);
        let mut shape = positional.then(|| circle(&mut arguments)).transpose()?;
        let mut any = false;

        while let Some(word) = arguments.keyword() {
            let left = arguments.len();
            let by = shape.as_ref().map(|(shape, _)| shape);
            let may_centre = !positional && !matches!(by, Some(Shape::Polygon(_)));
            match (word.get(), &centre, by) {
                (b"withdist", ..) => options.with.distance = true,
                (b"withhash", ..) => options.with.hash = true,
                (b"withcoord", ..) => options.with.position = true,
                (b"withattributes", ..) => options.with.attributes = true,
                (b"any", ..) => any = true,
                (b"asc", ..) => options.order = Order::Nearest,
                (b"desc", ..) => options.order = Order::Farthest,
                (b"count", ..) => match arguments.integer()? {
                    ..=0 => return Err(Refusal::err("COUNT must be > 0")),
                    count => options.count = Some(count.try_into().unwrap_or(u32::MAX)),
                },
                (b"where", ..) => {
                    let filter = arguments.text()?.parse().map_err(Refusal::err)?;
                    options.filter = Some(Arc::new(filter));
                }
                (b"maxage", ..) => match arguments.float("need numeric MAXAGE")? {
                    ..0.0 => return Err(Refusal::err("MAXAGE cannot be negative")),
                    seconds => options.max_age_ms = Some((seconds * 1e3) as u64),
                },
                (b"storedist", ..) if command == GeoSearchStore => options.store_distances = true,
                (word @ (b"store" | b"storedist"), ..) if may_store => {
                    options.store = Some(arguments.id()?);
                    options.store_distances = word == b"storedist";
                }
                (b"frommember", None | Some(Centre::Member(_)), _) if may_centre => {
                    centre = Some(Centre::Member(arguments.id()?));
                }
                (b"fromlonlat", None | Some(Centre::Point(_)), _) if may_centre && left >= 2 => {
                    centre = Some(Centre::Point(arguments.point()?));
                }
                (b"byradius", _, None | Some(Shape::Circle { .. })) if !positional && left >= 2 => {
                    shape = Some(circle(&mut arguments)?);
                }
                (b"bybox", _, None | Some(Shape::Box { .. })) if left >= 3 => {
                    shape = Some(rectangle(&mut arguments)?);
                }
                (b"bypolygon", None, None) | (b"bypolygon", _, Some(Shape::Polygon(_))) => {
                    let vertices = vertices(&mut arguments)?;
                    centre = Some(Centre::Point(geometry::centroid(&vertices)));
                    let area = Area::even_odd_polygon(vertices).map_err(Refusal::err)?;
                    shape = Some((Shape::Polygon(area), 1.0));
                }
                _ => return Err(Refusal::SYNTAX),
            }
        }

        if options.store.is_some() && options.with.count() > 0 {
            let what = match command {
                GeoSearchStore => "GEOSEARCHSTORE",
                _ => "STORE option in GEORADIUS",
            };
            return Err(Refusal::err(format_args!(
                "{what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )));
        }
        let missing = |what| {
            Refusal::err(format_args!(
                "exactly one of {what} can be specified for {}",
                command.name()
            ))
        };
        let centre = centre.ok_or_else(|| missing("FROMMEMBER or FROMLONLAT"))?;
        let (shape, unit_m) = shape.ok_or_else(|| missing("BYRADIUS, BYBOX and BYPOLYGON"))?;
        if any && options.count.is_none() {
            return Err(Refusal::err("the ANY argument requires COUNT argument"));
        }
        Ok(Self {
            key,
            centre,
            shape,
            unit_m,
            options,
        })
    }
}

/// A shape and the metres in its unit.
fn circle(arguments: &mut Arguments<'_>) -> Result<(Shape, f64), Refusal> {
    let radius = arguments.float("need numeric radius")?;
    if radius < 0.0 {
        return Err(Refusal::err("radius cannot be negative"));
    }
    let unit_m = arguments.unit_m()?;
    let radius_m = radius * unit_m;
    Ok((Shape::Circle { radius_m }, unit_m))
}

fn rectangle(arguments: &mut Arguments<'_>) -> Result<(Shape, f64), Refusal> {
    let width = arguments.float("need numeric width")?;
    let height = arguments.float("need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err(Refusal::err("height or width cannot be negative"));
    }
    let unit_m = arguments.unit_m()?;
    let (width_m, height_m) = (width * unit_m, height * unit_m);
    Ok((Shape::Box { width_m, height_m }, unit_m))
}

fn vertices(arguments: &mut Arguments<'_>) -> Result<Vec<Point>, Refusal> {
    let count = (arguments.integer()).map_err(|_| Refusal::err("invalid number of vertices"))?;
    if count < 3 || count > arguments.len() as i64 / 2 {
        return Err(Refusal::err(
            "GEOSEARCH BYPOLYGON must have at least 3 vertices",
        ));
    }
    (0..count).map(|_| arguments.point()).collect()
}
