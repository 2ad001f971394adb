//! Objects, memos and collections, and the answers that list them.

use super::{
    Assemble, each, parts, pb, point, required, same_fields, text,
    value::{attributes, to_struct},
};
use crate::{
    model::{CollectionInfo, Error, Id, Key, Memo, MemoKey, Object, ScanPage},
    name::from_text,
};

type Got = Result<Option<Object>, Error>;

same_fields!(
    CollectionInfo,
    pb::CollectionInfo,
    [objects, memory_bytes, expires_at_ms]
);

pub fn get_parts(results: Vec<Got>) -> impl Iterator<Item = pb::GetManyResponse> {
    use pb::get_result::Result as Wire;

    let extra_bytes = |got: &Got| match got {
        Ok(object) => object.as_ref().map_or(0, object_bytes),
        Err(error) => error.message().len(),
    };
    let row = |got: &Got| pb::GetResult {
        result: match got {
            Ok(object) => object.as_ref().map(|object| Wire::Object(object.into())),
            Err(error) => Some(Wire::Error(error.into())),
        },
    };
    parts(results, extra_bytes, move |run, _| pb::GetManyResponse {
        results: run.iter().map(row).collect(),
    })
}

pub fn scan_parts(page: ScanPage) -> impl Iterator<Item = pb::ScanResponse> {
    let next = page.next;
    parts(page.objects, object_bytes, move |run, is_last| {
        pb::ScanResponse {
            objects: run.iter().map(Into::into).collect(),
            next: next.filter(|_| is_last).unwrap_or_default(),
        }
    })
}

pub fn name_parts(names: Vec<Id>) -> impl Iterator<Item = pb::ListCollectionsResponse> {
    let build = |run: &[Id], _| pb::ListCollectionsResponse {
        collections: run.iter().map(text).collect(),
    };
    parts(names, |name| name.len(), build)
}

pub fn memo_parts(memos: Vec<(MemoKey, Memo)>) -> impl Iterator<Item = pb::ListMemosResponse> {
    let extra_bytes = |(MemoKey { key, request_id }, _): &(MemoKey, Memo)| {
        key.collection.len() + key.id.len() + request_id.as_ref().map_or(0, |id| id.len())
    };
    parts(memos, extra_bytes, |run, _| pb::ListMemosResponse {
        memos: run.iter().map(Into::into).collect(),
    })
}

fn object_bytes(object: &Object) -> usize {
    object.id.len() + object.attributes.bytes().len()
}

impl Assemble<pb::GetManyResponse> for Vec<Got> {
    fn absorb(&mut self, part: pb::GetManyResponse) -> Result<(), Error> {
        use pb::get_result::Result as Wire;

        self.extend(part.results.into_iter().map(|row| match row.result {
            None => Ok(None),
            Some(Wire::Object(object)) => object.try_into().map(Some),
            Some(Wire::Error(error)) => Err(error.into()),
        }));
        Ok(())
    }
}

impl Assemble<pb::ScanResponse> for ScanPage {
    fn absorb(&mut self, part: pb::ScanResponse) -> Result<(), Error> {
        self.objects.extend(each::<_, Object>(part.objects)?);
        self.next = (part.next != 0).then_some(part.next);
        Ok(())
    }
}

impl Assemble<pb::ListCollectionsResponse> for Vec<Id> {
    fn absorb(&mut self, part: pb::ListCollectionsResponse) -> Result<(), Error> {
        self.extend(part.collections.iter().map(|name| from_text(name)));
        Ok(())
    }
}

impl Assemble<pb::ListMemosResponse> for Vec<(MemoKey, Memo)> {
    fn absorb(&mut self, part: pb::ListMemosResponse) -> Result<(), Error> {
        self.append(&mut each(part.memos)?);
        Ok(())
    }
}

impl From<&Key> for pb::Key {
    fn from(key: &Key) -> Self {
        Self {
            collection: text(&key.collection),
            id: text(&key.id),
        }
    }
}

impl From<pb::Key> for Key {
    fn from(key: pb::Key) -> Self {
        Self::new(from_text(&key.collection), from_text(&key.id))
    }
}

impl From<&Object> for pb::Object {
    fn from(object: &Object) -> Self {
        Self {
            id: text(&object.id),
            point: Some(object.point.into()),
            attributes: to_struct(&object.attributes),
            written_at_ms: object.written_at_ms,
            observed_at_ms: object.observed_at_ms,
            expires_at_ms: object.expires_at_ms,
            score: object.score,
        }
    }
}

impl TryFrom<pb::Object> for Object {
    type Error = Error;

    fn try_from(object: pb::Object) -> Result<Self, Error> {
        if object.score.is_some_and(f64::is_nan) {
            return Err(Error::invalid("score", "NaN is not a score"));
        }
        Ok(Self {
            id: from_text(&object.id),
            point: point("point", object.point)?,
            attributes: attributes(&object.attributes.unwrap_or_default())?,
            written_at_ms: object.written_at_ms,
            observed_at_ms: object.observed_at_ms,
            expires_at_ms: object.expires_at_ms,
            score: object.score,
        })
    }
}

impl From<&(MemoKey, Memo)> for pb::Memo {
    fn from((key, memo): &(MemoKey, Memo)) -> Self {
        use pb::memo::{Answered, Kind};

        Self {
            key: Some((&key.key).into()),
            request_id: key.request_id.as_ref().map(text),
            until_ms: memo.until_ms(),
            kind: Some(match *memo {
                Memo::Removed { observed_at_ms, .. } => Kind::ObservedAtMs(observed_at_ms),
                Memo::Answered {
                    digest, written, ..
                } => Kind::Answered(Answered {
                    digest,
                    written: Some(written.into()),
                }),
            }),
        }
    }
}

impl TryFrom<pb::Memo> for (MemoKey, Memo) {
    type Error = Error;

    fn try_from(memo: pb::Memo) -> Result<Self, Error> {
        use pb::memo::Kind;

        let key = MemoKey {
            key: required("key", memo.key)?.into(),
            request_id: memo.request_id.as_deref().map(from_text),
        };
        let until_ms = memo.until_ms;
        let memo = match required("kind", memo.kind)? {
            Kind::ObservedAtMs(observed_at_ms) => Memo::Removed {
                observed_at_ms,
                until_ms,
            },
            Kind::Answered(answered) => Memo::Answered {
                digest: answered.digest,
                written: required("written", answered.written)?.try_into()?,
                until_ms,
            },
        };
        Ok((key, memo))
    }
}
