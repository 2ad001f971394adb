//! Accounts for every row that was not stored just as it stood.

use std::{collections::BTreeMap, fmt::Display, fs::File, ops::RangeBounds, path::Path, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::{
    sheet,
    terminal::{counted, tell},
};

/// How many lines are shown for each kind of problem.
const SHOWN_MAX: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    NoPosition,
    BadPosition,
    BadRow,
    BadValue,
    Expired,
    Refused,
    // From here on, the row is sent all the same.
    Outdated,
    RepeatedId,
    Short,
    KeptAsText,
}

/// A problem with one row.
#[derive(Debug)]
pub struct Trouble {
    pub problem: Problem,
    pub detail: String,
}

/// Clones add to one report.
#[derive(Clone)]
pub struct Report(Arc<Mutex<Findings>>);

struct Findings {
    unit: &'static str,
    problems: BTreeMap<Problem, Tally>,
    log: Option<csv::Writer<File>>,
}

#[derive(Default)]
struct Tally {
    count: u64,
    /// The lowest lines, in order.
    first: Vec<(u64, String)>,
}

impl Problem {
    #[cold]
    pub fn because(self, detail: impl Display) -> Trouble {
        Trouble {
            problem: self,
            detail: detail.to_string(),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::NoPosition => "skipped: no position",
            Self::BadPosition => "skipped: bad position",
            Self::BadRow => "skipped: malformed",
            Self::BadValue => "skipped: bad value",
            Self::Expired => "skipped: already expired",
            Self::Refused => "skipped: over a limit",
            Self::Outdated => "ignored: the object has a later time",
            Self::RepeatedId => "with the id of an earlier row (--make-ids keeps every row)",
            Self::Short => "with cells missing at the end",
            Self::KeptAsText => "with a cell that was kept as text",
        }
    }
}

impl Report {
    /// Also lists every problem in the CSV file at `log`, if given.
    pub fn new(log: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| {
            let mut log = csv::Writer::from_path(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            log.write_record(["line", "problem", "detail"])?;
            anyhow::Ok(log)
        };
        let log = log.map(create).transpose()?;
        Ok(Self(Arc::new(Mutex::new(Findings {
            unit: "line",
            problems: BTreeMap::new(),
            log,
        }))))
    }

    /// What rows are numbered by.
    pub fn unit(&self) -> &'static str {
        self.0.lock().unit
    }

    pub fn number_by(&self, unit: &'static str) {
        self.0.lock().unit = unit;
    }

    pub fn add(&self, line: u64, Trouble { problem, detail }: Trouble) -> Result<()> {
        let mut findings = self.0.lock();
        if let Some(log) = &mut findings.log {
            log.write_record([&line.to_string(), problem.describe(), &sheet::mark(&detail)])?;
        }
        let tally = findings.problems.entry(problem).or_default();
        tally.count += 1;
        let at = tally.first.partition_point(|(other, _)| *other <= line);
        tally.first.insert(at, (line, detail));
        tally.first.truncate(SHOWN_MAX);
        Ok(())
    }

    /// How many rows had one of these problems.
    pub fn count(&self, problems: impl RangeBounds<Problem>) -> u64 {
        self.0
            .lock()
            .problems
            .range(problems)
            .map(|(_, tally)| tally.count)
            .sum()
    }

    pub fn print(&self) -> Result<()> {
        let Findings {
            unit,
            problems,
            log,
        } = &mut *self.0.lock();
        for (problem, tally) in problems.iter() {
            tell(format!(
                "{} {}",
                counted(tally.count, "row"),
                problem.describe()
            ));
            for (line, detail) in &tally.first {
                let colon = if detail.is_empty() { "" } else { ": " };
                tell(format!("  {unit} {line}{colon}{detail}"));
            }
        }
        if let Some(log) = log {
            log.flush()?;
        } else if problems
            .values()
            .any(|tally| tally.count > SHOWN_MAX as u64)
        {
            tell("--report FILE lists them all.");
        }
        Ok(())
    }
}
