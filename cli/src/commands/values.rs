//! Reads the values of arguments. An error shows what a right one looks like.

use std::convert::Infallible;

use nearby_geo::{Earth, Point, parse_distance_m};
use nearby_proto::{
    model::{Consistency, Expiry, Id, Value},
    name,
};

use crate::{
    import,
    sheet::{self, Kind},
};

/// How a read is answered.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Freshness {
    #[default]
    Lease,
    Quorum,
    Stale,
}

impl From<Freshness> for Consistency {
    fn from(freshness: Freshness) -> Self {
        match freshness {
            Freshness::Lease => Self::Lease,
            Freshness::Quorum => Self::Quorum,
            Freshness::Stale => Self::Stale,
        }
    }
}

pub fn earth(is_ellipsoid: bool) -> Earth {
    if is_ellipsoid {
        Earth::Wgs84
    } else {
        Earth::Sphere
    }
}

pub fn id(text: &str) -> Result<Id, Infallible> {
    Ok(name::from_text(text))
}

pub fn duration_ms(text: &str) -> Result<u64, String> {
    let duration = humantime::parse_duration(text).ok();
    duration
        .and_then(|duration| duration.as_millis().try_into().ok())
        .ok_or_else(|| "write a number and a unit, such as 500ms, 15s, 10m, 2h or 7d".into())
}

pub fn expiry(text: &str) -> Result<Expiry, String> {
    match text {
        "never" => Ok(Expiry::Never),
        _ => duration_ms(text).map(Expiry::AfterMs),
    }
}

/// `WIDTH,HEIGHT`, in metres.
pub fn size_m(text: &str) -> Result<(f64, f64), String> {
    let (width, height) = text
        .split_once([',', 'x'])
        .ok_or("write WIDTH,HEIGHT, such as 2km,500m")?;
    let metres = |text| parse_distance_m(text).map_err(|error| error.to_string());
    Ok((metres(width)?, metres(height)?))
}

/// `WEST,SOUTH,EAST,NORTH`, as its south-western and north-eastern corners.
pub fn corners(text: &str) -> Result<(Point, Point), String> {
    let numbers: Option<Vec<f64>> = text
        .split(',')
        .map(|part| part.trim().parse().ok())
        .collect();
    let Some(&[west, south, east, north]) = numbers.as_deref() else {
        return Err("write WEST,SOUTH,EAST,NORTH in degrees, such as 2.25,48.81,2.42,48.91".into());
    };
    let corner = |lat, lon| Point::new(lat, lon).map_err(|error| error.to_string());
    Ok((corner(south, west)?, corner(north, east)?))
}

/// `NAME=VALUE`, typed as `import` would type a column of that one cell.
pub fn attribute(text: &str) -> Result<(String, Value), String> {
    let (heading, cell) = text
        .split_once('=')
        .ok_or("write NAME=VALUE, such as status=free")?;
    let number = |number: Option<f64>| number.map(Value::Number);
    let boolean = sheet::boolean(cell).map(Value::Bool);
    let Some((name, kind)) = Kind::declared(heading) else {
        let typed = boolean.or(number(sheet::quantity(cell, '.')));
        let value = typed
            .filter(|_| !sheet::is_code_name(heading))
            .unwrap_or(cell.into());
        return Ok((heading.into(), value));
    };
    let value = match kind {
        Kind::Text => Some(cell.into()),
        Kind::Number => number(sheet::number(cell, '.')),
        Kind::Bool => boolean,
        Kind::Json => (serde_json::from_str(cell).ok())
            .and_then(|json| Some(import::scalar(&json)?.to_value())),
    };
    Ok((
        name.into(),
        value.ok_or_else(|| format!("{cell:?} is not a {} value", kind.name()))?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_typed_as_they_look_unless_declared() {
        for (text, name, value) in [
            ("seats=4", "seats", Value::from(4)),
            ("free=true", "free", true.into()),
            ("code=007", "code", "007".into()),
            ("zip=10026", "zip", "10026".into()),
            ("note=a=b", "note", "a=b".into()),
            ("room:text=12", "room", "12".into()),
            ("price:number=1,200.5", "price", 1200.5.into()),
        ] {
            assert_eq!(attribute(text), Ok((name.into(), value)));
        }
        assert!(attribute("seats").is_err() && attribute("seats:number=many").is_err());
    }
}
