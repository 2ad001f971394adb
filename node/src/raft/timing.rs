//! Every interval that consensus depends on, and openraft's settings.

use std::{sync::Arc, time::Duration};

use openraft::{Config, SnapshotPolicy};

/// Leaders that have sent nothing lately send a heartbeat this often, all at once.
pub const TICK: Duration = Duration::from_millis(100);

/// A leader is idle after this many ticks without a request.
pub const BUSY_TICKS: u32 = 10;

/// An idle leader sends a heartbeat once in this many ticks, which still keeps its lease.
pub const IDLE_HEARTBEAT_TICKS: u64 = 3;

/// For this long after hearing from its leader, and after starting, a follower votes for no other.
pub const LOYALTY: Duration = Duration::from_millis(600);

/// A leader reads without asking for this long after sending what a majority then acknowledged.
/// It ends before [`LOYALTY`] does unless a follower's monotonic clock runs over 11% faster.
pub const LEASE: Duration = Duration::from_millis(540);

/// Once its loyalty has ended, a follower waits between this and [`LOYALTY`] to campaign.
const ELECTION_DELAY_MIN: Duration = Duration::from_millis(400);

/// A leader fails the proposals under way after this many ticks with no lease. One that was only
/// held up has renewed it by then.
pub const LAPSED_TICKS_MAX: u32 = 3;

/// A connection that owes replies and sends none for this many ticks is replaced.
pub const SILENT_TICKS_MAX: u32 = 20;

/// The longest that one group's entry holds back the next entries of the others. It is several
/// times a round on a saturated node: a wait that often runs out puts the groups out of step.
pub const CONVOY_WAIT_MAX: Duration = Duration::from_millis(50);

/// The longest wait for a majority to confirm a read.
pub const READ_WAIT_MAX: Duration = Duration::from_secs(1);

/// The longest wait for a change of members or of leader.
pub const CHANGE_WAIT_MAX: Duration = Duration::from_secs(3);

pub fn config() -> Arc<Config> {
    let ms = |duration: Duration| duration.as_millis() as u64;
    let config = Config {
        heartbeat_interval: ms(TICK),
        heartbeat_min_interval: Some(ms(TICK) / 2),
        election_timeout_min: ms(ELECTION_DELAY_MIN),
        election_timeout_max: ms(LOYALTY),
        enable_tick: false,
        enable_pre_vote: Some(true),
        // A restarted leader would campaign without a pre-vote, and depose its successor.
        enable_leader_restore: Some(false),
        backoff: Some("50ms 100ms ...400ms".to_owned()),
        // Checkpoints and purges follow the size of the shared log: see `upkeep`.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    Arc::new(config.validate().expect("the settings are consistent"))
}
