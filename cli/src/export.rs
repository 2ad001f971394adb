//! `nearby export`: a collection as a file that `import` turns into the same collection.

use std::{
    io::{BufReader, BufWriter, Seek, Write},
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use futures::{Stream, TryStreamExt};
use nearby_geo::Crs;
use nearby_proto::model::{Id, Object};

use crate::{
    backup::format::{Reader, Record, Writer},
    commands::{Connection, no_such_collection, values},
    destination::{self, Destination},
    output::{Format, Item, List, Survey},
    terminal::{self, counted, tell},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = values::id)]
    collection: Id,
    /// Where to write. A name that ends in .gz is compressed
    #[arg(default_value = "-")]
    file: PathBuf,
    /// [default: as the file's name suggests, or csv]
    #[arg(long, value_enum)]
    format: Option<FileFormat>,
    /// The file's coordinate system: wgs84, gcj02 or bd09
    #[arg(long, default_value_t)]
    crs: Crs,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FileFormat {
    Csv,
    Geojson,
    Geojsonl,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.open_for_bulk().await?;
    // A misspelt name must not replace a good file with an empty one.
    let info = client.describe_collection(&args.collection).await?;
    ensure!(info.objects > 0, no_such_collection(&args.collection));
    let bar = terminal::progress((args.file != *"-").then_some(info.objects));
    if args.file == *"-" {
        bar.finish_and_clear();
    }
    let mut count = 0;
    let collection = client.collection(&args.collection);
    let objects = collection.objects().err_into().map_ok(|object| {
        count += 1;
        bar.inc(1);
        Object {
            point: args.crs.from_wgs84(object.point),
            ..object
        }
    });

    let (is_gzip, suggested) = suggested_by(&args.file);
    let format = args.format.unwrap_or(suggested);
    let mut file = Destination::create(&args.file, 0o666)?;
    if is_gzip {
        let mut gzip = GzEncoder::new(&mut file, Compression::fast());
        write(format, objects, &mut BufWriter::new(&mut gzip)).await?;
        gzip.finish()?;
    } else {
        write(format, objects, &mut file).await?;
    }
    file.commit()?;
    bar.finish_and_clear();
    if args.file != *"-" {
        tell(format!(
            "exported {} to {}",
            counted(count, "object"),
            args.file.display()
        ));
    }
    Ok(())
}

/// Whether the name asks for gzip, and which format.
fn suggested_by(path: &Path) -> (bool, FileFormat) {
    let name = path.to_string_lossy().to_lowercase();
    let format = match name.trim_end_matches(".gz").rsplit('.').next() {
        Some("geojson" | "json") => FileFormat::Geojson,
        Some("geojsonl" | "geojsons" | "jsonl" | "ndjson") => FileFormat::Geojsonl,
        _ => FileFormat::Csv,
    };
    (name.ends_with(".gz"), format)
}

async fn write(
    format: FileFormat,
    objects: impl Stream<Item = Result<Object>>,
    out: &mut impl Write,
) -> Result<()> {
    let mut objects = pin!(objects);
    let format = match format {
        FileFormat::Csv => return write_csv(objects, out).await,
        FileFormat::Geojson => Format::Geojson,
        FileFormat::Geojsonl => Format::Geojsonl,
    };
    let mut list = List::start(format, &mut *out)?;
    while let Some(object) = objects.try_next().await? {
        list.add_item(Item::Object(&object))?;
    }
    list.finish()?;
    Ok(out.flush()?)
}

/// The header needs all of the objects, which wait in a temporary file until it is known.
async fn write_csv(
    mut objects: impl Stream<Item = Result<Object>> + Unpin,
    out: impl Write,
) -> Result<()> {
    let (mut survey, mut spool) = (Survey::default(), Writer::new(destination::scratch()?)?);
    while let Some(object) = objects.try_next().await? {
        survey.add(Item::Object(&object));
        spool.add(&Record::Object {
            collection: Id::default(),
            object,
        })?;
    }
    let mut spool = spool.finish()?;
    spool.rewind()?;
    let (mut sheet, mut spool) = (survey.start(out)?, Reader::new(BufReader::new(spool))?);
    while let Some(block) = spool.block()? {
        for record in &block {
            if let Record::Object { object, .. } = record {
                sheet.add(Item::Object(object))?;
            }
        }
    }
    sheet.finish()
}
