//! Takes rows from a reader's thread, and passes the good ones on in batches.

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use nearby_geo::{Crs, Point};
use nearby_proto::model::{Attributes, Id};
use tokio::sync::mpsc;

use super::{
    ReadOptions,
    repeats::Repeats,
    report::{Problem, Report, Trouble},
};
use crate::terminal::{counted, tell};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;
/// How many batches the reader may be ahead of the sending.
const BATCHES_AHEAD: usize = 2;

/// An object as a file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: Id,
    pub point: Point,
    pub attributes: Option<Attributes>,
    pub observed_at_ms: Option<u64>,
    pub expires_at_ms: Option<u64>,
}

/// Records with their line numbers.
pub type Batch = Vec<(u64, Record)>;

pub struct Sink {
    pub report: Report,
    crs: Crs,
    is_quiet: bool,
    bar: ProgressBar,
    repeats: Repeats,
    rows: u64,
    batch: Batch,
    batch_bytes: usize,
    batches: mpsc::Sender<Batch>,
}

impl Record {
    pub fn new(id: Id, point: Point) -> Self {
        Self {
            id,
            point,
            attributes: None,
            observed_at_ms: None,
            expires_at_ms: None,
        }
    }
}

impl Sink {
    pub fn new(
        report: Report,
        options: &ReadOptions,
        bar: ProgressBar,
    ) -> (Self, mpsc::Receiver<Batch>) {
        let (batches, receiver) = mpsc::channel(BATCHES_AHEAD);
        let sink = Self {
            report,
            crs: options.crs,
            is_quiet: options.quiet,
            bar,
            repeats: Repeats::default(),
            rows: 0,
            batch: Vec::new(),
            batch_bytes: 0,
            batches,
        };
        (sink, receiver)
    }

    /// Tells the user how the input is going to be read.
    pub fn announce(
        &self,
        format: &str,
        layout: Vec<String>,
        attributes: &[String],
        notes: &[String],
    ) {
        let attributes =
            (!attributes.is_empty()).then(|| format!("attributes  {}", attributes.join(", ")));
        let choices = [format!("format      {format}")]
            .into_iter()
            .chain(layout)
            .chain(attributes);
        let notes = notes.iter().map(|note| format!("note        {note}"));
        self.bar.suspend(|| {
            choices
                .filter(|_| !self.is_quiet)
                .chain(notes)
                .for_each(tell)
        });
    }

    /// Takes a record and perhaps a remark on it, or the reason why the row gave none.
    #[inline]
    pub fn row(
        &mut self,
        line: u64,
        row: Result<(Record, Option<Trouble>), Trouble>,
    ) -> Result<()> {
        self.rows += 1;
        let (mut record, remark) = match row {
            Ok(row) => row,
            Err(trouble) => return self.report.add(line, trouble),
        };
        if let Some(remark) = remark {
            self.report.add(line, remark)?;
        }
        self.repeats.add(&record.id, line)?;
        record.point = self.crs.to_wgs84(record.point);
        self.batch_bytes += record.id.len();
        self.batch_bytes += record.attributes.as_ref().map_or(0, |a| a.bytes().len());
        self.batch.push((line, record));
        if self.batch.len() >= BATCH_ROWS || self.batch_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Passes on the last rows, and completes the report.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let Self {
            report,
            repeats,
            batches,
            ..
        } = self;
        drop(batches);
        let unit = report.unit();
        repeats.find(|line, first| {
            report.add(
                line,
                Problem::RepeatedId.because(format!("as {unit} {first}")),
            )
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.bar.set_message(counted(self.rows, "row"));
        self.batch_bytes = 0;
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH_ROWS));
        self.batches
            .blocking_send(batch)
            .map_err(|_| anyhow!("the import has stopped"))
    }
}
