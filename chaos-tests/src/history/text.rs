//! A history in words, for the evidence of a violation.

use std::fmt;

use super::{
    Answer, Change, Circle, Collection, Key, Listing, Op, Record, Reply, Search, Seen, Write,
};

impl<T> Answer<T> {
    fn describe(&self, ok: impl FnOnce(&T) -> String) -> String {
        match self {
            Self::Ok(value) => ok(value),
            Self::Refused(error) => format!("not applied ({error})"),
            Self::Unknown(error) => format!("outcome unknown ({error})"),
        }
    }
}

impl Record {
    /// One line, in which a search shows only what it said of the object `id`.
    pub fn describe(&self, id: Option<u32>) -> String {
        let (asked, told) = match &self.op {
            Op::Write(write, answer) => (write.to_string(), answer.describe(Reply::to_string)),
            Op::Get(key, consistency, answer) => (
                format!("get {key} {consistency:?}"),
                answer.describe(|seen| seen.map_or("absent".into(), |seen| seen.to_string())),
            ),
            Op::Search(search, answer) => (
                search.to_string(),
                answer.describe(|listing| listing.describe(id)),
            ),
            Op::Count(circle, answer) => {
                (format!("count {circle}"), answer.describe(u64::to_string))
            }
        };
        let (began, ended) = (self.began.as_secs_f64(), self.ended.as_secs_f64());
        format!("{began:.4}..{ended:.4} {:?}: {asked} -> {told}", self.via)
    }
}

impl Listing {
    fn describe(&self, id: Option<u32>) -> String {
        let hits = self.hits.iter().filter(|hit| Some(hit.0) == id);
        let places: Vec<_> = hits.map(|(_, seen)| seen.to_string()).collect();
        let gaps = if self.has_gaps { " and gaps" } else { "" };
        format!("{} hits{gaps}, this one at {places:?}", self.hits.len())
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.kind, self.round)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection, self.id)
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.change {
            Change::Put {
                spot,
                tag,
                expiry,
                condition,
            } => {
                let seen = Seen { spot, tag };
                write!(f, "put {} {seen} {condition:?} {expiry:?}", self.key)?;
            }
            Change::Retag(tag) => write!(f, "update {} #{}", self.key, tag.0)?,
            Change::Delete => write!(f, "delete {}", self.key)?,
        }
        if let Some(request_id) = self.request_id {
            write!(f, " request_id={request_id}")?;
        }
        if let Some(at_ms) = self.observed_at_ms {
            write!(f, " observed_at={at_ms}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Written(outcome, Some(spot)) => write!(f, "{outcome:?}, was at {spot}"),
            Self::Written(outcome, None) => write!(f, "{outcome:?}"),
            Self::Counted(counted) => u8::from(*counted).fmt(f),
            Self::Conflict => f.write_str("the request id is taken"),
        }
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tag {
            Some(tag) => write!(f, "{} #{}", self.spot, tag.0),
            None => self.spot.fmt(f),
        }
    }
}

impl fmt::Display for Circle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            collection,
            centre,
            radius_m,
        } = self;
        write!(f, "{collection} within {radius_m:.0} m of {centre}")
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "search {} {:?}", self.circle, self.consistency)?;
        if let Some(limit) = self.limit {
            write!(f, " limit {limit}")?;
        }
        f.write_str(if self.odd_only { " odd tags" } else { "" })
    }
}
