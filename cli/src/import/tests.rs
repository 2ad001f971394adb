//! Files as people have them, against the rows that they should give.

use std::io::{Cursor, Write};

use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use nearby_geo::Point;
use nearby_proto::model::{Attributes, Object, ValueRef};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::output::{self, Format, Item};

const CLEAN: &str = "id,name,lat,lon,country,rating
007,Café Nord,48.85,2.35,FR,4.5
042,Joe's,-22.56,17.08,NA,3
";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ReadOptions,
}

fn read(file: impl Into<Vec<u8>>, flags: &str) -> Result<(Vec<Record>, Report)> {
    let words = ["import", "--quiet"]
        .into_iter()
        .chain(flags.split_whitespace());
    let (options, report) = (Flags::try_parse_from(words)?.options, Report::new(None)?);
    let (mut sink, mut batches) = Sink::new(report.clone(), &options, ProgressBar::hidden());
    Source::Bytes(Box::new(Cursor::new(file.into()))).read(&options, &mut sink)?;
    sink.finish()?;
    let rows = std::iter::from_fn(|| batches.blocking_recv()).flatten();
    Ok((rows.map(|(_, record)| record).collect(), report))
}

#[track_caller]
fn records(file: impl Into<Vec<u8>>, flags: &str) -> Vec<Record> {
    let (records, report) = read(file, flags).unwrap();
    assert_eq!(report.count(..), 0, "{:?}", report.print());
    records
}

#[track_caller]
fn refusal(file: impl Into<Vec<u8>>) -> String {
    format!("{:#}", read(file, "").err().expect("the file was accepted"))
}

#[test]
fn codes_stay_text_and_quantities_become_numbers() {
    let record = &records(CLEAN, "")[1];
    assert_eq!(
        (&record.id, record.point),
        (&"042".into(), Point::new(-22.56, 17.08).unwrap())
    );
    let expected = [
        ("country", ValueRef::Text("NA")),
        ("name", ValueRef::Text("Joe's")),
        ("rating", ValueRef::Number(3.0)),
    ];
    assert_eq!(record.attributes, Some(Attributes::new(expected).unwrap()));
}

#[test]
fn a_file_saved_another_way_gives_the_same_rows() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",,\n\n,,,,,\n"),
        CLEAN.replace("lat,lon", " Latitude, LNG "),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("Our shops, as of May\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
    ];
    for file in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([gzip.finish().unwrap(), utf16])
    {
        assert_eq!(
            records(&file[..], ""),
            records(CLEAN, ""),
            "{}",
            file.escape_ascii()
        );
    }
    let latin1 = encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned();
    assert_eq!(
        records(&latin1[..], "--encoding latin1"),
        records(CLEAN, "")
    );
    assert!(refusal(latin1).contains("line 2: the text is not UTF-8"));
}

#[test]
fn finds_a_position_in_any_usual_form() {
    for file in [
        "name, Lat, Lon \nshop, 42.68, -73.74",
        "stop_id,stop_name,stop_lat,stop_lon\nS1,Main St,42.68,-73.74",
        "name;Laenge;Breite\nshop;-73,74;42,68",
        "the_geom,X,Y\nPOINT (-73.74 42.68),997115.1,231827.6",
        "name,location\nshop,\"42.68, -73.74\"",
        "name,shape\nshop,\"{\"\"type\"\":\"\"Point\"\",\"\"coordinates\"\":[-73.74,42.68]}\"",
        r#"{"type":"Feature","geometry":{"type":"Point","coordinates":[-73.74,42.68,9]}}"#,
        r#"{"features":[{"type":"Feature","geometry":{"type":"Point","coordinates":[-73.74,42.68]}}]}"#,
        r#"[{"name":"shop","latitude":"42.68","longitude":-73.74}]"#,
    ] {
        let points: Vec<_> = records(file, "")
            .iter()
            .map(|record| record.point)
            .collect();
        assert_eq!(points, [Point::new(42.68, -73.74).unwrap()], "{file}");
    }
}

#[test]
fn says_which_flag_settles_a_doubt() {
    for (file, advice) in [
        ("a,35.68,139.69\nb,35.7,139.7", "--lat 2 --lon 3"),
        ("id,lat,lon\na,139.69,35.68", r#"--lat "lon" --lon "lat""#),
        ("id,X,Y\na,997115.1,231827.6", "projected"),
        (
            "id,coords\na,\"[2.35, 48.85]\"",
            "--lon-first or --lat-first",
        ),
        ("id,street\na,Main St", "--lat and --lon"),
        ("", "no rows"),
    ] {
        assert!(refusal(file).contains(advice), "{}", refusal(file));
    }
    assert_eq!(
        records("a,35.68,139.69\nb,35.7,139.7", "--lat 2 --lon 3 --id 1")[0].id,
        "a".into()
    );
}

#[test]
fn accounts_for_every_row() {
    let file = "id,lat,lon\na,1,2\nb,,\nc,north,2\nd,1,2,3\na,3,4\ne,5,6\nf,5,6\n";
    let (records, report) = read(file, "").unwrap();
    assert_eq!(records.len(), 4);
    for problem in [
        Problem::NoPosition,
        Problem::BadPosition,
        Problem::BadRow,
        Problem::RepeatedId,
    ] {
        assert_eq!(report.count(problem..=problem), 1, "{problem:?}");
    }
}

#[test]
fn a_bad_first_line_of_json_costs_only_itself() {
    for first in ["// shops", r#"{"lat": NaN}"#] {
        let (records, report) = read(
            format!("{first}\n{}", "{\"lat\":1,\"lon\":2}\n".repeat(2)),
            "",
        )
        .unwrap();
        assert_eq!((records.len(), report.count(..)), (2, 1), "{first}");
    }
}

#[test]
fn made_ids_follow_the_content_and_tell_equal_rows_apart() {
    let ids = |file| {
        records(file, "")
            .into_iter()
            .map(|record| record.id)
            .collect::<Vec<_>>()
    };
    let (first, second) = (
        ids("name,lat,lon\na,1,2\nb,1,2\na,1,2"),
        ids("name,lat,lon\nb,1,2\nc,1,2\na,1,2"),
    );
    assert_eq!([&first[0], &first[1]], [&second[2], &second[0]]);
    assert!(first[0] != first[1] && first[0] != first[2]);
}

#[test]
fn what_is_exported_reads_back_the_same() {
    const TEXTS: [&str; 22] = [
        "a",
        "id",
        "lat",
        "Latitude",
        "x",
        "y",
        "zip",
        "n:text",
        "nearby:id_json",
        "=1+1",
        "'=1",
        "-5",
        "007",
        "12",
        "true",
        "NA",
        " pad",
        "pad ",
        "a,b;\"c\"",
        "x\nq,1,2,3,4,5,6,7,8",
        "1.23456789, 2.3456789",
        "POINT (1 2)",
    ];
    const NUMBERS: [f64; 6] = [0.0, -1.5, 1e300, 1e-9, 1e15, 9007199254740994.0];
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let names: Vec<_> = TEXTS
            .sample(random, 3)
            .map(|name| (*name, random.random_range(0..4)))
            .collect();
        let object = |random: &mut StdRng, id: Id| {
            let attributes = names.iter().filter_map(|&(name, kind)| {
                let value = match if kind == 3 {
                    random.random_range(0..4)
                } else {
                    kind
                } {
                    0 => ValueRef::Bool(random.random()),
                    1 => ValueRef::Number(*NUMBERS.choose(random)?),
                    2 => ValueRef::Text(TEXTS.choose(random)?),
                    _ => ValueRef::Text(""),
                };
                random.random_bool(0.7).then_some((name, value))
            });
            Object {
                attributes: Attributes::new(attributes).unwrap(),
                observed_at_ms: random.random_bool(0.2).then_some(5),
                expires_at_ms: random.random_bool(0.2).then_some(7),
                ..Object::new(
                    id,
                    Point::new(random.random_range(-90.0..90.0), 2.0).unwrap(),
                    0,
                )
            }
        };
        let ids: Vec<_> = TEXTS
            .sample(random, 3)
            .map(|id| Id::from(*id))
            .chain([Id::new(b"\xff\0"), Id::default()])
            .collect();
        let objects: Vec<_> = ids.into_iter().map(|id| object(random, id)).collect();
        for format in [Format::Csv, Format::Geojson, Format::Geojsonl] {
            let file = exported(format, &objects);
            let read_back = records(&file[..], "").into_iter().map(|record| Object {
                attributes: record.attributes.unwrap_or_default(),
                observed_at_ms: record.observed_at_ms,
                expires_at_ms: record.expires_at_ms,
                ..Object::new(record.id, record.point, 0)
            });
            assert_eq!(
                read_back.collect::<Vec<_>>(),
                objects,
                "seed {seed}:\n{}",
                String::from_utf8_lossy(&file)
            );
            if format == Format::Csv {
                let rows = csv::ReaderBuilder::new()
                    .has_headers(false)
                    .from_reader(&file[..])
                    .into_records();
                for row in rows.map(Result::unwrap) {
                    assert!(
                        !row.iter().any(|cell| cell.trim_start().starts_with('=')),
                        "{row:?}"
                    );
                }
            }
        }
    }
}

fn exported(format: Format, objects: &[Object]) -> Vec<u8> {
    let (mut file, items) = (Vec::new(), objects.iter().map(Item::Object));
    output::write(format, &items.collect::<Vec<_>>(), &mut file).unwrap();
    file
}
