//! The flags that say how to read a file, where what `import` finds by itself will not do.

use encoding_rs::Encoding;
use nearby_geo::Crs;

/// A COLUMN is a heading, or a number that counts from 1.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Reading the file (a COLUMN is a heading, or a number from 1)")]
pub struct ReadOptions {
    /// The latitudes
    #[arg(long, value_name = "COLUMN", requires = "lon")]
    pub lat: Option<String>,
    /// The longitudes
    #[arg(long, value_name = "COLUMN", requires = "lat")]
    pub lon: Option<String>,
    /// Both in one: WKT, GeoJSON or "lat, lon"
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["lat", "lon"])]
    pub point: Option<String>,
    /// A pair of numbers in one cell has the longitude first
    #[arg(long, conflicts_with = "lat_first")]
    pub lon_first: bool,
    /// A pair of numbers in one cell has the latitude first
    #[arg(long)]
    pub lat_first: bool,
    /// The ids
    #[arg(long, value_name = "COLUMN")]
    pub id: Option<String>,
    /// Make an id from each row's content, so that every row is an object
    #[arg(long, conflicts_with = "id")]
    pub make_ids: bool,
    /// When each row was observed. Of the rows with one id, the latest stands
    #[arg(long, value_name = "COLUMN")]
    pub time: Option<String>,
    /// Keep these as text
    #[arg(long, value_name = "COLUMN")]
    pub text: Vec<String>,
    /// Read these as numbers, with or without marks between the thousands
    #[arg(long, value_name = "COLUMN")]
    pub number: Vec<String>,
    /// Headings for a file that has none, or in place of its own
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// What separates the cells: one character, or "tab"
    #[arg(long, value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Such as windows-1252 or gbk [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The file's coordinate system: wgs84, gcj02 or bd09
    #[arg(long, default_value_t)]
    pub crs: Crs,
    /// Do not print which columns were chosen
    #[arg(long)]
    pub quiet: bool,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => Err("give one ASCII character, or \"tab\""),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("name one such as windows-1252, latin1, gbk, shift_jis or utf-16le")
}
