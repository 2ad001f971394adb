//! What happened in a run, as Markdown: its verdict, and a timeline of load and faults.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use jiff::Timestamp;

use crate::{check::Violation, history::Record, run::Plan};

/// The width of the bar of the busiest second.
const BAR_MAX: usize = 20;

#[derive(Debug)]
pub struct Report {
    pub plan: Plan,
    /// The moment from which the history's times count, for reading it beside the logs.
    pub began: Timestamp,
    pub events: Vec<Event>,
    /// The faults that were running when the run was cut short.
    pub unfinished: Option<String>,
    /// The faults that could not run, and why.
    pub skipped: BTreeMap<&'static str, String>,
    pub violations: Vec<Violation>,
    /// Requests beside the checked ones, in a run without faults.
    pub flooded: usize,
    /// Where the logs, the data and the history of a failed run are.
    pub kept: Option<PathBuf>,
    seconds: Vec<Second>,
}

/// A fault that fired.
#[derive(Debug)]
pub struct Event {
    pub name: &'static str,
    pub detail: String,
    pub began: Duration,
    pub ended: Duration,
    /// After a leader was killed, with no other fault running.
    pub resumed_after: Option<Duration>,
}

/// The requests that ended within one second.
#[derive(Clone, Debug, Default)]
struct Second {
    /// Of those that were answered, in order.
    latencies: Vec<Duration>,
    failed: usize,
}

/// The totals of many runs.
pub struct Summary<'a>(pub &'a [Report]);

impl Report {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            began: Timestamp::now(),
            events: Vec::new(),
            unfinished: None,
            skipped: BTreeMap::new(),
            violations: Vec::new(),
            flooded: 0,
            kept: None,
            seconds: Vec::new(),
        }
    }

    pub(crate) fn conclude(&mut self, history: &[Record], violations: Vec<Violation>) {
        self.violations = violations;
        let second = |record: &Record| record.ended.as_secs() as usize;
        let length = history.iter().map(second).max().map_or(0, |last| last + 1);
        self.seconds = vec![Second::default(); length];
        for record in history {
            let second = &mut self.seconds[second(record)];
            match record.error() {
                None => second.latencies.push(record.ended - record.began),
                Some(_) => second.failed += 1,
            }
        }
        for second in &mut self.seconds {
            second.latencies.sort_unstable();
        }
    }

    pub fn answered(&self) -> usize {
        self.seconds.iter().map(|s| s.latencies.len()).sum()
    }

    pub fn failed(&self) -> usize {
        self.seconds.iter().map(|second| second.failed).sum()
    }

    /// One line, and then each violation with the operations that show it.
    pub fn verdict(&self) -> String {
        let Plan { seed, setup, .. } = &self.plan;
        let mut lines = vec![format!(
            "seed {seed}: {} nodes, {}, {} s, {} faults, {} requests answered, {} failed, {} violations",
            setup.nodes,
            setup.grid,
            self.seconds.len(),
            self.events.len(),
            self.answered(),
            self.failed(),
            self.violations.len(),
        )];
        lines.extend(self.violations.iter().map(Violation::to_string));
        lines.extend(self.unfinished.iter().map(|it| format!("during {it}")));
        let kept = |dir: &PathBuf| format!("began at {}; see {}", self.began, dir.display());
        lines.extend(self.kept.iter().map(kept));
        lines.join("\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "## Seed {}\n", self.plan.seed)?;
        writeln!(f, "```text\n{}\n", self.verdict())?;
        let columns = "second answered                      failed  p50 ms  p99 ms  faults";
        writeln!(f, "{columns}")?;
        let most = self.seconds.iter().map(|s| s.latencies.len()).max();
        for (at, Second { latencies, failed }) in (0..).zip(&self.seconds) {
            let answered = latencies.len();
            let bar = "#".repeat((answered * BAR_MAX).div_ceil(most.unwrap_or(0).max(1)));
            let [p50, p99] = [50, 99].map(|rank| percentile(latencies, rank).as_secs_f64() * 1e3);
            write!(f, "{at:6} {answered:8} {bar:BAR_MAX$} {failed:6} ")?;
            write!(f, "{p50:7.1} {p99:7.1}")?;
            for event in &self.events {
                if event.began.as_secs() == at {
                    write!(f, "  {} ({})", event.name, event.detail)?;
                } else if (event.began.as_secs()..=event.ended.as_secs()).contains(&at) {
                    write!(f, "  | {}", event.name)?;
                }
            }
            writeln!(f)?;
        }
        writeln!(f, "```")
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = |of: fn(&Report) -> usize| self.0.iter().map(of).sum::<usize>();
        writeln!(
            f,
            "{} seeds, {} faults, {} requests answered, {} failed, {} violations",
            self.0.len(),
            total(|report| report.events.len()),
            total(Report::answered),
            total(Report::failed),
            total(|report| report.violations.len()),
        )?;
        let events = || self.0.iter().flat_map(|report| &report.events);
        let mut fired = BTreeMap::<_, usize>::new();
        for event in events() {
            *fired.entry(event.name).or_default() += 1;
        }
        if fired.is_empty() {
            let flooded = total(|report| report.flooded);
            writeln!(f, "- {flooded} more moves and searches ran beside them")?;
        }
        for (name, times) in fired {
            writeln!(f, "- {name}: {times}")?;
        }
        let skipped = self.0.iter().flat_map(|report| &report.skipped);
        for (name, reason) in skipped.collect::<BTreeMap<_, _>>() {
            writeln!(f, "- {name}: skipped ({reason})")?;
        }
        let mut resumed: Vec<_> = events().filter_map(|event| event.resumed_after).collect();
        resumed.sort_unstable();
        if !resumed.is_empty() {
            let [p50, p99, most] = [50, 99, 100].map(|rank| percentile(&resumed, rank));
            let kills = resumed.len();
            write!(f, "- after {kills} lone kills of a leader, writes resumed")?;
            writeln!(f, " in {p50:.2?} (p50), {p99:.2?} (p99), {most:.2?} (most)")?;
        }
        Ok(())
    }
}

fn percentile(sorted: &[Duration], rank: usize) -> Duration {
    let place = (sorted.len() * rank).div_ceil(100).saturating_sub(1);
    sorted.get(place).copied().unwrap_or_default()
}
