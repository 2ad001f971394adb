//! Attributes and free-form documents as protobuf's `Struct`, which tools show as plain JSON.

use prost_types::{ListValue, NullValue, Struct, Value as Any, value::Kind};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

use super::blame;
use crate::{
    json::{not_scalar, whole},
    model::{Attributes, Error, ValueRef},
};

pub(super) const NULL: Any = Any {
    kind: Some(Kind::NullValue(NullValue::NullValue as i32)),
};

pub(super) fn to_any(value: ValueRef<'_>) -> Any {
    match value {
        ValueRef::Bool(value) => value.into(),
        ValueRef::Number(value) => value.into(),
        ValueRef::Text(value) => value.into(),
    }
}

/// `None` for a null.
pub(super) fn scalar<'a>(name: &str, value: &'a Any) -> Result<Option<ValueRef<'a>>, Error> {
    Ok(match &value.kind {
        None | Some(Kind::NullValue(_)) => None,
        Some(Kind::BoolValue(value)) => Some(ValueRef::Bool(*value)),
        Some(Kind::NumberValue(value)) => Some(ValueRef::Number(*value)),
        Some(Kind::StringValue(value)) => Some(ValueRef::Text(value)),
        Some(Kind::StructValue(_) | Kind::ListValue(_)) => return Err(not_scalar(name)),
    })
}

pub(super) fn to_struct(attributes: &Attributes) -> Option<Struct> {
    let fields = (attributes.iter()).map(|(name, value)| (name.to_owned(), to_any(value)));
    (!attributes.is_empty()).then(|| Struct {
        fields: fields.collect(),
    })
}

/// Leaves out nulls.
pub(super) fn attributes(given: &Struct) -> Result<Attributes, Error> {
    let mut pairs = Vec::with_capacity(given.fields.len());
    for (name, value) in &given.fields {
        pairs.extend(scalar(name, value)?.map(|value| (name.as_str(), value)));
    }
    Attributes::new(pairs)
}

/// The JSON form of a Rust struct.
pub fn to_document(value: &impl Serialize) -> Struct {
    match serde_json::to_value(value).map(|json| from_json(json).kind) {
        Ok(Some(Kind::StructValue(document))) => document,
        _ => panic!("a document is a struct with text keys"),
    }
}

pub fn from_document<T: DeserializeOwned>(document: Struct) -> Result<T, Error> {
    let json = to_json(Kind::StructValue(document).into());
    serde_json::from_value(json).map_err(blame("status"))
}

fn from_json(json: Json) -> Any {
    match json {
        Json::Null => NULL,
        Json::Bool(value) => value.into(),
        Json::Number(value) => value.as_f64().map_or(NULL, Any::from),
        Json::String(value) => value.into(),
        Json::Array(items) => {
            let values = items.into_iter().map(from_json).collect();
            Kind::ListValue(ListValue { values }).into()
        }
        Json::Object(members) => {
            let fields = members
                .into_iter()
                .map(|(k, v)| (k, from_json(v)))
                .collect();
            Kind::StructValue(Struct { fields }).into()
        }
    }
}

fn to_json(value: Any) -> Json {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Json::Null,
        Some(Kind::BoolValue(value)) => value.into(),
        Some(Kind::NumberValue(value)) => whole(value).map_or(value.into(), Json::from),
        Some(Kind::StringValue(value)) => value.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(to_json).collect(),
        Some(Kind::StructValue(members)) => {
            (members.fields.into_iter().map(|(k, v)| (k, to_json(v)))).collect()
        }
    }
}
