//! Hits and objects in each output format.

mod csv;
mod json;
mod table;

use std::io::Write;

use anyhow::Result;
use nearby_geo::Point;
use nearby_proto::model::{Attributes, Hit, Id, Object};

pub use self::{csv::Survey, json::List};
use crate::terminal;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Geojson,
    Geojsonl,
}

/// The formats of an answer that is not a list of places.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Summary {
    #[default]
    Table,
    Json,
}

/// One row of output.
#[derive(Clone, Copy)]
pub enum Item<'a> {
    /// With its search's number, if there are several.
    Hit(&'a Hit, Option<usize>),
    Object(&'a Object),
}

/// What tables and CSV show of an [`Item`].
struct Fields<'a> {
    search: Option<usize>,
    id: &'a Id,
    point: Point,
    distance_m: Option<f64>,
    attributes: &'a Attributes,
    written_at_ms: Option<u64>,
    observed_at_ms: Option<u64>,
    expires_at_ms: Option<u64>,
}

impl<'a> Item<'a> {
    fn fields(self) -> Fields<'a> {
        match self {
            Self::Hit(hit, search) => Fields {
                search,
                id: &hit.id,
                point: hit.point,
                distance_m: Some(hit.distance_m),
                attributes: &hit.attributes,
                written_at_ms: None,
                observed_at_ms: None,
                expires_at_ms: None,
            },
            Self::Object(object) => Fields {
                search: None,
                id: &object.id,
                point: object.point,
                distance_m: None,
                attributes: &object.attributes,
                written_at_ms: Some(object.written_at_ms),
                observed_at_ms: object.observed_at_ms,
                expires_at_ms: object.expires_at_ms,
            },
        }
    }
}

pub fn print(format: Format, items: &[Item]) -> Result<()> {
    write(format, items, terminal::stdout())
}

/// An empty table is no output at all.
pub fn write(format: Format, items: &[Item], mut out: impl Write) -> Result<()> {
    match format {
        Format::Table if items.is_empty() => {}
        Format::Table => writeln!(out, "{}", table::of(items))?,
        Format::Csv => {
            let mut survey = Survey::default();
            items.iter().for_each(|item| survey.add(*item));
            let mut sheet = survey.start(&mut out)?;
            items.iter().try_for_each(|item| sheet.add(*item))?;
            sheet.finish()?;
        }
        Format::Json | Format::Geojson | Format::Geojsonl => {
            let mut list = List::start(format, &mut out)?;
            items.iter().try_for_each(|item| list.add_item(*item))?;
            list.finish()?;
        }
    }
    Ok(out.flush()?)
}
