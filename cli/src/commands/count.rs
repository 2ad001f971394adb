//! `nearby count` and `nearby heatmap`: how many objects, in all or per cell.

use std::io::Write;

use anyhow::{Result, bail};
use nearby_geo::{Crs, Grid};
use nearby_proto::{
    json::{Feature, Json},
    model::{Bin, Tally, Value},
};

use super::{
    Connection,
    question::{Question, convert_positions, tell_gaps},
};
use crate::{
    output::{Format, List},
    sheet, terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Count each value of this attribute apart
    #[arg(long, value_name = "ATTRIBUTE")]
    group_by: Option<String>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct HeatmapArgs {
    /// The cells to count by, such as h3:8, geohash:6 or s2:13
    #[arg(long)]
    pub grid: Grid,
    #[command(flatten)]
    pub count: Args,
}

pub async fn run(args: Args, grid: Option<Grid>) -> Result<()> {
    let Ok([query]) = <[_; 1]>::try_from(args.question.queries()?) else {
        bail!("a count takes one --near or --near-id");
    };
    let tally = Tally {
        query,
        grid,
        group_by: args.group_by,
    };
    let mut counts = args.connection.open().await?.tally(&tally).await?;
    let is_total = tally.grid.is_none() && tally.group_by.is_none();
    if is_total {
        counts.bins = vec![Bin {
            cell: None,
            group: None,
            count: counts.total(),
        }];
    }
    let crs = args.question.crs;
    let rows = |is_csv| {
        counts
            .bins
            .iter()
            .map(move |bin| (bin, is_csv))
            .map(|(bin, is_csv)| row(bin, &tally, crs, is_csv))
    };
    let cell_headings = tally.grid.iter().flat_map(|_| ["cell", "lat", "lon"]);
    let headings = cell_headings
        .chain(tally.group_by.as_deref())
        .chain(["count"]);

    let mut out = terminal::stdout();
    match args.format {
        Format::Table if is_total => writeln!(out, "{}", counts.total())?,
        Format::Table => writeln!(out, "{}", terminal::table(headings, rows(false)))?,
        Format::Csv => {
            let mut csv = csv::Writer::from_writer(&mut out);
            csv.write_record(headings.map(|heading| sheet::mark(heading).into_owned()))?;
            rows(true).try_for_each(|row| csv.write_record(row))?;
            csv.flush()?;
        }
        format => {
            let mut list = List::start(format, &mut out)?;
            for bin in &counts.bins {
                if format == Format::Json {
                    list.add(&Json(bin))?;
                } else {
                    let mut feature = serde_json::to_value(Feature(bin))?;
                    convert_positions(&mut feature, &|point| crs.from_wgs84(point));
                    list.add(&feature)?;
                }
            }
            list.finish()?;
        }
    }
    out.flush()?;
    tell_gaps(&counts.gaps);
    Ok(())
}

/// The cell and its centre, the group and the count, as far as they were asked for.
fn row(bin: &Bin, tally: &Tally, crs: Crs, is_csv: bool) -> Vec<String> {
    let mut row = Vec::new();
    if let Some(cell) = bin.cell {
        let centre = crs.from_wgs84(cell.centre());
        row.extend([
            cell.to_string(),
            format!("{:.6}", centre.lat()),
            format!("{:.6}", centre.lon()),
        ]);
    }
    if tally.group_by.is_some() {
        row.push(match &bin.group {
            Some(Value::Text(text)) if is_csv => sheet::mark(text).into_owned(),
            Some(value) => value.as_ref().to_string(),
            None => String::new(),
        });
    }
    row.push(bin.count.to_string());
    row
}
