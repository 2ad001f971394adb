//! Writing for people: users' text made harmless, tables, units and progress bars.

use std::{
    borrow::Cow,
    io::{self, BufWriter, ErrorKind, Write},
    time::Duration,
};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use nearby_proto::{model::Id, name};

/// Standard output. When its reader goes away, as `head` does, the process ends quietly.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, QuietStdout)
}

struct QuietStdout;

impl Write for QuietStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).inspect_err(exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().inspect_err(exit_if_closed)
    }
}

fn exit_if_closed(error: &io::Error) {
    if error.kind() == ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
}

/// Prints one line of results.
pub fn print(line: impl std::fmt::Display) -> io::Result<()> {
    let mut out = stdout();
    writeln!(out, "{line}")?;
    out.flush()
}

/// Prints a line that is not a result, on standard error. Nobody need be reading.
pub fn tell(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", inert(line.as_ref()));
}

/// Spells out whatever could move the cursor, change colours or reorder the line.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if is_active(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Lays rows out in columns. A column whose cells all start with a number is set flush right.
pub fn table<H: AsRef<str>>(
    headings: impl IntoIterator<Item = H>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.into_iter().map(|h| inert(h.as_ref()).into_owned()));
    let mut is_numeric = vec![true; table.column_count()];
    for row in rows {
        for (cell, is_numeric) in row.iter().zip(&mut is_numeric) {
            let first_word = cell.split(' ').next().unwrap_or_default().replace(',', "");
            *is_numeric &= cell.is_empty() || first_word.parse::<f64>().is_ok();
        }
        table.add_row(row.iter().map(|cell| inert(cell)));
    }
    for (column, is_numeric) in table.column_iter_mut().zip(is_numeric) {
        column.set_padding((0, 2));
        if is_numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// An id or a collection's name.
pub fn name(id: &Id) -> String {
    inert(&name::to_text(id)).into_owned()
}

/// `2,000`.
pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// `1 row`, `2,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count))
}

pub fn distance(metres: f64) -> String {
    if metres < 1000.0 {
        format!("{metres:.1} m")
    } else {
        format!("{:.2} km", metres / 1000.0)
    }
}

/// Milliseconds since the Unix epoch, in RFC 3339.
pub fn time(at_ms: u64) -> String {
    let time = i64::try_from(at_ms).map(jiff::Timestamp::from_millisecond);
    match time {
        Ok(Ok(time)) => time.to_string(),
        _ => format!("{at_ms} ms"),
    }
}

/// A bar, or a spinner if the total is unknown. Only a terminal sees it.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {percent}%  {msg}  {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_shows_escapes_as_text() {
        let rows = [
            vec!["a\x1b[2J\n".into(), "5 m".into()],
            vec!["é\u{202e}".into(), "1,200 m".into()],
        ];
        assert_eq!(
            table(["id", "far"], rows),
            "id                far\na\\u{1b}[2J\\n      5 m\né\\u{202e}     1,200 m"
        );
    }
}
