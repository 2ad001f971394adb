//! What an area tells the index and the router so that they can skip most of the Earth.

use super::{Area, viewport_pieces};
use crate::bounds::{Bounds, Overlap};
use crate::sphere::{Origin, cos_deg, haversine_above, haversine_below, haversine_deg, metres};
use crate::{EARTH_RADIUS_M, Earth, Point};

impl Area {
    /// A rectangle that holds the area. It may run past ±180.
    #[inline]
    pub(crate) fn bounds(&self, earth: Earth) -> Bounds {
        match *self {
            Area::Everywhere => Bounds::WORLD,
            Area::Circle { centre, radius_m }
            | Area::Ring {
                centre,
                outer_m: radius_m,
                ..
            } => Bounds::around(centre, earth.sphere_max_m(radius_m)),
            Area::Box {
                centre,
                width_m,
                height_m,
            } => {
                // The width is that of a great circle. Along the parallel it is up to π/2 times more.
                let east_m = earth.sphere_max_m(width_m / 2.0) * std::f64::consts::FRAC_PI_2;
                Bounds::reaching(centre, east_m, earth.sphere_max_m(height_m / 2.0))
            }
            Area::Viewport {
                west,
                south,
                east,
                north,
            } => Bounds::enclosing(viewport_pieces(west, south, east, north)),
            Area::Polygon(ref polygon) => polygon.bounds(),
            Area::Cells(ref cells) => cells.bounds(),
        }
    }

    /// The centre and the angle, in radians, of a circle that holds the area.
    #[inline]
    pub(crate) fn cap(&self, earth: Earth) -> (Point, f64) {
        if let Area::Circle { centre, radius_m }
        | Area::Ring {
            centre,
            outer_m: radius_m,
            ..
        } = *self
        {
            return (centre, earth.sphere_max_m(radius_m) / EARTH_RADIUS_M);
        }
        let bounds = self.bounds(earth);
        let origin = Origin::new(bounds.centre());
        let haversine = bounds
            .pieces()
            .map(|piece| origin.haversine_max(&piece))
            .fold(0.0, f64::max);
        (origin.point, metres(haversine) / EARTH_RADIUS_M)
    }

    pub(crate) fn overlap(&self, bounds: &Bounds, earth: Earth) -> Overlap {
        // Haversines that are surely beyond, and surely short of, a distance.
        let beyond = |distance_m| haversine_above(earth.sphere_max_m(distance_m));
        let short_of = |distance_m| haversine_below(earth.sphere_min_m(distance_m));
        let (none, all) = match *self {
            Area::Everywhere => (false, true),
            Area::Circle { centre, radius_m } => {
                let origin = Origin::new(centre);
                let none = origin.haversine_min(bounds) > beyond(radius_m);
                (
                    none,
                    !none && origin.haversine_max(bounds) < short_of(radius_m),
                )
            }
            Area::Ring {
                centre,
                inner_m,
                outer_m,
            } => {
                let origin = Origin::new(centre);
                let (min, max) = (origin.haversine_min(bounds), origin.haversine_max(bounds));
                (
                    min > beyond(outer_m) || max < short_of(inner_m),
                    min > beyond(inner_m) && max < short_of(outer_m),
                )
            }
            Area::Box {
                centre: Point { lat, lon },
                width_m,
                height_m,
            } => {
                let along = |lat, lon_gap| cos_deg(lat).powi(2) * haversine_deg(lon_gap);
                (
                    haversine_deg(bounds.lat_gap_min(lat)) > beyond(height_m / 2.0)
                        || along(bounds.lat_max(), bounds.lon_gap_min(lon)) > beyond(width_m / 2.0),
                    haversine_deg(bounds.lat_gap_max(lat)) < short_of(height_m / 2.0)
                        && along(bounds.lat_min(), bounds.lon_gap_max(lon))
                            < short_of(width_m / 2.0),
                )
            }
            Area::Viewport {
                west,
                south,
                east,
                north,
            } => {
                let mut pieces = viewport_pieces(west, south, east, north);
                (
                    !pieces.clone().any(|piece| piece.touches(bounds)),
                    pieces.any(|piece| piece.holds(bounds)),
                )
            }
            Area::Polygon(ref polygon) => return polygon.overlap(bounds),
            Area::Cells(ref cells) => return cells.overlap(bounds),
        };
        match (none, all) {
            (true, _) => Overlap::None,
            (_, true) => Overlap::All,
            _ => Overlap::Part,
        }
    }
}
