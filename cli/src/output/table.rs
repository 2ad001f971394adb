//! Hits and objects as a table for people.

use std::collections::BTreeSet;

use nearby_proto::model::ValueRef;

use super::{Fields, Item};
use crate::terminal;

/// Longer text is cut, with an ellipsis. The other formats give all of it.
const CELL_CHARS_MAX: usize = 48;

type Cell = fn(&Fields) -> Option<String>;

/// The columns before and after the attributes. One that no row fills is left out.
const LEADING: [(&str, Cell); 5] = [
    ("search", |row| row.search.map(|number| number.to_string())),
    ("id", |row| Some(terminal::name(row.id))),
    ("distance", |row| row.distance_m.map(terminal::distance)),
    ("lat", |row| Some(row.point.lat().to_string())),
    ("lon", |row| Some(row.point.lon().to_string())),
];
const TRAILING: [(&str, Cell); 3] = [
    ("written", |row| row.written_at_ms.map(terminal::time)),
    ("observed", |row| row.observed_at_ms.map(terminal::time)),
    ("expires", |row| row.expires_at_ms.map(terminal::time)),
];

pub fn of(items: &[Item]) -> String {
    let rows: Vec<_> = items.iter().map(|item| item.fields()).collect();
    let filled = |columns: &[(&'static str, Cell)]| -> (Vec<&str>, Vec<Cell>) {
        let is_filled = |(_, cell): &(_, Cell)| rows.iter().any(|row| cell(row).is_some());
        columns.iter().copied().filter(is_filled).unzip()
    };
    let ((leading_names, leading), (trailing_names, trailing)) =
        (filled(&LEADING), filled(&TRAILING));
    let names: BTreeSet<_> = rows
        .iter()
        .flat_map(|row| row.attributes.iter().map(|(name, _)| name))
        .collect();
    let cells = |row: &Fields| {
        (leading.iter().map(|cell| cell(row)))
            .chain(
                names
                    .iter()
                    .map(|name| row.attributes.get(name).map(shortened)),
            )
            .chain(trailing.iter().map(|cell| cell(row)))
            .map(Option::unwrap_or_default)
            .collect()
    };
    let headings = leading_names.iter().chain(&names).chain(&trailing_names);
    terminal::table(headings, rows.iter().map(cells))
}

fn shortened(value: ValueRef) -> String {
    let text = value.to_string();
    match text.char_indices().nth(CELL_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
