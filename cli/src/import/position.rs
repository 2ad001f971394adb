//! Finds the columns that hold a file's positions, or says why it cannot tell.
//!
//! Headings propose and cells decide: a candidate stands only if its sampled cells are degrees.

use anyhow::{Result, bail};
use nearby_geo::Point;

use super::{
    ReadOptions,
    coordinates::{self, Axis, LatLon, shortened},
    report::{Problem, Trouble},
    sample::{self, Role, Sample, cell},
};

/// Two pairs of columns that are never farther apart than this name the same places.
const SAME_PLACE_M: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Columns {
        lat: usize,
        lon: usize,
    },
    /// WKT, GeoJSON or a pair of numbers in one cell.
    Cell {
        column: usize,
        lon_first: bool,
    },
}

/// How a candidate fares on the sample's rows that have something in its cells.
#[derive(Default)]
struct Trial {
    filled: usize,
    valid: usize,
    valid_if_swapped: usize,
    out_of_range: Option<LatLon>,
    unreadable: Option<String>,
}

impl Position {
    pub fn choose(sample: &Sample, options: &ReadOptions) -> Result<Self> {
        if let Some(given) = Self::given(sample, options)? {
            return given.checked(sample);
        }
        let named = named(sample, options);
        let sound: Vec<_> = (named.iter().copied().chain(unnamed(sample, options)))
            .filter(|candidate| candidate.trial(sample).is_sound())
            .collect();
        let Some((&first, others)) = sound.split_first() else {
            return match named.first() {
                Some(candidate) => candidate.checked(sample),
                None => bail!(
                    "found no coordinates: name their columns with --lat and --lon, or --point; {}",
                    sample.listing()
                ),
            };
        };
        if let Self::Cell { column, .. } = first
            && !options.lon_first
            && !options.lat_first
            && sample.cells(column).any(|cell| cell.starts_with('['))
            && !named_with_order(sample, column)
        {
            bail!(
                "column {:?} holds arrays, which some write as [lon, lat] and some as [lat, lon]: \
                 give --lon-first or --lat-first",
                sample.headings[column]
            );
        }
        let is_finer =
            |other: &&Self| matches!(other, Self::Columns { .. }) && other.refines(first, sample);
        let finer = others.iter().find(is_finer);
        Ok(*finer.unwrap_or(&first))
    }

    /// The columns that the flags name, if they do.
    pub fn given(sample: &Sample, options: &ReadOptions) -> Result<Option<Self>> {
        Ok(match (&options.lat, &options.lon, &options.point) {
            (Some(lat), Some(lon), _) => Some(Self::Columns {
                lat: sample.column("--lat", lat)?,
                lon: sample.column("--lon", lon)?,
            }),
            (.., Some(point)) => Some(Self::Cell {
                column: sample.column("--point", point)?,
                lon_first: options.lon_first,
            }),
            _ => None,
        })
    }

    #[inline]
    pub fn read<'a>(self, cell: impl Fn(usize) -> &'a str) -> Result<Point, Trouble> {
        let LatLon(lat, lon) = self.numbers(cell)?;
        Point::new(lat, lon).map_err(|error| Problem::BadPosition.because(error))
    }

    pub fn uses(self, other: usize) -> bool {
        match self {
            Self::Columns { lat, lon } => other == lat || other == lon,
            Self::Cell { column, .. } => other == column,
        }
    }

    pub fn describe(self, sample: &Sample) -> String {
        let name = |column: usize| &sample.headings[column];
        match self {
            Self::Columns { lat, lon } => {
                format!("latitude {:?}, longitude {:?}", name(lat), name(lon))
            }
            Self::Cell { column, .. } => format!("column {:?}", name(column)),
        }
    }

    #[inline]
    fn numbers<'a>(self, cell: impl Fn(usize) -> &'a str) -> Result<LatLon, Trouble> {
        let filled = |column| match cell(column) {
            "" => Err(Problem::NoPosition.because("")),
            text => Ok(text),
        };
        let degrees = |column, axis, name: &str| {
            let text = filled(column)?;
            coordinates::degrees(text, axis).ok_or_else(|| {
                Problem::BadPosition.because(format!("{:?} is not a {name}", shortened(text)))
            })
        };
        match self {
            Self::Columns { lat, lon } => Ok(LatLon(
                degrees(lat, Axis::Lat, "latitude")?,
                degrees(lon, Axis::Lon, "longitude")?,
            )),
            Self::Cell { column, lon_first } => coordinates::point(filled(column)?, lon_first)
                .map_err(|why| Problem::BadPosition.because(why)),
        }
    }

    fn trial(self, sample: &Sample) -> Trial {
        let mut trial = Trial::default();
        for row in &sample.rows {
            match self.numbers(|column| cell(row, column)) {
                Ok(LatLon(lat, lon)) => {
                    trial.valid_if_swapped += usize::from(Point::new(lon, lat).is_ok());
                    if Point::new(lat, lon).is_ok() {
                        trial.valid += 1;
                    } else {
                        trial.out_of_range.get_or_insert(LatLon(lat, lon));
                    }
                }
                Err(trouble) if trouble.problem == Problem::NoPosition => continue,
                Err(trouble) => drop(trial.unreadable.get_or_insert(trouble.detail)),
            }
            trial.filled += 1;
        }
        trial
    }

    /// Refuses columns that are swapped, projected or wholly unreadable.
    pub fn checked(self, sample: &Sample) -> Result<Self> {
        let trial = self.trial(sample);
        let what = self.describe(sample);
        if let Some(LatLon(lat, lon)) = trial.out_of_range.filter(|_| !trial.is_sound()) {
            if trial.looks_swapped() {
                let flags = match self {
                    Self::Columns { lat, lon } => format!(
                        "give --lat {:?} --lon {:?}",
                        sample.headings[lon], sample.headings[lat]
                    ),
                    Self::Cell {
                        lon_first: true, ..
                    } => "give --lat-first".into(),
                    Self::Cell { .. } => "for a pair of numbers, give --lon-first".into(),
                };
                bail!(
                    "{what}: the axes look swapped, as in latitude {lat}, longitude {lon}; {flags}"
                );
            }
            if trial.valid * 2 < trial.filled {
                bail!(
                    "{what}: values such as {lat} and {lon} are not degrees, and may be projected \
                     metres or feet. Name columns in degrees with --lat and --lon, or convert the \
                     file to WGS84 (EPSG:4326) first"
                );
            }
        }
        match trial.unreadable {
            Some(why) if trial.valid == 0 => {
                bail!("{what}: {why}; name the coordinates with --lat and --lon, or --point")
            }
            _ => Ok(self),
        }
    }

    /// Whether these are the same places as `coarse`, to more digits.
    fn refines(self, coarse: Self, sample: &Sample) -> bool {
        let digits = |point: Point| point.to_string().len();
        let (mut own_digits, mut coarse_digits) = (0, 0);
        for row in &sample.rows {
            match (self.read(|c| cell(row, c)), coarse.read(|c| cell(row, c))) {
                (Ok(own), Ok(other)) if own.distance_m(other) <= SAME_PLACE_M => {
                    own_digits += digits(own);
                    coarse_digits += digits(other);
                }
                (_, Ok(_)) => return false,
                (_, Err(_)) => {}
            }
        }
        own_digits > coarse_digits
    }
}

impl Trial {
    fn is_sound(&self) -> bool {
        self.valid * 2 > self.filled && !self.looks_swapped()
    }

    /// A few swapped rows are bad rows. In a swapped file of the whole world, a third are invalid.
    fn looks_swapped(&self) -> bool {
        let gained = self.valid_if_swapped.saturating_sub(self.valid);
        gained > self.valid || (gained > 1 && gained * 10 > self.filled)
    }
}

/// The candidates that headings suggest, likeliest first.
fn named(sample: &Sample, options: &ReadOptions) -> Vec<Position> {
    let roles: Vec<_> = sample.roles().collect();
    let mut ranked = Vec::new();
    for (column, role) in &roles {
        if let Role::Point { lon_first } = role {
            let lon_first = options.lon_first || (!options.lat_first && *lon_first == Some(true));
            ranked.push((
                (1, 0),
                Position::Cell {
                    column: *column,
                    lon_first,
                },
            ));
        }
        for (lon, other) in &roles {
            let rank = match (role, other) {
                (Role::Lat(a), Role::Lon(b)) if a == b => (0, a.len()),
                (Role::Y(a), Role::X(b)) if a == b => (2, a.len()),
                (Role::Lat(_), Role::Lon(_)) => (3, 0),
                _ => continue,
            };
            ranked.push((
                rank,
                Position::Columns {
                    lat: *column,
                    lon: *lon,
                },
            ));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, candidate)| candidate).collect()
}

/// Columns of any name whose first value can only be a point. `1,5` could be much else.
fn unnamed(sample: &Sample, options: &ReadOptions) -> impl Iterator<Item = Position> {
    let is_point = |cell: &str| {
        (cell.contains(['(', '{']) || cell.matches('.').count() == 2)
            && coordinates::point(cell, false).is_ok()
    };
    let lon_first = options.lon_first;
    (0..sample.headings.len())
        .filter(move |&column| {
            sample
                .cells(column)
                .find(|c| !c.is_empty())
                .is_some_and(is_point)
        })
        .map(move |column| Position::Cell { column, lon_first })
}

fn named_with_order(sample: &Sample, column: usize) -> bool {
    matches!(
        sample::role(&sample.headings[column]),
        Role::Point { lon_first: Some(_) }
    )
}

/// The flags that would read a row with no header above it, if it seems to hold a position.
pub fn flags_for(row: &[String]) -> Option<String> {
    let names = |axis: Role| row.iter().any(|cell| sample::role(cell) == axis);
    if names(Role::Lat(Vec::new())) && names(Role::Lon(Vec::new())) {
        return None;
    }
    let is_fraction = |cell: &String| {
        cell.contains(['.', ','])
            && coordinates::degrees(cell, Axis::Lon).is_some_and(|n| n.abs() <= 180.0)
    };
    if let Some(at) = row.windows(2).position(|pair| pair.iter().all(is_fraction)) {
        return Some(format!("--lat {} --lon {}", at + 1, at + 2));
    }
    let is_point = |cell: &String| cell.contains('.') && coordinates::point(cell, false).is_ok();
    Some(format!("--point {}", row.iter().position(is_point)? + 1))
}
