//! Points, distances, areas, grids and the in-memory index. No IO happens here.
//!
//! - [`Point`] and [`Earth`] give the one distance that every answer is ordered by.
//! - An [`Area`] says where to look.
//! - A [`Grid`] cuts the Earth into [`Cell`]s, and a [`Partition`] routes points and areas to them.
//! - An [`Index`] finds the points of one collection.
//! - [`Crs`] converts from and to the offset coordinates of Chinese maps.
//!
//! Whatever prunes (bounds, outlines, covers) errs towards keeping too much. Only
//! [`Area::contains`] and [`Earth::distance_m`] decide an answer.

mod area;
mod bounds;
mod crs;
mod earth;
mod grid;
mod index;
mod partition;
mod point;
mod sphere;
mod units;

pub use area::{Area, CellSet, InvalidArea, Polygon};
pub use crs::{Crs, InvalidCrs};
pub use earth::Earth;
pub use grid::{Cell, Grid, InvalidCell, InvalidGrid, Scheme};
pub use index::{Found, Index, Nearest, Warm};
pub use partition::{Cover, InvalidPartition, Partition};
pub use point::{InvalidPoint, Point};
pub use sphere::EARTH_RADIUS_M;
pub use units::{InvalidDistance, parse_distance_m};
