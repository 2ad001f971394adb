//! Turns a table's other columns into typed attributes.
//!
//! A column has one type, so that a filter treats all of its rows alike. A cell that does not fit
//! the type is kept as text and reported.

use anyhow::Result;
use nearby_proto::model::{Attributes, ValueRef};
use serde_json::Value;

use super::{
    ReadOptions,
    coordinates::shortened,
    layout::Layout,
    report::{Problem, Trouble},
    sample::Sample,
};
use crate::sheet::{self, Kind};

pub struct Columns {
    /// In order of name, which is the order that attributes are stored in.
    columns: Vec<Column>,
    decimal_mark: char,
    /// Columns that are text only because of a few cells.
    pub doubts: Vec<String>,
}

struct Column {
    index: usize,
    name: String,
    kind: Kind,
    is_declared: bool,
}

impl Columns {
    pub fn choose(
        sample: &Sample,
        layout: &Layout,
        decimal_mark: char,
        options: &ReadOptions,
    ) -> Result<Self> {
        let mut flagged = Vec::new();
        for (flag, names, kind) in [
            ("--text", &options.text, Kind::Text),
            ("--number", &options.number, Kind::Number),
        ] {
            for name in names {
                flagged.push((sample.column(flag, name)?, kind));
            }
        }
        let mut chosen = Self {
            columns: Vec::new(),
            decimal_mark,
            doubts: Vec::new(),
        };
        for (index, heading) in sample.headings.iter().enumerate() {
            if layout.uses(index) {
                continue;
            }
            let (name, declared) = Kind::declared(heading).unzip();
            let by_flag = flagged
                .iter()
                .find(|(at, _)| *at == index)
                .map(|(_, kind)| *kind);
            let declared = by_flag.or(declared);
            let name = chosen.unique(name.unwrap_or(heading), index);
            let kind = declared.unwrap_or_else(|| chosen.infer(&name, sample.cells(index)));
            chosen.columns.push(Column {
                index,
                name,
                kind,
                is_declared: declared.is_some(),
            });
        }
        chosen.columns.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(chosen)
    }

    pub fn describe(&self) -> Vec<String> {
        let describe = |column: &Column| match column.kind {
            Kind::Text => column.name.clone(),
            kind => format!("{} ({})", column.name, kind.name()),
        };
        self.columns.iter().map(describe).collect()
    }

    /// A row's attributes, and a remark if a cell was kept as text. A file with no attribute
    /// columns gives `None`, which leaves an object's stored attributes alone.
    #[inline]
    pub fn read<'a>(
        &self,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<(Option<Attributes>, Option<Trouble>), Trouble> {
        if self.columns.is_empty() {
            return Ok((None, None));
        }
        let mut misfit = None;
        let json: Vec<Option<Value>> = (self.columns.iter())
            .filter(|column| column.kind == Kind::Json)
            .map(|column| serde_json::from_str(cell(column.index)).ok())
            .collect();
        let mut json = json.iter();
        let pairs = self.columns.iter().filter_map(|column| {
            let text = cell(column.index);
            let value = match column.kind {
                Kind::Json => json.next()?.as_ref().and_then(super::json::scalar),
                _ if text.is_empty() => None,
                Kind::Text => Some(ValueRef::Text(text)),
                Kind::Bool => sheet::boolean(text).map(ValueRef::Bool),
                Kind::Number if column.is_declared => {
                    sheet::number(text, self.decimal_mark).map(ValueRef::Number)
                }
                Kind::Number => sheet::quantity(text, self.decimal_mark).map(ValueRef::Number),
            };
            if text.is_empty() {
                return None;
            }
            if value.is_none() && misfit.is_none() {
                let (name, kind) = (&column.name, column.kind.name());
                let why = format!("{:?} in the {kind} column {name:?}", shortened(text));
                misfit = Some(Problem::KeptAsText.because(why));
            }
            Some((column.name.as_str(), value.unwrap_or(ValueRef::Text(text))))
        });
        let attributes =
            Attributes::new(pairs).map_err(|error| Problem::BadValue.because(error))?;
        Ok((Some(attributes), misfit))
    }

    fn unique(&self, name: &str, index: usize) -> String {
        match name {
            "" => format!("column_{}", index + 1),
            _ if self.columns.iter().any(|column| column.name == name) => {
                format!("{name}_{}", index + 1)
            }
            _ => name.to_owned(),
        }
    }

    fn infer<'a>(&mut self, name: &str, cells: impl Iterator<Item = &'a str>) -> Kind {
        let cells: Vec<_> = cells
            .filter(|cell| !cell.is_empty() && !sheet::is_unknown(cell))
            .collect();
        if sheet::is_code_name(name) {
            return Kind::Text;
        }
        if !cells.is_empty() && cells.iter().all(|cell| sheet::boolean(cell).is_some()) {
            return Kind::Bool;
        }
        let mark = self.decimal_mark;
        let others: Vec<&str> = cells
            .iter()
            .copied()
            .filter(|cell| sheet::quantity(cell, mark).is_none())
            .collect();
        let Some(other) = others.first() else {
            return if cells.is_empty() {
                Kind::Text
            } else {
                Kind::Number
            };
        };
        if others
            .iter()
            .any(|cell| cell.bytes().all(|byte| byte.is_ascii_digit()))
        {
            return Kind::Text;
        }
        let is_grouped = others
            .iter()
            .all(|cell| sheet::number(cell, mark).is_some());
        if is_grouped || others.len() * 2 < cells.len() {
            self.doubts.push(format!(
                "{name:?} is text because of cells such as {:?}; --number {name:?} reads it as numbers",
                shortened(other)
            ));
        }
        Kind::Text
    }
}
