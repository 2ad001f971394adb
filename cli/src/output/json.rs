//! A JSON array, a feature collection or lines of features, written an element at a time.

use std::io::Write;

use anyhow::Result;
use nearby_proto::json::{Feature, Json};
use serde::Serialize;

use super::{Format, Item};

pub struct List<W> {
    out: W,
    format: Format,
    is_empty: bool,
}

/// A hit of one search among several.
#[derive(Serialize)]
struct Numbered<T> {
    search: usize,
    #[serde(flatten)]
    hit: T,
}

impl<W: Write> List<W> {
    pub fn start(format: Format, mut out: W) -> Result<Self> {
        out.write_all(match format {
            Format::Geojsonl => b"",
            Format::Geojson => br#"{"type":"FeatureCollection","features":["#,
            _ => b"[",
        })?;
        Ok(Self {
            out,
            format,
            is_empty: true,
        })
    }

    pub fn add_item(&mut self, item: Item) -> Result<()> {
        match (item, self.format == Format::Json) {
            (Item::Hit(hit, None), true) => self.add(&Json(hit)),
            (Item::Hit(hit, None), false) => self.add(&Feature(hit)),
            (Item::Hit(hit, Some(search)), true) => self.add(&Numbered {
                search,
                hit: Json(hit),
            }),
            (Item::Hit(hit, Some(search)), false) => self.add(&Numbered {
                search,
                hit: Feature(hit),
            }),
            (Item::Object(object), true) => self.add(&Json(object)),
            (Item::Object(object), false) => self.add(&Feature(object)),
        }
    }

    pub fn add(&mut self, element: &impl Serialize) -> Result<()> {
        self.out.write_all(match (self.format, self.is_empty) {
            (Format::Geojsonl, true) => b"",
            (Format::Geojsonl, false) | (_, true) => b"\n",
            (_, false) => b",\n",
        })?;
        self.is_empty = false;
        Ok(serde_json::to_writer(&mut self.out, element)?)
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.is_empty {
            self.out.write_all(b"\n")?;
        }
        Ok(self.out.write_all(match self.format {
            Format::Geojsonl => b"",
            Format::Geojson => b"]}\n",
            _ => b"]\n",
        })?)
    }
}
