//! A slice of the soak. `nearby-chaos soak` runs the whole.

use nearby_chaos::{Catch, PLANTS, Plan};

const BINARY: &str = env!("CARGO_BIN_EXE_nearby");

fn survives(seed: u64, faults: &[&str]) {
    let mut plan = Plan::new(BINARY, seed).with_faults(faults);
    // A debug build spends much on each replica and request.
    plan.setup.shards = 3;
    plan.rate = 60;
    let report = plan.run().unwrap();
    for (fault, reason) in &report.skipped {
        eprintln!("skipped {fault}: {reason}");
    }
    assert!(report.violations.is_empty(), "{report}");
    for fault in faults {
        let fired = report.events.iter().any(|event| event.name == *fault);
        assert!(fired || report.skipped.contains_key(fault), "{report}");
    }
}

#[test]
fn three_nodes_keep_the_promises_through_crashes_and_damage() {
    let faults = [
        "kill-leader",
        "kill-majority",
        "kill-router",
        "pause",
        "partition",
        "resets",
        "clock-skew",
        "power-cut",
        "full-disk",
        "torn-log",
        "flip-checkpoint",
        "crash-handoff-released",
        "crash-checkpoint-published",
        "crash-snapshot-received",
    ];
    survives(1, &faults);
}

#[test]
fn five_nodes_keep_the_promises_while_they_change_shape() {
    let faults = [
        "kill-all",
        "one-way-partition",
        "partial-partition",
        "delay",
        "flip-log",
        "wipe",
        "join",
        "decommission",
        "split",
    ];
    survives(2, &faults);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no plants")]
fn every_planted_bug_is_caught() {
    for plant in PLANTS {
        if let Catch::Skipped(reason) = plant.hunt(BINARY.as_ref(), 1).unwrap() {
            eprintln!("skipped {}: {reason}", plant.name);
        }
    }
}
