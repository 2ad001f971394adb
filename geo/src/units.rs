//! Distances as people write them.

const UNITS_M: [(&str, f64); 7] = [
    ("", 1.0),
    ("m", 1.0),
    ("km", 1000.0),
    ("mi", 1609.344),
    ("nmi", 1852.0),
    ("yd", 0.9144),
    ("ft", 0.3048),
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{0:?} is not a distance; write a number of 0 or more and a unit (m, km, mi, nmi, yd or ft), \
     such as 500m or 2km"
)]
pub struct InvalidDistance(String);

/// Reads `500m`, `2 km` or `3mi` as metres. A bare number is in metres.
pub fn parse_distance_m(text: &str) -> Result<f64, InvalidDistance> {
    let trimmed = text.trim();
    let number = trimmed.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &trimmed[number.len()..];
    UNITS_M
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))
        .zip(number.trim_end().parse::<f64>().ok())
        .map(|((_, unit_m), number)| number * unit_m)
        .filter(|metres| metres.is_finite() && *metres >= 0.0)
        .ok_or_else(|| InvalidDistance(text.to_owned()))
}
