//! Builds a put, an update or a delete.

use std::time::Duration;

use futures::future::BoxFuture;
use nearby_geo::Point;
use nearby_proto::model::{
    Attributes, Change, Condition, Error, Expiry, Id, Key, Put, Update, Value, Write, Written,
};

use crate::Client;

/// A put that names no attribute keeps the stored ones, and one that names any replaces them all.
#[derive(Clone, Debug)]
#[must_use = "a write is sent when it is awaited"]
pub struct PutBuilder<'a> {
    draft: Draft<'a>,
    point: Point,
    condition: Condition,
}

/// Attributes that an update does not name stay as they are.
#[derive(Clone, Debug)]
#[must_use = "a write is sent when it is awaited"]
pub struct UpdateBuilder<'a> {
    draft: Draft<'a>,
    remove: Vec<String>,
}

#[derive(Clone, Debug)]
#[must_use = "a write is sent when it is awaited"]
pub struct DeleteBuilder<'a> {
    draft: Draft<'a>,
}

#[derive(Clone, Debug)]
struct Draft<'a> {
    client: &'a Client,
    /// Its change is filled in last.
    write: Write,
    attributes: Option<Vec<(String, Value)>>,
    expiry: Expiry,
}

impl<'a> Draft<'a> {
    fn new(client: &'a Client, key: Key) -> Self {
        Self {
            client,
            write: Write::new(key, Change::Delete),
            attributes: None,
            expiry: Expiry::Keep,
        }
    }

    fn attributes(&self) -> Result<Option<Attributes>, Error> {
        let pairs = self.attributes.as_ref().map(|pairs| pairs.iter());
        let pairs = pairs.map(|pairs| pairs.map(|(name, value)| (name.as_str(), value.as_ref())));
        pairs.map(Attributes::new).transpose()
    }
}

impl<'a> PutBuilder<'a> {
    pub(super) fn new(client: &'a Client, key: Key, point: Point) -> Self {
        Self {
            draft: Draft::new(client, key),
            point,
            condition: Condition::Always,
        }
    }

    /// Removes the stored attributes, though the put names none.
    pub fn clear_attributes(mut self) -> Self {
        self.draft.attributes = Some(Vec::new());
        self
    }

    pub fn if_absent(mut self) -> Self {
        self.condition = Condition::IfAbsent;
        self
    }

    pub fn if_present(mut self) -> Self {
        self.condition = Condition::IfPresent;
        self
    }

    fn change(&self) -> Result<Change, Error> {
        Ok(Change::Put(Put {
            point: self.point,
            attributes: self.draft.attributes()?,
            expiry: self.draft.expiry,
            condition: self.condition,
        }))
    }
}

impl<'a> UpdateBuilder<'a> {
    pub(super) fn new(client: &'a Client, key: Key) -> Self {
        Self {
            draft: Draft::new(client, key),
            remove: Vec::new(),
        }
    }

    pub fn remove(mut self, name: impl Into<String>) -> Self {
        self.remove.push(name.into());
        self
    }

    fn change(&self) -> Result<Change, Error> {
        Ok(Change::Update(Box::new(Update {
            set: self.draft.attributes()?.unwrap_or_default(),
            remove: self.remove.clone(),
            expiry: self.draft.expiry,
        })))
    }
}

impl<'a> DeleteBuilder<'a> {
    pub(super) fn new(client: &'a Client, key: Key) -> Self {
        Self {
            draft: Draft::new(client, key),
        }
    }

    fn change(&self) -> Result<Change, Error> {
        Ok(Change::Delete)
    }
}

macro_rules! sets_contents {
    ($($builder:ident),*) => {$(
        impl $builder<'_> {
            pub fn attribute(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
                self.draft.attributes.get_or_insert_default().push((name.into(), value.into()));
                self
            }

            /// Expires the object this long after the write. Without it, a stored expiry stays.
            pub fn ttl(mut self, ttl: Duration) -> Self {
                self.draft.expiry = Expiry::AfterMs(millis(ttl));
                self
            }

            /// Removes a stored expiry.
            pub fn persist(mut self) -> Self {
                self.draft.expiry = Expiry::Never;
                self
            }
        }
    )*};
}
sets_contents!(PutBuilder, UpdateBuilder);

macro_rules! is_a_write {
    ($($builder:ident),*) => {$(
        impl $builder<'_> {
            /// Makes the write take effect once, however often any process sends it within a day.
            pub fn request_id(mut self, request_id: impl Into<Id>) -> Self {
                self.draft.write.request_id = Some(request_id.into());
                self
            }

            /// When it happened at its source, in milliseconds since the Unix epoch. A write older
            /// than the object's last is ignored.
            pub fn observed_at_ms(mut self, at_ms: u64) -> Self {
                self.draft.write.observed_at_ms = Some(at_ms);
                self
            }

            /// The write, for [`Client::write_many`].
            ///
            /// # Errors
            /// An attribute is invalid.
            pub fn build(self) -> Result<Write, Error> {
                Ok(Write { change: self.change()?, ..self.draft.write })
            }
        }

        impl<'a> IntoFuture for $builder<'a> {
            type Output = Result<Written, Error>;
            type IntoFuture = BoxFuture<'a, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                let (client, write) = (self.draft.client, self.build());
                Box::pin(async move { client.write(write?).await })
            }
        }
    )*};
}
is_a_write!(PutBuilder, UpdateBuilder, DeleteBuilder);

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
