//! The objects that a server is loaded with: the fleet, and inputs that nothing was tuned to.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use nearby_client::{Attributes, Key, Point, ValueRef};
use rand::RngExt;

use crate::fleet::{self, Fleet};

pub const COLLECTION: &str = "fleet";
const SEED: u64 = 1;

pub struct Dataset {
    pub objects: Vec<(Key, Point)>,
    /// What every object carries.
    pub attributes: Attributes,
}

impl Dataset {
    pub fn fleet(size: usize) -> Self {
        Self::of(Fleet::new(size, SEED).points)
    }

    /// A fleet that is all in one city.
    pub fn city(size: usize) -> Self {
        Self::of(Fleet::in_cities(1, size, SEED).points)
    }

    /// The fleet, cut into collections of ten objects that are close in latitude.
    pub fn small_collections(size: usize) -> Self {
        let mut points = Fleet::new(size, SEED).points;
        points.sort_by(|a, b| a.lat().total_cmp(&b.lat()));
        Self::named(points, |n| {
            Key::new(format!("team:{}", n / 10), Fleet::id(n))
        })
    }

    /// Uniform over the part of the globe that Redis accepts.
    pub fn globe(size: usize) -> Self {
        let rng = &mut fleet::rng(SEED);
        let point = |_| {
            let lat = rng.random_range(-0.995f64..0.995).asin().to_degrees();
            Point::new(lat, rng.random_range(-180.0..180.0)).expect("in range")
        };
        Self::of((0..size).map(point).collect())
    }

    pub fn long_ids(size: usize) -> Self {
        let points = Fleet::new(size, SEED).points;
        Self::named(points, |n| Key::new(COLLECTION, format!("{n:0>200}")))
    }

    /// Each object has 16 texts of 256 bytes.
    pub fn large_attributes(size: usize) -> Self {
        let names = Vec::from_iter((0..16).map(|n| format!("note{n}")));
        let text = "x".repeat(256);
        let pairs = names.iter().map(|name| (&**name, ValueRef::Text(&text)));
        Self {
            attributes: Attributes::new(pairs).expect("within the limits"),
            ..Self::fleet(size)
        }
    }

    /// The `lat` and `lon` columns of a gzipped CSV file.
    pub fn from_file(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
        let mut rows = csv::Reader::from_reader(GzDecoder::new(file));
        let header = rows.headers()?;
        let column = |name| {
            let found = header.iter().position(|title| title == name);
            found.with_context(|| format!("{} has no column {name}", path.display()))
        };
        let (lat, lon) = (column("lat")?, column("lon")?);
        let point = |row: csv::Result<csv::StringRecord>| {
            let row = row?;
            Ok(Point::new(row[lat].parse()?, row[lon].parse()?)?)
        };
        Ok(Self::of(rows.records().map(point).collect::<Result<_>>()?))
    }

    pub fn size(&self) -> usize {
        self.objects.len()
    }

    /// The ids, positions and write times, with nothing around them.
    pub fn live_bytes(&self) -> u64 {
        let bytes = |(key, _): &(Key, Point)| key.id.len() + 24 + self.attributes.bytes().len();
        self.objects.iter().map(bytes).sum::<usize>() as u64
    }

    fn of(points: Vec<Point>) -> Self {
        Self::named(points, |n| Key::new(COLLECTION, Fleet::id(n)))
    }

    fn named(points: Vec<Point>, key: impl Fn(usize) -> Key) -> Self {
        Self {
            objects: (0..).map(key).zip(points).collect(),
            attributes: Attributes::default(),
        }
    }
}
