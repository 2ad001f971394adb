//! Writes, batches of them, and their answers.

use bytes::Bytes;
use prost_types::Struct;

use super::{
    at_most, choice,
    packed::{self, Reader},
    pb, point, required, same_fields, same_variants, text,
    value::{NULL, attributes, scalar, to_struct},
};
use crate::{
    model::{
        Attempt, Change, Condition, Error, Expiry, Id, Key, MemoKey, Object, Outcome, Put, Update,
        Write, Written, limits::BATCH_WRITES_MAX,
    },
    name::from_text,
};

/// What a packed move of an object with a short id takes.
const MOVE_BYTES: usize = 36;

same_variants!(Condition, pb::Condition, [Always, IfAbsent, IfPresent]);
same_variants!(Outcome, pb::Outcome, [
    Created, Updated, Deleted, Exists, Missing, Outdated
] else Missing);

/// The writes of a request, with the invalid ones set aside.
#[derive(Debug, Default)]
pub struct Batch {
    pub writes: Vec<Write>,
    /// Each with its place among all the writes, in order.
    pub invalid: Vec<(usize, Error)>,
}

impl Batch {
    /// # Errors
    /// There are too many writes, or packed puts are cut short.
    pub fn read(given: Vec<pb::Write>) -> Result<Self, Error> {
        use pb::write::Change;

        let mut batch = Self::default();
        for write in given {
            let write = match write.change {
                Some(Change::PackedPuts(bytes)) => {
                    let expected = (bytes.len() / MOVE_BYTES).min(BATCH_WRITES_MAX);
                    batch.writes.reserve(expected + expected / 4);
                    let (mut reader, mut collection) = (Reader(&bytes), Id::default());
                    while !reader.is_empty() {
                        batch.push(reader.put(&mut collection)?)?;
                    }
                    continue;
                }
                Some(Change::Put(put)) => (*put).try_into(),
                Some(Change::Update(update)) => (*update).try_into(),
                Some(Change::Delete(delete)) => (*delete).try_into(),
                Some(Change::Restore(restore)) => (*restore).try_into(),
                Some(Change::Remember(memo)) => (*memo).try_into(),
                None => required("change", None),
            };
            batch.push(write)?;
        }
        Ok(batch)
    }

    #[inline]
    fn push(&mut self, write: Result<Write, Error>) -> Result<(), Error> {
        let place = self.writes.len() + self.invalid.len();
        match write {
            Ok(write) => self.writes.push(write),
            Err(error) => self.invalid.push((place, error)),
        }
        at_most("writes", place + 1, BATCH_WRITES_MAX)
    }
}

/// A request in the packed forms, without an attempt.
pub fn write_request(writes: &[Write]) -> pb::WriteRequest {
    use pb::write::Change as Wire;

    let is_put = |write: &Write| matches!(write.change, Change::Put(_));
    let runs = writes.chunk_by(|a, b| is_put(a) && is_put(b));
    let changes = runs.map(|run| {
        let write = &run[0];
        let names = || (text(&write.key.collection), text(&write.key.id));
        let request_id = || write.request_id.as_ref().map(text);
        let observed_at_ms = write.observed_at_ms;
        match &write.change {
            Change::Put(_) => Wire::PackedPuts(pack(run)),
            Change::Update(update) => {
                let (collection, id) = names();
                let mut attributes = to_struct(&update.set).unwrap_or_default();
                for name in &update.remove {
                    attributes.fields.entry(name.clone()).or_insert(NULL);
                }
                Wire::Update(Box::new(pb::UpdateRequest {
                    collection,
                    id,
                    attributes: Some(attributes),
                    ttl_ms: match update.expiry {
                        Expiry::AfterMs(ttl_ms) => Some(ttl_ms),
                        Expiry::Keep | Expiry::Never => None,
                    },
                    persist: update.expiry == Expiry::Never,
                    request_id: request_id(),
                    observed_at_ms,
                }))
            }
            Change::Delete => {
                let (collection, id) = names();
                Wire::Delete(Box::new(pb::DeleteRequest {
                    collection,
                    id,
                    request_id: request_id(),
                    observed_at_ms,
                }))
            }
            Change::Restore(object) => Wire::Restore(Box::new(pb::Restore {
                collection: text(&write.key.collection),
                object: Some(object.as_ref().into()),
                request_id: request_id(),
                observed_at_ms,
            })),
            Change::Remember(memo) => {
                let key = MemoKey {
                    key: write.key.clone(),
                    request_id: write.request_id.clone(),
                };
                Wire::Remember(Box::new((&(key, **memo)).into()))
            }
        }
    });
    pb::WriteRequest {
        writes: (changes.map(Some).map(|change| pb::Write { change })).collect(),
        attempt: None,
        packed: true,
    }
}

fn pack(puts: &[Write]) -> Bytes {
    let mut bytes = Vec::with_capacity(puts.len() * MOVE_BYTES + MOVE_BYTES);
    let mut collection = None;
    for write in puts {
        if let Change::Put(put) = &write.change {
            packed::push_put(&mut bytes, write, put, collection);
            collection = Some(&write.key.collection);
        }
    }
    bytes.into()
}

/// The answer to a [`Batch`], given a result for each of its valid writes.
pub fn write_response(
    results: &[Result<Written, Error>],
    invalid: &[(usize, Error)],
    is_packed: bool,
) -> pb::WriteResponse {
    use pb::write_result::Result as Wire;

    let total = results.len() + invalid.len();
    let mut rows = Vec::with_capacity(if is_packed { 0 } else { total });
    let mut bytes = Vec::with_capacity(if is_packed { total * 17 } else { 0 });
    let (mut results, mut invalid) = (results.iter(), invalid.iter().peekable());
    for place in 0..total {
        let result = match invalid.next_if(|(at, _)| *at == place) {
            Some((_, error)) => Err(error),
            None => results.next().expect("a result for each write").as_ref(),
        };
        if is_packed {
            packed::push_result(&mut bytes, result.ok());
        }
        let result = Some(match result {
            Ok(_) if is_packed => continue,
            Ok(written) => Wire::Written((*written).into()),
            Err(error) => Wire::Error(error.into()),
        });
        rows.push(pb::WriteResult { result });
    }
    pb::WriteResponse {
        results: rows,
        packed_results: bytes.into(),
    }
}

/// Reads the packed answer to this many writes.
pub fn read_results(
    response: pb::WriteResponse,
    writes: usize,
) -> Result<Vec<Result<Written, Error>>, Error> {
    let mut reader = Reader(&response.packed_results);
    let mut failures = response.results.into_iter().map(|row| row.result);
    let mut results = Vec::with_capacity(writes);
    for _ in 0..writes {
        results.push(match reader.result()? {
            Some(written) => Ok(written),
            None => match failures.next().flatten() {
                Some(pb::write_result::Result::Error(error)) => Err(error.into()),
                _ => return required("results", None),
            },
        });
    }
    Ok(results)
}

#[inline]
pub(super) fn expiry(ttl_ms: Option<u64>, persist: bool) -> Result<Expiry, Error> {
    match (ttl_ms, persist) {
        (None, false) => Ok(Expiry::Keep),
        (None, true) => Ok(Expiry::Never),
        (Some(ttl_ms), false) => Ok(Expiry::AfterMs(ttl_ms)),
        (Some(_), true) => Err(Error::invalid("persist", "give it or ttl_ms, not both")),
    }
}

/// Makes a write from a request with the usual fields.
macro_rules! write_of {
    ($request:ident, $id:expr, $change:expr) => {
        Write {
            key: Key::new(from_text(&$request.collection), $id),
            change: $change,
            request_id: $request.request_id.as_deref().map(from_text),
            observed_at_ms: $request.observed_at_ms,
        }
    };
}

impl TryFrom<pb::PutRequest> for Write {
    type Error = Error;

    fn try_from(request: pb::PutRequest) -> Result<Self, Error> {
        let put = Put {
            point: point("point", request.point)?,
            attributes: request.attributes.as_ref().map(attributes).transpose()?,
            expiry: expiry(request.ttl_ms, request.persist)?,
            condition: choice::<pb::Condition, _>("condition", request.condition)?,
        };
        Ok(write_of!(request, from_text(&request.id), Change::Put(put)))
    }
}

impl TryFrom<pb::UpdateRequest> for Write {
    type Error = Error;

    fn try_from(request: pb::UpdateRequest) -> Result<Self, Error> {
        let given: Struct = request.attributes.unwrap_or_default();
        let nulls = (given.fields.iter()).filter(|(name, value)| scalar(name, value) == Ok(None));
        let change = Change::Update(Box::new(Update {
            set: attributes(&given)?,
            remove: nulls.map(|(name, _)| name.clone()).collect(),
            expiry: expiry(request.ttl_ms, request.persist)?,
        }));
        Ok(write_of!(request, from_text(&request.id), change))
    }
}

impl TryFrom<pb::DeleteRequest> for Write {
    type Error = Error;

    fn try_from(request: pb::DeleteRequest) -> Result<Self, Error> {
        Ok(write_of!(request, from_text(&request.id), Change::Delete))
    }
}

impl TryFrom<pb::Restore> for Write {
    type Error = Error;

    fn try_from(request: pb::Restore) -> Result<Self, Error> {
        let object = Object::try_from(required("object", request.object)?)?;
        let id = object.id.clone();
        Ok(write_of!(request, id, Change::Restore(object.into())))
    }
}

impl TryFrom<pb::Memo> for Write {
    type Error = Error;

    fn try_from(memo: pb::Memo) -> Result<Self, Error> {
        let (MemoKey { key, request_id }, memo) = memo.try_into()?;
        Ok(Write {
            request_id,
            ..Write::new(key, Change::Remember(Box::new(memo)))
        })
    }
}

impl From<Written> for pb::Written {
    fn from(written: Written) -> Self {
        Self {
            outcome: pb::Outcome::from(written.outcome).into(),
            previous: written.previous.map(Into::into),
        }
    }
}

impl TryFrom<pb::Written> for Written {
    type Error = Error;

    fn try_from(written: pb::Written) -> Result<Self, Error> {
        let previous = written.previous.map(|at| point("previous", Some(at)));
        Ok(Self {
            outcome: choice::<pb::Outcome, _>("outcome", written.outcome)?,
            previous: previous.transpose()?,
        })
    }
}

same_fields!(
    Attempt,
    pb::Attempt,
    [sender, sequence, deadline_ms, done_below]
);
