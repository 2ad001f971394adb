//! What users store and ask. Times are milliseconds since the Unix epoch, in cluster time.

mod attempt;
mod attributes;
mod cursor;
mod error;
mod id;
pub mod limits;
mod object;
mod query;
mod write;

pub use attempt::{Attempt, Sender, Ticket};
pub use attributes::{Attributes, Value, ValueRef};
pub use cursor::Cursor;
pub use error::{Error, ErrorKind};
pub use id::Id;
pub use object::{CollectionInfo, Key, Memo, MemoKey, Object, ScanPage};
pub use query::{
    Asked, Bin, Consistency, Counts, Explanation, Gap, Hit, Hits, Order, Origin, Query, Region,
    Search, Select, Tally,
};
pub use write::{Change, Condition, Expiry, Outcome, Put, Update, Write, Written, check_length};
