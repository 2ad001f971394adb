//! The first rows of a file, by which its layout is chosen, and what its headings mean.

use anyhow::{Result, bail};

use crate::sheet;

/// The most rows that are looked at before anything is chosen.
pub const ROWS_MAX: usize = 10_000;
/// The most bytes that those rows may take.
pub const BYTES_MAX: usize = 4 << 20;

const LATITUDES: &[&str] = &[
    "lat",
    "latitude",
    "breite",
    "breitengrad",
    "latitud",
    "latitudine",
    "breedtegraad",
    "纬度",
    "緯度",
    "широта",
    "위도",
];
const LONGITUDES: &[&str] = &[
    "lon",
    "lng",
    "long",
    "longitude",
    "laenge",
    "länge",
    "laengengrad",
    "längengrad",
    "longitud",
    "longitudine",
    "lengtegraad",
    "经度",
    "経度",
    "經度",
    "долгота",
    "경도",
];
const POINTS: &[&str] = &[
    "coordinates",
    "coords",
    "coordinate",
    "location",
    "position",
    "point",
    "geopoint",
    "gps",
    "latlon",
    "latlng",
    "latlong",
    "lonlat",
    "lnglat",
    "geometry",
    "geom",
    "wkt",
];
const IDS: &[&str] = &[
    "id",
    "uuid",
    "guid",
    "nr",
    "objectid",
    "fid",
    "gid",
    "geonameid",
    "mmsi",
];
const TIMES: &[&str] = &["time", "timestamp", "datetime", "observed"];

/// Trimmed cells under their headings.
#[derive(Default)]
pub struct Sample {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// What a heading suggests that its column holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A coordinate, with the heading's other words. The two of a pair have the same ones.
    Lat(Vec<String>),
    Lon(Vec<String>),
    Y(Vec<String>),
    X(Vec<String>),
    /// Both coordinates, and their order if the heading gives it.
    Point {
        lon_first: Option<bool>,
    },
    Id,
    Time,
    Other,
}

impl Sample {
    /// One column's cells.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| cell(row, column))
    }

    pub fn roles(&self) -> impl Iterator<Item = (usize, Role)> {
        self.headings
            .iter()
            .map(|heading| role(heading))
            .enumerate()
    }

    /// The column that a flag names, by heading or by number.
    pub fn column(&self, flag: &str, name: &str) -> Result<usize> {
        let headings = || self.headings.iter();
        let found = headings()
            .rposition(|heading| heading == name)
            .or_else(|| headings().position(|heading| heading.eq_ignore_ascii_case(name)))
            .or_else(|| name.parse::<usize>().ok()?.checked_sub(1));
        match found {
            Some(column) if column < self.headings.len() => Ok(column),
            _ => bail!("{flag} {name}: there is no such column; {}", self.listing()),
        }
    }

    pub fn listing(&self) -> String {
        let shown = self
            .headings
            .iter()
            .map(|h| super::coordinates::shortened(h));
        format!("the columns are {:?}", shown.take(50).collect::<Vec<_>>())
    }
}

/// A row's cell, which is empty if the row is short.
pub fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", String::as_str)
}

pub fn role(heading: &str) -> Role {
    if sheet::Kind::declared(heading).is_some() || heading.starts_with("nearby:") {
        return Role::Other;
    }
    let words = sheet::words(heading);
    let find = |names: &[&str]| words.iter().position(|word| names.contains(&word.as_str()));
    let without = |at: usize| [&words[..at], &words[at + 1..]].concat();
    match (
        find(LATITUDES),
        find(LONGITUDES),
        find(&["y"]),
        find(&["x"]),
    ) {
        (Some(lat), Some(lon), ..) => Role::Point {
            lon_first: Some(lon < lat),
        },
        (Some(lat), ..) => Role::Lat(without(lat)),
        (_, Some(lon), ..) => Role::Lon(without(lon)),
        (.., Some(y), None) => Role::Y(without(y)),
        (.., None, Some(x)) => Role::X(without(x)),
        _ if words
            .last()
            .is_some_and(|word| IDS.contains(&word.as_str())) =>
        {
            Role::Id
        }
        _ if find(&["lonlat", "lnglat"]).is_some() => Role::Point {
            lon_first: Some(true),
        },
        _ if find(POINTS).is_some() => Role::Point { lon_first: None },
        _ if find(TIMES).is_some() => Role::Time,
        _ => Role::Other,
    }
}

/// Whether a column with this heading could be taken for an object's id or position.
pub fn is_reserved(heading: &str) -> bool {
    heading == "id"
        || heading.starts_with("nearby:")
        || matches!(
            role(heading),
            Role::Lat(_) | Role::Lon(_) | Role::Y(_) | Role::X(_)
        )
}
