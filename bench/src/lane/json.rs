//! Reads nearby's JSON answers, which may come bare or in a list.

use nearby_client::{Id, Point};
use serde_json::Value;

use crate::request::{Answer, Request};

pub fn answer(request: &Request, body: &Value) -> Option<Answer> {
    Some(match request {
        Request::Search(_) => {
            let hits = body.get("hits").unwrap_or(body).as_array()?;
            let id = |hit: &Value| hit["id"].as_str().map(Id::from);
            Answer::Ids(hits.iter().map(id).collect::<Option<_>>()?)
        }
        Request::Get(_) => {
            let object = body.get(0).unwrap_or(body);
            Answer::Position(Point::new(object["lat"].as_f64()?, object["lon"].as_f64()?).ok()?)
        }
        _ => Answer::Unchecked,
    })
}
