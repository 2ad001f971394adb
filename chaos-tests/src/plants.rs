//! Bugs that a debug build switches on, to prove that the harness would notice them.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};

use crate::{
    check::{Breach, Violation},
    run::Plan,
};

/// Each try takes a few seconds, and most plants are caught by the first.
const TRIES: u64 = 16;
/// A planted bug may wreck its cluster for good, and slowness does not count as catching it.
const PATIENCE: Duration = Duration::from_secs(8);
/// How often each try deals its fault.
const HANDS: usize = 2;

pub struct Plant {
    /// As `NEARBY_PLANT` takes it.
    pub name: &'static str,
    /// The faults that bring it out.
    faults: &'static [&'static str],
}

pub static PLANTS: &[Plant] = &[
    Plant::new("no-fsync", &["power-cut"]),
    Plant::new("ack-before-commit", &["partition"]),
    Plant::new("no-lease", &["partition"]),
    Plant::new("no-drop", &["kill-router"]),
    Plant::new("no-read-race-check", &["delay"]),
    Plant::new("no-dedup", &["delay"]),
    Plant::new("no-retry-memory", &["resets"]),
];

/// How the hunt for a plant ended, if it was not in vain.
#[derive(Debug)]
pub enum Catch {
    Caught {
        seed: u64,
        violation: Violation,
    },
    /// Why its fault cannot run here.
    Skipped(String),
}

impl Plant {
    const fn new(name: &'static str, faults: &'static [&'static str]) -> Self {
        Self { name, faults }
    }

    /// Runs seeds from `first_seed` on until a history shows the bug. A crash or a time-out does
    /// not count.
    ///
    /// # Errors
    /// No history showed it.
    pub fn hunt(&self, binary: &Path, first_seed: u64) -> Result<Catch> {
        let mut others = Vec::new();
        for seed in first_seed..first_seed + TRIES {
            let mut plan = Plan::new(binary, seed).with_faults(self.faults);
            plan.setup.plant = Some(self.name);
            plan.setup.nodes = 3;
            plan.setup.shards = 3;
            // With no checkpoint in the way, an unsynced log loses writes and not whole replicas.
            plan.setup.segment_bytes = Some(4 << 20);
            plan.setup.patience = PATIENCE;
            plan.hands = HANDS;
            plan.rate = 600;
            let report = plan.run()?;
            if let Some((_, reason)) = report.skipped.into_iter().next() {
                return Ok(Catch::Skipped(reason));
            }
            for violation in report.violations {
                if shows_in_history(violation.breach) {
                    return Ok(Catch::Caught { seed, violation });
                }
                others.push(violation.summary);
            }
        }
        bail!("{} went unnoticed in {TRIES} runs: {others:?}", self.name)
    }
}

fn shows_in_history(breach: Breach) -> bool {
    use Breach::*;
    matches!(
        breach,
        NotLinearizable | Gap | Double | Inexact | Phantom | WrongCount | Repeat
    )
}
