//! Limits on what one request may bring.

use std::time::Duration;

/// The longest id, collection name or request id.
pub const ID_BYTES_MAX: usize = 4096;
/// The longest attribute name.
pub const ATTRIBUTE_NAME_BYTES_MAX: usize = 255;
/// The most that one object's attributes may take, names included.
pub const ATTRIBUTES_BYTES_MAX: usize = 256 << 10;
/// The most writes that share one [`Attempt`](super::Attempt).
pub const BATCH_WRITES_MAX: usize = 10_000;
/// How many hits the command line and HTTP list for a search with neither an area nor a limit.
pub const HITS_DEFAULT: u32 = 10;
/// The most objects in one page of a scan.
pub const SCAN_PAGE_MAX: usize = 10_000;
/// The longest text of a filter.
pub const FILTER_BYTES_MAX: usize = 1 << 20;
/// How deep a filter's brackets and `not`s may nest.
pub const FILTER_DEPTH_MAX: usize = 32;
/// The most conditions, brackets and `not`s in a filter.
pub const FILTER_TERMS_MAX: usize = 1000;
/// The most values in a filter, with those of its `in` lists.
pub const FILTER_VALUES_MAX: usize = 10_000;
/// The most bins in a heatmap.
pub const BINS_MAX: usize = 250_000;
/// The longest time to live: a hundred years.
pub const TTL_MAX_MS: u64 = 100 * 365 * DAY_MS;
/// How far `observed_at` may run ahead of the cluster's clock.
pub const OBSERVED_AHEAD_MAX_MS: u64 = 5 * 60 * 1000;
/// How long a request id, and the `observed_at` of a removed object, are kept.
pub const MEMO_LIFE_MS: u64 = DAY_MS;
/// The most request ids that one shard keeps.
pub const REQUEST_IDS_PER_SHARD_MAX: usize = 1_000_000;
/// The most that the long names among one shard's request ids may take.
pub const REQUEST_ID_BYTES_PER_SHARD_MAX: usize = 512 << 20;
/// How long a request may take when its caller does not say.
pub const TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);
/// The longest that a write is retried, and so the longest that shards remember it.
pub const WRITE_TIMEOUT_MAX: Duration = Duration::from_secs(30);

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
