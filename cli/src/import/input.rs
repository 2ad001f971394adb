//! Opens a file or standard input as UTF-8 text, with its beginning at hand.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

use super::sample;
use crate::terminal;

/// The longest row or line.
pub const ROW_BYTES_MAX: u64 = 64 << 20;
pub const NOT_UTF8: &str =
    "the text is not UTF-8; name its encoding, such as --encoding windows-1252";

pub struct Input {
    start: Vec<u8>,
    rest: Box<dyn Read + Send>,
}

/// Opens the file, or standard input for `-`, and a bar that follows the reading.
pub fn open(path: &Path) -> io::Result<(Box<dyn Read + Send>, ProgressBar)> {
    if path == "-" {
        return Ok((Box::new(io::stdin()), terminal::progress(None)));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let bar = terminal::progress(metadata.is_file().then_some(metadata.len()));
    Ok((Box::new(bar.wrap_read(file)), bar))
}

impl Input {
    pub fn new(bytes: Box<dyn Read + Send>, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut bytes = BufReader::with_capacity(64 << 10, bytes);
        let bytes: Box<dyn Read + Send> = match bytes.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
            [b'P', b'K', 3, 4, ..] => bail!(
                "it is a ZIP archive. Save a spreadsheet as CSV first; for a GTFS feed, run: \
                 unzip -p FEED.zip stops.txt | nearby import COLLECTION -"
            ),
            _ => Box::new(bytes),
        };
        let mut rest = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(bytes);
        let mut start = Vec::new();
        (&mut rest)
            .take(sample::BYTES_MAX as u64)
            .read_to_end(&mut start)?;
        if let Err(error) = str::from_utf8(&start)
            && error.error_len().is_some()
        {
            let line = start[..error.valid_up_to()]
                .split(|&byte| byte == b'\n')
                .count();
            bail!("line {line}: {NOT_UTF8}");
        }
        Ok(Self {
            start,
            rest: Box::new(rest),
        })
    }

    /// The first few megabytes, up to the end of a line if more follows.
    pub fn head(&self) -> &[u8] {
        match self.start.iter().rposition(|&byte| byte == b'\n') {
            Some(end) if self.start.len() == sample::BYTES_MAX => &self.start[..end],
            _ => &self.start,
        }
    }

    /// All of the text, from its beginning.
    pub fn into_reader(self) -> impl Read {
        io::Cursor::new(self.start).chain(self.rest)
    }
}
