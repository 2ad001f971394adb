//! Markdown tables, and figures rounded to what a benchmark can tell apart.

use std::{fmt, time::Duration};

pub const NONE: &str = "–";

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<T: ToString>(titles: impl IntoIterator<Item = T>) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.row(titles);
        table
    }

    pub fn row<T: ToString>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.rows
            .push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths = Vec::from_iter((0..self.rows[0].len()).map(width));
        let rule = Vec::from_iter(widths.iter().map(|&width| "-".repeat(width)));
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (cell, width) in row.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// Three significant digits, with commas.
pub fn figure(value: f64) -> String {
    if !value.is_normal() {
        return if value == 0.0 { "0" } else { NONE }.into();
    }
    let value: f64 = format!("{value:.2e}").parse().expect("a number");
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        (1..text.len().saturating_sub(2))
            .rev()
            .step_by(3)
            .for_each(|at| text.insert(at, ','));
    }
    text
}

pub fn times(ratio: f64) -> String {
    figure(ratio) + "x"
}

pub fn millis(time: Duration) -> String {
    figure(time.as_secs_f64() * 1e3) + " ms"
}

pub fn mebibytes(bytes: u64) -> String {
    figure(bytes as f64 / f64::from(1 << 20)) + " MiB"
}

/// A target, and whether it was met.
pub fn verdict(target: impl fmt::Display, met: bool) -> String {
    format!("{target}: {}", if met { "met" } else { "missed" })
}

#[test]
fn figures_keep_three_digits() {
    let figures = [0.12345, 9.999, 99.96, 1234.0, 123_456.0, 12_345_678.0].map(figure);
    assert_eq!(
        figures,
        ["0.123", "10.0", "100", "1,230", "123,000", "12,300,000"]
    );
}
