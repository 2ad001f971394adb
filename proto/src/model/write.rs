//! Changes to one object, and their outcomes.

use nearby_geo::Point;
use serde::{Deserialize, Serialize};

use super::{
    Attributes, Error, Id, Key, Memo, Object,
    limits::{ID_BYTES_MAX, OBSERVED_AHEAD_MAX_MS, TTL_MAX_MS},
};

/// A change to one object. It is atomic; a batch of them is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub key: Key,
    pub change: Change,
    /// Makes the write take effect once, however often it is sent within a day.
    pub request_id: Option<Id>,
    /// When the change happened at its source. A write older than the object's last is ignored.
    pub observed_at_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Put(Put),
    Update(Box<Update>),
    Delete,
    /// Stores the object exactly as given, times and score included.
    Restore(Box<Object>),
    /// Brings back a memo from a backup, under the write's key and request id.
    Remember(Box<Memo>),
}

/// Creates or moves an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Put {
    pub point: Point,
    /// Replaces all attributes. `None` keeps the stored ones.
    pub attributes: Option<Attributes>,
    pub expiry: Expiry,
    pub condition: Condition,
}

/// Changes an existing object without moving it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub set: Attributes,
    pub remove: Vec<String>,
    pub expiry: Expiry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expiry {
    /// Leaves the stored expiry, if any.
    #[default]
    Keep,
    /// Expires this many milliseconds after the write.
    AfterMs(u64),
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Always,
    IfAbsent,
    IfPresent,
}

/// The answer to a write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub outcome: Outcome,
    /// Where the object was when the write met it.
    pub previous: Option<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Created,
    Updated,
    Deleted,
    /// Nothing changed: the put was only-if-absent.
    Exists,
    /// Nothing changed: there is no such object.
    Missing,
    /// Nothing changed: the object has a later `observed_at`.
    Outdated,
}

impl Put {
    /// A put that changes only the position.
    pub fn new(point: Point) -> Self {
        Self {
            point,
            attributes: None,
            expiry: Expiry::Keep,
            condition: Condition::Always,
        }
    }
}

impl Write {
    pub fn new(key: Key, change: Change) -> Self {
        Self {
            key,
            change,
            request_id: None,
            observed_at_ms: None,
        }
    }

    /// A write that changes only the position.
    pub fn put(collection: impl Into<Id>, id: impl Into<Id>, point: Point) -> Self {
        Self::new(Key::new(collection, id), Change::Put(Put::new(point)))
    }

    pub fn delete(collection: impl Into<Id>, id: impl Into<Id>) -> Self {
        Self::new(Key::new(collection, id), Change::Delete)
    }

    /// Where the write would leave the object, if it gives a position.
    #[inline]
    pub fn point(&self) -> Option<Point> {
        match &self.change {
            Change::Put(put) => Some(put.point),
            Change::Restore(object) => Some(object.point),
            Change::Update(_) | Change::Delete | Change::Remember(_) => None,
        }
    }

    /// About how many bytes it takes in a message.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let attributes = match &self.change {
            Change::Put(put) => put.attributes.as_ref().map_or(0, |a| a.bytes().len()),
            Change::Update(update) => {
                update.set.bytes().len() + update.remove.iter().map(String::len).sum::<usize>()
            }
            Change::Restore(object) => object.id.len() + object.attributes.bytes().len(),
            Change::Delete | Change::Remember(_) => 0,
        };
        let request_id = self.request_id.as_ref().map_or(0, |id| id.len());
        48 + self.key.collection.len() + self.key.id.len() + request_id + attributes
    }

    /// Checks what the types do not.
    ///
    /// # Errors
    /// A name is too long, the time to live is out of range, or `observed_at` is in the future.
    #[inline]
    pub fn validate(&self, now_ms: u64) -> Result<(), Error> {
        check_length("collection", &self.key.collection)?;
        check_length("id", &self.key.id)?;
        if let Some(request_id) = &self.request_id {
            check_length("request_id", request_id)?;
        }
        check_observed_at(self.observed_at_ms, now_ms)?;
        match &self.change {
            Change::Put(put) => put.expiry.validate(),
            Change::Update(update) => update.expiry.validate(),
            Change::Restore(object) if object.id != self.key.id => {
                Err(Error::invalid("id", "the object has another id"))
            }
            Change::Restore(object) => check_observed_at(object.observed_at_ms, now_ms),
            Change::Remember(memo)
                if matches!(**memo, Memo::Answered { .. }) != self.request_id.is_some() =>
            {
                Err(Error::invalid("request_id", "it does not suit the memo"))
            }
            _ => Ok(()),
        }
    }
}

impl Expiry {
    /// The expiry of an object that had `stored` before a write at `now_ms`.
    #[inline]
    pub fn resolve(self, stored: Option<u64>, now_ms: u64) -> Option<u64> {
        match self {
            Self::Keep => stored,
            Self::AfterMs(ttl_ms) => Some(now_ms + ttl_ms),
            Self::Never => None,
        }
    }

    #[inline]
    fn validate(self) -> Result<(), Error> {
        match self {
            Self::AfterMs(ttl_ms) if !(1..=TTL_MAX_MS).contains(&ttl_ms) => Err(Error::invalid(
                "ttl",
                format!("{ttl_ms} ms is not between 1 ms and 100 years"),
            )),
            _ => Ok(()),
        }
    }
}

#[inline]
fn check_observed_at(at_ms: Option<u64>, now_ms: u64) -> Result<(), Error> {
    let Some(at_ms) = at_ms.filter(|&at_ms| at_ms > now_ms + OBSERVED_AHEAD_MAX_MS) else {
        return Ok(());
    };
    let message = format!(
        "{at_ms} ms is {} s ahead of the cluster's clock; the limit is {} s",
        (at_ms - now_ms) / 1000,
        OBSERVED_AHEAD_MAX_MS / 1000
    );
    Err(Error::invalid("observed_at", message))
}

/// Refuses a name that is too long, blaming the field.
#[inline]
pub fn check_length(field: &str, id: &Id) -> Result<(), Error> {
    if id.len() <= ID_BYTES_MAX {
        return Ok(());
    }
    let message = format!("it takes {} bytes; the limit is {ID_BYTES_MAX}", id.len());
    Err(Error::invalid(field, message))
}
