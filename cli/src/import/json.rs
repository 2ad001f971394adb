//! Reads GeoJSON and GeoJSON lines, one feature at a time. Plain JSON objects with coordinates
//! among their keys, in an array or one to a line, are read too.

use std::{
    fmt,
    io::{BufRead, BufReader, Read},
};

use anyhow::{Context, Result, ensure};
use nearby_proto::model::{Attributes, ValueRef};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{
    ReadOptions, Record, Sink,
    input::{Input, ROW_BYTES_MAX},
    layout::Layout,
    position::Position,
    report::{Problem, Trouble},
    sample::{self, Sample},
};
use crate::sheet;

/// Starts each line of an RFC 8142 sequence.
const RECORD_SEPARATOR: u8 = 0x1e;
/// A feature's own members, and the headings that they take in the sample.
const MEMBERS: [(&str, &str); 5] = [
    ("geometry", "geometry"),
    ("id", "id"),
    ("id_json", sheet::ID_JSON),
    ("observed_at_ms", sheet::OBSERVED_AT),
    ("expires_at_ms", sheet::EXPIRES_AT),
];
/// The most keys that are considered for the position, id and time.
const SAMPLED_KEYS_MAX: usize = 200;

type Object = Map<String, Value>;

/// A feature, or a plain object seen as one that has only properties.
struct Feature {
    members: Object,
    properties: Object,
}

enum Field {
    Member(&'static str),
    Property(String),
}

/// Holds the first features back until they have settled the layout.
struct Features<'a> {
    format: &'static str,
    options: &'a ReadOptions,
    sink: &'a mut Sink,
    held: Vec<(u64, Result<Feature, Trouble>)>,
    held_bytes: usize,
    chosen: Option<(Layout, Vec<Field>)>,
    count: u64,
    /// Why the sink or the layout stopped the parser, which can only carry text.
    failure: Option<anyhow::Error>,
}

pub fn is_json(head: &[u8]) -> bool {
    let mut lines = opening_lines(head);
    match lines.next() {
        Some([b'{' | RECORD_SEPARATOR, ..]) => true,
        Some([b'[']) => matches!(lines.next(), Some([b'{' | b']', ..])),
        Some([b'[', rest @ ..]) => matches!(rest.trim_ascii_start(), [b'{' | b']', ..]),
        _ => false,
    }
}

/// Without comments and Markdown fences, so that those are reported as bad JSON, not read as CSV.
fn opening_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| !matches!(line, [] | [b'#' | b'/' | b'`', ..]))
}

pub fn read(input: Input, options: &ReadOptions, sink: &mut Sink) -> Result<()> {
    // The first line may be a bad one.
    let is_lines = (opening_lines(input.head()).take(2))
        .take_while(|line| line.ends_with(b"}"))
        .any(|line| parse_line(line).is_ok_and(|value| value.get("features").is_none()));
    let mut features = Features {
        format: if is_lines { "JSON lines" } else { "JSON" },
        options,
        sink,
        held: Vec::new(),
        held_bytes: 0,
        chosen: None,
        count: 0,
        failure: None,
    };
    let reader = BufReader::with_capacity(64 << 10, input.into_reader());
    if is_lines {
        features.read_lines(reader)?;
    } else {
        features.sink.report.number_by("feature");
        let mut parser = serde_json::Deserializer::from_reader(reader);
        let parsed = (&mut features)
            .deserialize(&mut parser)
            .and_then(|()| parser.end());
        features.failure.take().map_or(Ok(()), Err)?;
        parsed.context("it is not valid JSON")?;
    }
    features.release()
}

fn parse_line(line: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(line.strip_prefix(&[RECORD_SEPARATOR]).unwrap_or(line))
}

impl Features<'_> {
    fn read_lines(&mut self, mut reader: impl BufRead) -> Result<()> {
        let mut text = Vec::new();
        for line in 1.. {
            text.clear();
            let read = reader
                .by_ref()
                .take(ROW_BYTES_MAX)
                .read_until(b'\n', &mut text)? as u64;
            ensure!(
                read < ROW_BYTES_MAX,
                "line {line} is over {ROW_BYTES_MAX} bytes"
            );
            if read == 0 {
                break;
            } else if !text.trim_ascii().is_empty() {
                let value = parse_line(text.trim_ascii());
                self.push(line, value.map_err(|error| Problem::BadRow.because(error)))?;
            }
        }
        Ok(())
    }

    fn push(&mut self, line: u64, value: Result<Value, Trouble>) -> Result<()> {
        if let Some((layout, fields)) = &mut self.chosen {
            let record = value
                .and_then(Feature::new)
                .and_then(|f| f.record(layout, fields));
            return self.sink.row(line, record.map(|record| (record, None)));
        }
        self.held_bytes += value.as_ref().map_or(0, |value| value.to_string().len());
        self.held.push((line, value.and_then(Feature::new)));
        if self.held.len() >= sample::ROWS_MAX || self.held_bytes >= sample::BYTES_MAX {
            self.release()?;
        }
        Ok(())
    }

    fn push_parsed<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        self.count += 1;
        self.push(self.count, Ok(value)).map_err(|error| {
            self.failure = Some(error);
            E::custom("stopped")
        })
    }

    /// Chooses the layout by the features held so far, and passes them on.
    fn release(&mut self) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let held = std::mem::take(&mut self.held);
        let sampled: Vec<_> = held
            .iter()
            .filter_map(|(_, feature)| feature.as_ref().ok())
            .collect();
        let (sample, fields) = sample(&sampled);
        let position = match fields.first() {
            Some(Field::Member("geometry"))
                if Position::given(&sample, self.options)?.is_none() =>
            {
                Position::Cell {
                    column: 0,
                    lon_first: true,
                }
                .checked(&sample)?
            }
            _ => Position::choose(&sample, self.options)?,
        };
        let mut layout = Layout::choose(&sample, position, self.options)?;
        let attributes: Vec<_> = (fields.iter().enumerate())
            .filter(|(column, field)| matches!(field, Field::Property(_)) && !layout.uses(*column))
            .map(|(column, _)| sample.headings[column].clone())
            .collect();
        self.sink
            .announce(self.format, layout.describe(&sample), &attributes, &[]);
        for (line, feature) in held {
            let record = feature.and_then(|feature| feature.record(&mut layout, &fields));
            self.sink.row(line, record.map(|record| (record, None)))?;
        }
        self.chosen = Some((layout, fields));
        Ok(())
    }
}

fn sample(features: &[&Feature]) -> (Sample, Vec<Field>) {
    let (mut headings, mut fields) = (Vec::new(), Vec::new());
    let has = |member| {
        features
            .iter()
            .any(|f| f.members.get(member).is_some_and(|v| !v.is_null()))
    };
    for (member, heading) in MEMBERS {
        // Our own members may first appear in any feature.
        if has(member) || (member != heading && !fields.is_empty()) {
            headings.push(heading.to_owned());
            fields.push(Field::Member(member));
        }
    }
    let members = headings.len();
    for key in features
        .iter()
        .flat_map(|feature| feature.properties.keys())
    {
        if headings.len() < SAMPLED_KEYS_MAX && !headings[members..].contains(key) {
            headings.push(key.clone());
            fields.push(Field::Property(key.clone()));
        }
    }
    let row = |feature: &&Feature| fields.iter().map(|field| feature.cell(field)).collect();
    let rows = features.iter().map(row).collect();
    (Sample { headings, rows }, fields)
}

impl Feature {
    fn new(value: Value) -> Result<Self, Trouble> {
        let Value::Object(mut members) = value else {
            return Err(Problem::BadRow.because("it is not a JSON object"));
        };
        let is_feature =
            members.contains_key("properties") || members.get("type") == Some(&"Feature".into());
        if !is_feature || !members.contains_key("geometry") {
            return Ok(Self {
                members: Object::new(),
                properties: members,
            });
        }
        // In our own export an empty id is that id. Elsewhere it means that there is none.
        if members.contains_key("written_at_ms") && members.get("id") == Some(&"".into()) {
            members.insert("id_json".into(), r#""""#.into());
        }
        let properties = match members.swap_remove("properties") {
            Some(Value::Object(properties)) => properties,
            _ => Object::new(),
        };
        Ok(Self {
            members,
            properties,
        })
    }

    fn cell(&self, field: &Field) -> String {
        let value = match field {
            Field::Member(name) => self.members.get(*name),
            Field::Property(name) => self.properties.get(name),
        };
        match value {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        }
    }

    fn record(mut self, layout: &mut Layout, fields: &[Field]) -> Result<Record, Trouble> {
        let mut cells = vec![String::new(); fields.len()];
        for (column, field) in fields
            .iter()
            .enumerate()
            .filter(|(at, _)| layout.reads(*at))
        {
            cells[column] = self.cell(field);
            if let (Field::Property(name), true) = (field, layout.uses(column)) {
                self.properties.swap_remove(name);
            }
        }
        // What no attribute can hold exactly is kept as its JSON text.
        for value in self.properties.values_mut() {
            if !value.is_null() && scalar(value).is_none() {
                *value = value.to_string().into();
            }
        }
        let pairs = self.properties.iter();
        let attributes = Attributes::new(pairs.filter_map(|(k, v)| Some((k.as_str(), scalar(v)?))))
            .map_err(|error| Problem::BadValue.because(error))?;
        let attributes = (!attributes.is_empty()).then_some(attributes);
        layout.record(|column| &cells[column], attributes)
    }
}

/// The attribute value that equals a JSON value, if there is one.
pub fn scalar(value: &Value) -> Option<ValueRef<'_>> {
    match value {
        Value::Bool(value) => Some(ValueRef::Bool(*value)),
        Value::String(text) => Some(ValueRef::Text(text)),
        Value::Number(number) => {
            let float = number.as_f64()?;
            let is_exact = number.as_i128().is_none_or(|whole| whole == float as i128);
            is_exact.then_some(ValueRef::Number(float))
        }
        _ => None,
    }
}

/// Streams the elements of an array, or of an object's `features`.
impl<'de> DeserializeSeed<'de> for &mut Features<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Features<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a FeatureCollection or an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(value) = array.next_element()? {
            self.push_parsed(value)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let mut members = Object::new();
        let mut is_collection = false;
        while let Some(key) = object.next_key::<String>()? {
            if key == "features" {
                is_collection = true;
                object.next_value_seed(&mut *self)?;
            } else {
                members.insert(key, object.next_value()?);
            }
        }
        if is_collection {
            Ok(())
        } else {
            self.push_parsed(members.into())
        }
    }
}
