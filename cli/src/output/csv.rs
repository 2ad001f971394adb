//! Hits and objects as CSV that `import` reads back exactly, and that runs nothing in a spreadsheet.
//!
//! The header needs every attribute's name and type, so all rows are surveyed before any is
//! written. A heading declares its type only where `import` would infer another.

use std::{borrow::Cow, collections::BTreeMap, io::Write};

use anyhow::Result;
use nearby_proto::{json::Json, model::ValueRef, name};

use super::{Fields, Item};
use crate::{
    import,
    sheet::{self, Kind},
};

type Cell = fn(&Fields) -> Option<String>;

/// The columns that are written if any row fills them.
const OPTIONAL: [(&str, Cell); 5] = [
    ("distance_m", |row| {
        row.distance_m.map(|metres| metres.to_string())
    }),
    ("search", |row| row.search.map(|number| number.to_string())),
    (sheet::OBSERVED_AT, |row| {
        row.observed_at_ms.map(|ms| ms.to_string())
    }),
    (sheet::EXPIRES_AT, |row| {
        row.expires_at_ms.map(|ms| ms.to_string())
    }),
    (sheet::ID_JSON, |row| {
        let id = name::to_text(row.id);
        (!is_plain(&id)).then(|| serde_json::Value::from(id).to_string())
    }),
];

/// The columns that the rows so far need.
#[derive(Default)]
pub struct Survey {
    has_rows: bool,
    has_optional: [bool; OPTIONAL.len()],
    attributes: BTreeMap<String, Column>,
}

struct Column {
    kind: Kind,
    /// Whether `import` would infer the kind. `None` while no cell has told it anything.
    is_evident: Option<bool>,
}

pub struct Sheet<W: Write> {
    out: csv::Writer<W>,
    optional: Vec<Cell>,
    attributes: BTreeMap<String, Column>,
}

impl Survey {
    pub fn add(&mut self, item: Item) {
        let row = item.fields();
        for (has, (_, cell)) in self.has_optional.iter_mut().zip(OPTIONAL) {
            *has = *has || cell(&row).is_some();
        }
        for (name, value) in row.attributes.iter() {
            match self.attributes.get_mut(name) {
                Some(column) => column.add(value),
                None => drop(
                    self.attributes
                        .insert(name.into(), Column::new(value, !self.has_rows)),
                ),
            }
        }
        self.has_rows = true;
    }

    /// Writes the header.
    pub fn start<W: Write>(self, out: W) -> Result<Sheet<W>> {
        let optional = OPTIONAL
            .into_iter()
            .zip(self.has_optional)
            .filter(|(_, has)| *has);
        let (mut headings, optional): (Vec<_>, Vec<_>) = optional.map(|(column, _)| column).unzip();
        headings.splice(..0, ["id", "lat", "lon"]);
        let mut out = csv::Writer::from_writer(out);
        headings
            .iter()
            .try_for_each(|heading| out.write_field(heading))?;
        for (name, column) in &self.attributes {
            let is_evident = match sheet::is_code_name(name) {
                true => column.kind == Kind::Text,
                false => column.is_evident.unwrap_or(true),
            };
            let is_bare = is_evident
                && is_plain(name)
                && !(headings.contains(&name.as_str()) || import::is_reserved(name))
                && Kind::declared(name).is_none();
            let heading = if is_bare {
                name.clone()
            } else {
                format!("{name}:{}", column.kind.name())
            };
            out.write_field(&*sheet::mark(&heading))?;
        }
        out.write_record(None::<&[u8]>)?;
        Ok(Sheet {
            out,
            optional,
            attributes: self.attributes,
        })
    }
}

impl Column {
    fn new(value: ValueRef, is_in_first_row: bool) -> Self {
        // `import` infers from the first rows, and a column that is empty there is text.
        let kind = kind_of(value);
        let mut column = Self {
            kind,
            is_evident: (kind != Kind::Text).then_some(is_in_first_row),
        };
        column.add(value);
        column
    }

    fn add(&mut self, value: ValueRef) {
        if kind_of(value) != self.kind || self.kind == Kind::Json {
            *self = Self {
                kind: Kind::Json,
                is_evident: Some(false),
            };
        }
        match (value, self.is_evident) {
            (ValueRef::Text(text), None) if !sheet::is_unknown(text) => {
                let is_typed =
                    sheet::boolean(text).is_some() || sheet::quantity(text, '.').is_some();
                self.is_evident = Some(!is_typed);
            }
            (ValueRef::Number(number), _) if number.abs() >= sheet::QUANTITY_END => {
                self.is_evident = Some(false);
            }
            _ => {}
        }
    }
}

impl<W: Write> Sheet<W> {
    pub fn add(&mut self, item: Item) -> Result<()> {
        let row = item.fields();
        let id = name::to_text(row.id);
        self.out
            .write_field(&*sheet::mark(if is_plain(&id) { &id } else { "" }))?;
        self.out.write_field(row.point.lat().to_string())?;
        self.out.write_field(row.point.lon().to_string())?;
        for cell in &self.optional {
            self.out.write_field(cell(&row).unwrap_or_default())?;
        }
        let mut values = row.attributes.iter().peekable();
        for (name, column) in &self.attributes {
            let cell: Cow<str> = match values.next_if(|(next, _)| next == name) {
                None => "".into(),
                Some((_, value)) if column.kind == Kind::Json => {
                    serde_json::to_string(&Json(&value.to_value()))?.into()
                }
                Some((_, ValueRef::Text(text))) => sheet::mark(text),
                Some((_, value)) => value.to_string().into(),
            };
            self.out.write_field(&*cell)?;
        }
        Ok(self.out.write_record(None::<&[u8]>)?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

fn kind_of(value: ValueRef) -> Kind {
    match value {
        ValueRef::Bool(_) => Kind::Bool,
        ValueRef::Number(_) => Kind::Number,
        ValueRef::Text(text) if is_plain(text) => Kind::Text,
        ValueRef::Text(_) => Kind::Json,
    }
}

/// Whether the text survives as a cell: `import` trims cells, and takes an empty one for none.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && !text.ends_with(char::is_whitespace) && !text.contains(['\n', '\r'])
}
