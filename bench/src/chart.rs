//! One SVG chart: for each workload, a bar per server, against the fastest of them.

use std::fmt::{self, Write};

use crate::report::figure;

const WIDTH: usize = 920;
const LABEL: usize = 120;
const BAR: f64 = 260.0;
const ROW: usize = 20;

pub struct Bar {
    pub label: String,
    pub per_s: f64,
    pub ours: bool,
}

/// Panels are laid out in two columns.
pub fn svg(title: &str, panels: &[(String, Vec<Bar>)]) -> Result<String, fmt::Error> {
    let rows = panels.iter().map(|(_, bars)| bars.len()).max().unwrap_or(0);
    let panel_height = (rows + 2) * ROW;
    let height = 44 + panels.len().div_ceil(2) * panel_height;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#1f2933'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='16' y='26' font-size='16' font-weight='bold'>{title}</text>\n"
    );
    for (at, (name, bars)) in panels.iter().enumerate() {
        let (x, top) = (LABEL + at % 2 * WIDTH / 2, 58 + at / 2 * panel_height);
        let fastest = bars.iter().map(|bar| bar.per_s).fold(1.0, f64::max);
        writeln!(
            svg,
            "<text x='{x}' y='{top}' font-weight='bold'>{name}</text>"
        )?;
        for (row, bar) in bars.iter().enumerate() {
            let (y, length) = (top + (row + 1) * ROW, (BAR * bar.per_s / fastest).max(1.0));
            writeln!(
                svg,
                "<text x='{}' y='{y}' text-anchor='end'>{}</text>\
                 <rect x='{x}' y='{}' width='{length:.1}' height='15' fill='{}'/>\
                 <text x='{:.1}' y='{y}'>{}</text>",
                x - 8,
                bar.label,
                y - 12,
                if bar.ours { "#0b72d9" } else { "#a8b2bd" },
                x as f64 + length + 6.0,
                figure(bar.per_s)
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}
