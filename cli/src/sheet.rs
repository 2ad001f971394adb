//! How values are spelled in CSV, so that what `export` writes is what `import` reads.
//!
//! A column's type is inferred from its cells unless its heading ends in `:text`, `:number` or
//! `:json`. Text that a spreadsheet would run as a formula is marked with an apostrophe.

use std::borrow::Cow;

/// Columns that hold an object's own fields, not attributes. The first holds the ids that a plain
/// cell cannot, as JSON strings.
pub const ID_JSON: &str = "nearby:id_json";
pub const OBSERVED_AT: &str = "nearby:observed_at_ms";
pub const EXPIRES_AT: &str = "nearby:expires_at_ms";

/// Whole numbers of more digits may not survive as an `f64`, and are codes anyway.
const DIGITS_MAX: usize = 15;
/// Every smaller number is written in a way that [`quantity`] reads.
pub const QUANTITY_END: f64 = 10_u64.pow(DIGITS_MAX as u32) as f64;
/// Words in the headings of columns that hold codes, even where none starts with a zero.
const CODES: &[&str] = &[
    "zip", "zipcode", "postcode", "postal", "plz", "phone", "fips",
];
/// What people and programs write for a value that they lack.
const UNKNOWNS: &[&str] = &[
    "na", "n/a", "#n/a", "nan", "null", "none", "nil", "unknown", "-", "--", "—", "?", "\\n",
];

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Number,
    Bool,
    /// A JSON string, number or bool in each cell.
    Json,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Number => "number",
            Self::Bool => "bool",
            Self::Json => "json",
        }
    }

    /// Splits a heading such as `zip:text` into its name and its declared kind.
    pub fn declared(heading: &str) -> Option<(&str, Self)> {
        let (name, suffix) = heading.rsplit_once(':')?;
        [Self::Text, Self::Number, Self::Bool, Self::Json]
            .into_iter()
            .find(|kind| kind.name() == suffix)
            .map(|kind| (name, kind))
    }
}

/// Makes text inert in a spreadsheet.
pub fn mark(text: &str) -> Cow<'_, str> {
    if needs_mark(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Undoes [`mark`]. Other apostrophes stay, as in `'s-Hertogenbosch`.
pub fn unmark(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|text| needs_mark(text))
        .unwrap_or(cell)
}

fn needs_mark(text: &str) -> bool {
    text.trim_start_matches('\'')
        .starts_with(|c: char| "=+-@＝＋－＠".contains(c) || c.is_whitespace())
}

/// Reads a cell that can only be a quantity. `007`, `+4420`, `1E5` and long runs of digits are
/// codes, which lose something as numbers.
pub fn quantity(cell: &str, decimal_mark: char) -> Option<f64> {
    let unsigned = cell.strip_prefix(['-', '−']).unwrap_or(cell);
    let digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
    let rest = &unsigned[digits..];
    let has_sound_tail = match rest.strip_prefix(decimal_mark) {
        Some(fraction) => fraction.starts_with(|c: char| c.is_ascii_digit()),
        None => digits > 0 && (rest.is_empty() || rest.contains(['+', '-'])),
    };
    let is_code = digits > DIGITS_MAX || (digits > 1 && unsigned.starts_with('0'));
    (has_sound_tail && !is_code)
        .then(|| decimal(cell, decimal_mark))
        .flatten()
}

/// Reads any finite number, with or without marks between its thousands.
pub fn number(cell: &str, decimal_mark: char) -> Option<f64> {
    let thousands_mark = if decimal_mark == ',' { '.' } else { ',' };
    let (whole, fraction) = cell.split_at(cell.find(decimal_mark).unwrap_or(cell.len()));
    let mut groups = whole.split(|c: char| c == thousands_mark || c == '\'' || c.is_whitespace());
    let mut digits = groups.next()?.to_owned();
    for group in groups {
        if group.len() != 3 {
            return None;
        }
        digits += group;
    }
    decimal(&(digits + fraction), decimal_mark)
}

fn decimal(cell: &str, decimal_mark: char) -> Option<f64> {
    let parsed = if cell.is_ascii() && decimal_mark == '.' {
        cell.parse()
    } else {
        cell.replace(decimal_mark, ".").replace('−', "-").parse()
    };
    parsed.ok().filter(|number: &f64| number.is_finite())
}

pub fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, value)| cell.eq_ignore_ascii_case(word).then_some(value))
}

/// Whether the cell stands for a missing value, and so says nothing about its column's type.
pub fn is_unknown(cell: &str) -> bool {
    UNKNOWNS.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether a column of this name is text, whatever its cells hold.
pub fn is_code_name(name: &str) -> bool {
    words(name)
        .iter()
        .any(|word| CODES.contains(&word.as_str()))
}

/// The lower-case words of `stop_lat`, `Latitude (deg)` or `decimalLatitude`.
pub fn words(heading: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in heading.chars() {
        if c.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        previous = c;
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_come_off_again() {
        for text in ["=1+1", "'=1", "''-", " =x", "@a", "\tb", "'s-Hertogenbosch"] {
            assert_eq!(unmark(&mark(text)), text);
            assert!(mark(text).starts_with('\''), "{text}");
        }
        assert_eq!(mark("'s-Hertogenbosch"), "'s-Hertogenbosch");
    }

    #[test]
    fn codes_are_not_quantities() {
        for code in [
            "007",
            "+4420",
            "1E5",
            "1234567890123456",
            "NaN",
            "inf",
            "1-2",
            "1,5",
            "-",
        ] {
            assert_eq!(quantity(code, '.'), None, "{code}");
        }
        for (cell, value) in [("0", 0.0), ("-.5", -0.5), ("−2", -2.0), ("1.5E+3", 1500.0)] {
            assert_eq!(quantity(cell, '.'), Some(value), "{cell}");
        }
        assert_eq!(quantity("1,5", ','), Some(1.5));
        assert_eq!(quantity("1.500", ','), None);
    }

    #[test]
    fn thousands_come_in_threes() {
        assert_eq!(number("1,234,567.5", '.'), Some(1_234_567.5));
        assert_eq!(number("1.234,5", ','), Some(1234.5));
        assert_eq!(number("1 234", ','), Some(1234.0));
        assert_eq!(number("1,5", '.'), None);
    }
}
