//! The real shards and the real router core, on a network whose every step a test chooses.
//!
//! A shard stands for its whole Raft group: an entry is applied when the test delivers it, and a
//! change of leader is a restart from saved pages. `races` scripts the known races one by one.
//! `schedules` draws everything from a seed, and `history` judges what the callers saw. `rounds`
//! compares long searches with a scan.

mod history;
mod races;
mod rounds;
mod schedules;
mod world;
