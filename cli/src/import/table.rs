//! Reads CSV and TSV: finds the separator and the header, then streams the rows.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, bail};
use csv::{ByteRecord, ReaderBuilder, Terminator};

use super::{
    ReadOptions, Sink,
    columns::Columns,
    input::{Input, NOT_UTF8, ROW_BYTES_MAX},
    layout::Layout,
    position::{self, Position},
    report::{Problem, Trouble},
    sample::{self, Sample},
};
use crate::sheet;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be, and how many rows are read to try one out.
const TITLE_ROWS_MAX: usize = 50;
const TRIAL_ROWS: usize = 500;

#[derive(Clone, Copy)]
struct Dialect {
    delimiter: u8,
    /// A CR before an LF is trimmed with the last cell's padding.
    line_end: u8,
}

/// The rows that are not blank, with their line numbers.
struct Rows<R> {
    reader: csv::Reader<io::Take<io::Chain<R, io::Cursor<[u8; 1]>>>>,
    line_end: u8,
    row: ByteRecord,
    count: u64,
}

/// Where a table's data starts, counted in rows that are not blank, and whether a header precedes.
#[derive(Clone, Copy)]
struct Start {
    dialect: Dialect,
    row: usize,
    has_header: bool,
}

pub fn read(input: Input, options: &ReadOptions, sink: &mut Sink) -> Result<()> {
    let start = find_start(input.head(), options)?;
    let rows = head_rows(input.head(), start.dialect, start.row + sample::ROWS_MAX);
    let sample = start.sample(&rows, options);
    let position = Position::choose(&sample, options)?;
    let mut layout = Layout::choose(&sample, position, options)?;
    let decimal_mark = decimal_mark(&sample, position);
    let columns = Columns::choose(&sample, &layout, decimal_mark, options)?;
    let format = format!(
        "a table, separated by {:?}",
        char::from(start.dialect.delimiter)
    );
    sink.announce(
        &format,
        layout.describe(&sample),
        &columns.describe(),
        &columns.doubts,
    );

    let width = sample.headings.len();
    let mut rows = Rows::new(input.into_reader(), start.dialect);
    for _ in 0..start.row {
        rows.next()?;
    }
    while let Some((line, lines)) = rows.next()? {
        let row = &rows.row;
        let mut read_row = || {
            let text = str::from_utf8(row.as_slice()).ok();
            let whole = |range| text?.get(range);
            if !(0..row.len()).all(|column| row.range(column).and_then(whole).is_some()) {
                return Err(Problem::BadValue.because(NOT_UTF8));
            }
            let cell = |column| row.range(column).and_then(whole).map_or("", clean);
            if lines > 1 && swallows_rows(row, start.dialect, position) {
                let last = line + lines - 1;
                let why = format!("a quote is left open, and takes in the rows up to line {last}");
                return Err(Problem::BadRow.because(why));
            }
            if (width..row.len()).any(|column| !cell(column).is_empty()) {
                return Err(Problem::BadRow.because(miscount(row, width)));
            }
            let (attributes, misfit) = columns.read(cell)?;
            let short = (row.len() < width).then(|| Problem::Short.because(miscount(row, width)));
            Ok((layout.record(cell, attributes)?, short.or(misfit)))
        };
        let outcome: Result<_, Trouble> = read_row();
        sink.row(line, outcome)?;
    }
    Ok(())
}

#[inline]
fn clean(cell: &str) -> &str {
    sheet::unmark(cell.trim())
}

fn miscount(row: &ByteRecord, width: usize) -> String {
    format!("{} cells where {width} were expected", row.len())
}

/// Whether a line inside one of the row's cells is itself a whole row with a position.
fn swallows_rows(row: &ByteRecord, dialect: Dialect, position: Position) -> bool {
    let inner_lines = row
        .iter()
        .flat_map(|cell| cell.split(|&b| b == dialect.line_end).skip(1));
    inner_lines
        .flat_map(|line| head_rows(line, dialect, 1))
        .any(|cells| {
            cells.len() >= row.len().max(2) && position.read(|c| sample::cell(&cells, c)).is_ok()
        })
}

/// Numbers are spelled as the coordinates are.
fn decimal_mark(sample: &Sample, position: Position) -> char {
    let Position::Columns { lat, .. } = position else {
        return '.';
    };
    let with = |mark| sample.cells(lat).filter(|cell| cell.contains(mark)).count();
    if with(',') > with('.') { ',' } else { '.' }
}

/// Tries each separator, likeliest first, and each row that could be the header.
fn find_start(head: &[u8], options: &ReadOptions) -> Result<Start> {
    let line_end = if head.contains(&b'\r') && !head.contains(&b'\n') {
        b'\r'
    } else {
        b'\n'
    };
    let delimiters = options
        .delimiter
        .as_ref()
        .map_or(&DELIMITERS[..], std::slice::from_ref);
    let mut trials: Vec<_> = (delimiters.iter())
        .map(|&delimiter| Dialect {
            delimiter,
            line_end,
        })
        .map(|dialect| (dialect, head_rows(head, dialect, TRIAL_ROWS)))
        .collect();
    // The right separator gives the most rows of one width.
    trials.sort_by_cached_key(|(_, rows)| {
        let (width, count) = commonest(rows.iter().map(Vec::len));
        std::cmp::Reverse((width > 1, count, width))
    });

    let mut first_failure = None;
    for (dialect, rows) in &trials {
        let filled = |row: &Vec<String>| row.iter().filter(|cell| !cell.is_empty()).count();
        let (usual, _) = commonest(rows.iter().map(filled));
        let full_rows = rows.iter().enumerate().take(TITLE_ROWS_MAX);
        for (at, row) in full_rows.filter(|(_, row)| filled(row) * 2 > usual) {
            let headless = Start {
                dialect: *dialect,
                row: at,
                has_header: false,
            };
            if let Ok(Some(given)) = Position::given(&headless.sample(rows, options), options)
                && given.read(|column| sample::cell(row, column)).is_ok()
            {
                return Ok(headless);
            }
            if let Some(flags) = position::flags_for(row) {
                if !options.columns.is_empty() {
                    return Ok(headless);
                }
                first_failure.get_or_insert(anyhow!(
                    "the first row is data, not a header, so nothing says which column is which. \
                     Give their numbers, perhaps {flags} (and --id N), or name all with --columns"
                ));
                break;
            }
            let headed = Start {
                dialect: *dialect,
                row: at + 1,
                has_header: true,
            };
            let sample = headed.sample(rows, options);
            match Position::choose(&sample, options) {
                // With no row under it, only the first row is surely a header.
                Ok(_) if sample.rows.is_empty() && at > 0 => {}
                Ok(_) => return Ok(headed),
                // A title that is not the header fails too, but has less to say.
                Err(error) if row.len() >= usual => drop(first_failure.get_or_insert(error)),
                Err(_) => {}
            }
        }
    }
    Err(first_failure.unwrap_or_else(|| anyhow!("it has no rows")))
}

impl Start {
    fn sample(self, rows: &[Vec<String>], options: &ReadOptions) -> Sample {
        let data = rows[self.row..].to_vec();
        let mut headings = match self.has_header {
            _ if !options.columns.is_empty() => options.columns.clone(),
            true => rows[self.row - 1].clone(),
            false => Vec::new(),
        };
        if !self.has_header {
            let (width, _) = commonest(data.iter().map(Vec::len));
            headings.extend((headings.len()..width).map(|at| format!("column_{}", at + 1)));
        }
        // Separators at the ends of the lines make no columns.
        while let Some(last) = headings.len().checked_sub(1)
            && headings[last].is_empty()
            && data.iter().all(|row| sample::cell(row, last).is_empty())
        {
            headings.pop();
        }
        Sample {
            headings,
            rows: data,
        }
    }
}

/// The commonest value, the larger of equals, and how often it occurs.
fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    let runs = values
        .chunk_by(|a, b| a == b)
        .map(|run| (run[0], run.len()));
    runs.max_by_key(|(_, count)| *count).unwrap_or_default()
}

fn head_rows(head: &[u8], dialect: Dialect, limit: usize) -> Vec<Vec<String>> {
    let mut rows = Rows::new(head, dialect);
    let cleaned = |cell: &[u8]| clean(&String::from_utf8_lossy(cell)).to_owned();
    let mut found = Vec::new();
    while found.len() < limit && matches!(rows.next(), Ok(Some(_))) {
        found.push(rows.row.iter().map(cleaned).collect());
    }
    found
}

impl<R: Read> Rows<R> {
    fn new(
        input: R,
        Dialect {
            delimiter,
            line_end,
        }: Dialect,
    ) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(line_end))
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10)
            .from_reader(input.chain(io::Cursor::new([line_end])).take(0));
        Self {
            reader,
            line_end,
            row: ByteRecord::new(),
            count: 0,
        }
    }

    /// Reads into `self.row`, and gives its first line and the number of lines that it spans.
    #[inline]
    fn next(&mut self) -> Result<Option<(u64, u64)>> {
        loop {
            let before = self.reader.position().line();
            self.reader.get_mut().set_limit(ROW_BYTES_MAX);
            let has_row = self.reader.read_byte_record(&mut self.row);
            if !has_row.with_context(|| format!("near line {before}"))? {
                return Ok(None);
            }
            if self.reader.get_ref().limit() == 0 {
                bail!(
                    "the row at line {before} is over {ROW_BYTES_MAX} bytes; is a quote left open?"
                );
            }
            self.count += 1;
            if self.row.as_slice().trim_ascii().is_empty() {
                continue;
            }
            // The reader counts LFs, those of the empty lines that it skips included.
            let after = self.reader.position().line();
            if self.line_end != b'\n' {
                return Ok(Some((self.count, 1)));
            } else if after == before + 1 {
                return Ok(Some((before, 1)));
            }
            let breaks = self
                .row
                .as_slice()
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count() as u64;
            let line = (after - 1 - breaks).max(before);
            return Ok(Some((line, after - line)));
        }
    }
}
