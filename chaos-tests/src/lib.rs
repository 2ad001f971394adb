//! Real processes, injected faults and a history checker.
