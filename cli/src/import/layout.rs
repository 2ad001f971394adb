//! Which columns give an object's position, id and times, and the reading of those from a row.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use nearby_proto::{
    model::{Attributes, Id},
    name,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    ReadOptions, Record,
    position::Position,
    report::{Problem, Trouble},
    sample::{Role, Sample},
};
use crate::{sheet, time};

/// The most rows without an id whose content is remembered, in about 17 MB.
const CONTENTS_MAX: usize = 900_000;

pub struct Layout {
    pub position: Position,
    id: Option<usize>,
    id_json: Option<usize>,
    time: Option<usize>,
    observed_at: Option<usize>,
    expires_at: Option<usize>,
    made_ids: MadeIds,
}

/// Ids for rows that have none: a hash of the row's content, so that importing the file again,
/// sorted or extended, gives the same ones. Equal rows are distinct objects, and are numbered.
#[derive(Default)]
struct MadeIds {
    copies: HashMap<u64, u32>,
    made: u64,
}

impl Layout {
    pub fn choose(sample: &Sample, position: Position, options: &ReadOptions) -> Result<Self> {
        let exactly = |name| sample.headings.iter().position(|heading| heading == name);
        let id = match &options.id {
            _ if options.make_ids => None,
            Some(name) => Some(sample.column("--id", name)?),
            None => id_column(sample),
        };
        // Times matter only to choose among the rows of one id.
        let time = match &options.time {
            Some(name) => Some(sample.column("--time", name)?),
            None if id.is_some_and(|id| repeats(sample, id)) => time_column(sample),
            None => None,
        };
        Ok(Self {
            position,
            id,
            id_json: exactly(sheet::ID_JSON),
            time,
            observed_at: exactly(sheet::OBSERVED_AT),
            expires_at: exactly(sheet::EXPIRES_AT),
            made_ids: MadeIds::default(),
        })
    }

    /// Whether the column is spent on something other than an attribute.
    pub fn uses(&self, column: usize) -> bool {
        self.position.uses(column)
            || [self.id, self.id_json, self.observed_at, self.expires_at].contains(&Some(column))
    }

    /// What was chosen, a line each.
    pub fn describe(&self, sample: &Sample) -> Vec<String> {
        let name = |column: usize| format!("column {:?}", sample.headings[column]);
        let id = match self.id {
            Some(column) => name(column),
            None => "made from each row's content (--id names a column)".into(),
        };
        let mut lines = vec![
            format!("position    {}", self.position.describe(sample)),
            format!("id          {id}"),
        ];
        if let Some(column) = self.time {
            lines.push(format!(
                "time        {}; an id's latest row stands",
                name(column)
            ));
        }
        lines
    }

    /// The columns that [`record`](Self::record) reads.
    pub fn reads(&self, column: usize) -> bool {
        self.uses(column) || self.time == Some(column)
    }

    #[inline]
    pub fn record<'a>(
        &mut self,
        cell: impl Fn(usize) -> &'a str,
        attributes: Option<Attributes>,
    ) -> Result<Record, Trouble> {
        let point = self.position.read(&cell)?;
        let filled = |column: Option<usize>| column.map(&cell).filter(|text| !text.is_empty());
        let bad = |why: String| Problem::BadValue.because(why);
        let exact_ms = |column| {
            let parse = |text: &str| {
                text.parse()
                    .map_err(|_| bad(format!("{text:?} is not in ms")))
            };
            filled(column).map(parse).transpose()
        };
        let observed_at_ms = match filled(self.time) {
            Some(text) => Some(time::parse_ms(text).map_err(bad)?),
            None => exact_ms(self.observed_at)?,
        };
        let id = match (filled(self.id_json), filled(self.id)) {
            (Some(json), _) => match serde_json::from_str::<String>(json) {
                Ok(id) => name::from_text(&id),
                Err(error) => return Err(bad(format!("{}: {error}", sheet::ID_JSON))),
            },
            (_, Some(id)) => name::from_text(id),
            _ => {
                let place = [point.lat().to_le_bytes(), point.lon().to_le_bytes()];
                let content = attributes.as_ref().map_or(&[][..], Attributes::bytes);
                let hash = xxh3_64_with_seed(content, xxh3_64(place.as_flattened()));
                self.made_ids.next(hash)
            }
        };
        Ok(Record {
            id,
            point,
            attributes,
            observed_at_ms,
            expires_at_ms: exact_ms(self.expires_at)?,
        })
    }
}

impl MadeIds {
    fn next(&mut self, content: u64) -> Id {
        self.made += 1;
        if self.copies.len() >= CONTENTS_MAX && !self.copies.contains_key(&content) {
            return format!("{content:016x}.{}", self.made).into();
        }
        let copy = self.copies.entry(content).or_default();
        *copy += 1;
        match *copy {
            1 => format!("{content:016x}").into(),
            copy => format!("{content:016x}-{copy}").into(),
        }
    }
}

/// A column called `id`, or else the first such as `stop_id` that tells all sampled rows apart.
fn id_column(sample: &Sample) -> Option<usize> {
    let ids = || {
        sample
            .roles()
            .filter(|(_, role)| *role == Role::Id)
            .map(|(column, _)| column)
    };
    let is_filled = |column| sample.cells(column).all(|cell| !cell.is_empty());
    ids()
        .find(|&column| sheet::words(&sample.headings[column]) == ["id"])
        .or_else(|| ids().find(|&column| is_filled(column) && !repeats(sample, column)))
}

fn repeats(sample: &Sample, column: usize) -> bool {
    let mut seen = HashSet::new();
    sample
        .cells(column)
        .any(|cell| !cell.is_empty() && !seen.insert(cell))
}

/// The first column of times, if most of its sampled cells are.
fn time_column(sample: &Sample) -> Option<usize> {
    sample.roles().find_map(|(column, role)| {
        let times = || {
            sample
                .cells(column)
                .filter(|cell| time::parse_ms(cell).is_ok())
        };
        (role == Role::Time && times().count() * 2 > sample.rows.len()).then_some(column)
    })
}
