//! A key read as a sorted set: `ZRANGE` and `ZSCAN`.
//!
//! Nothing is kept in order of score, so `ZRANGE` reads the whole collection and sorts what it
//! keeps. `ZSCAN` costs only its page.

use std::ops::{Bound, RangeBounds};

use nearby_proto::model::{Consistency, Id, limits::SCAN_PAGE_MAX};

use super::{
    arguments::Arguments,
    command::Command,
    deadline,
    decimal::score_text,
    geometry,
    glob::Glob,
    reply::{Refusal, Replies, quoted},
};
use crate::{Router, aside::aside_if};

/// A longer sort would hold up other clients, so it takes a thread of its own.
const SORTED_INLINE_MAX: usize = 10_000;

/// What follows the key of `ZSCAN`, or the name of `SCAN`.
pub struct ScanOptions<'a> {
    pub cursor: u64,
    pub glob: Glob<'a>,
    pub count: usize,
    /// Only keys that are not sorted sets are wanted.
    pub other_type: bool,
    scores: bool,
}

enum Selection {
    Ranks(i64, i64),
    Scores((Bound<f64>, Bound<f64>)),
    /// `None` selects nothing.
    Names(Option<(Bound<Id>, Bound<Id>)>),
}

struct Range {
    selection: Selection,
    reverse: bool,
    scores: bool,
    /// An offset and a count.
    limit: (i64, i64),
}

/// `ZRANGE`, `ZREVRANGE` and `ZRANGEBYSCORE`.
pub async fn range(
    router: &Router,
    command: Command,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let key = arguments.id()?;
    let range = Range::parse(command, arguments)?;
    let (mut members, mut next) = (Vec::new(), Some(0));
    while let Some(cursor) = next {
        let page = router.scan(
            key.clone(),
            cursor,
            SCAN_PAGE_MAX,
            Consistency::Lease,
            deadline(),
        );
        let page = page.await?;
        let scored = page
            .objects
            .into_iter()
            .map(|object| (geometry::score(&object), object.id));
        members.extend(scored.filter(|(score, id)| range.admits(*score, id)));
        next = page.next;
        tokio::task::yield_now().await;
    }
    let long = members.len() > SORTED_INLINE_MAX;
    let sort = move || {
        members.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        members
    };
    let mut members = aside_if(long, sort).await;
    if range.reverse {
        members.reverse();
    }

    let members = &members[range.window(members.len())];
    let flat_pairs = range.scores && !replies.resp3;
    replies.array(members.len() << usize::from(flat_pairs));
    for (score, id) in members {
        if range.scores && !flat_pairs {
            replies.array(2);
        }
        replies.bulk(id.as_bytes());
        if range.scores {
            replies.score(*score);
        }
    }
    Ok(())
}

/// `ZSCAN key cursor [MATCH pattern] [COUNT count] [NOSCORES]`
pub async fn scan(
    router: &Router,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    // Redis lists a set of up to 128 members in one page, and callers have come to rely on it.
    const PAGE_MIN: usize = 129;
    let key = arguments.id()?;
    let options = ScanOptions::parse(Command::ZScan, arguments)?;
    let count = options.count.clamp(PAGE_MIN, SCAN_PAGE_MAX);
    let (mut objects, mut next) = (Vec::new(), Some(options.cursor));
    while let Some(cursor) = next.filter(|_| objects.len() < count) {
        let page = router
            .scan(key.clone(), cursor, count, Consistency::Lease, deadline())
            .await?;
        objects.extend(page.objects);
        next = page.next;
    }
    objects.retain(|object| options.glob.matches(&object.id));
    replies.array(2);
    replies.bulk(next.unwrap_or(0).to_string());
    replies.array(objects.len() << usize::from(options.scores));
    for object in &objects {
        replies.bulk(object.id.as_bytes());
        if options.scores {
            replies.bulk(score_text(geometry::score(object)));
        }
    }
    Ok(())
}

impl<'a> ScanOptions<'a> {
    pub fn parse(command: Command, mut arguments: Arguments<'a>) -> Result<Self, Refusal> {
        let cursor = arguments.text().ok().and_then(|text| text.parse().ok());
        let mut options = Self {
            cursor: cursor.ok_or_else(|| Refusal::err("invalid cursor"))?,
            glob: Glob::ANY,
            count: 0,
            other_type: false,
            scores: true,
        };
        while let Some(word) = arguments.keyword() {
            match (word.get(), command) {
                (b"match", _) => options.glob = Glob::parse(&mut arguments)?,
                (b"count", _) => match arguments.integer()? {
                    ..=0 => return Err(Refusal::SYNTAX),
                    count => options.count = count as usize,
                },
                (b"noscores", Command::ZScan) => options.scores = false,
                (b"type", Command::Scan) => match &arguments.bytes()?.to_ascii_lowercase()[..] {
                    b"zset" => options.other_type = false,
                    b"string" | b"list" | b"set" | b"hash" | b"stream" => options.other_type = true,
                    other => {
                        let name = quoted(other);
                        return Err(Refusal::err(format_args!("unknown type name '{name}'")));
                    }
                },
                _ => return Err(Refusal::SYNTAX),
            }
        }
        Ok(options)
    }
}

impl Range {
    fn parse(command: Command, mut arguments: Arguments<'_>) -> Result<Self, Refusal> {
        let mut ends = arguments.clone();
        arguments.nth(1);
        let mut reverse = command == Command::ZRevRange;
        let mut by_score = command == Command::ZRangeByScore;
        let (mut by_name, mut scores, mut limit) = (false, false, (0, -1));
        while let Some(word) = arguments.keyword() {
            let may_choose = command == Command::ZRange && !by_score && !by_name;
            match word.get() {
                b"withscores" => scores = true,
                b"limit" if arguments.len() >= 2 => {
                    limit = (arguments.integer()?, arguments.integer()?);
                }
                b"rev" if command == Command::ZRange && !reverse => reverse = true,
                b"byscore" if may_choose => by_score = true,
                b"bylex" if may_choose => by_name = true,
                _ => return Err(Refusal::SYNTAX),
            }
        }
        if limit.1 != -1 && !by_score && !by_name {
            return Err(Refusal::err(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if scores && by_name {
            return Err(Refusal::err(
                "syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        let selection = if by_score || by_name {
            let (first, second) = (ends.bytes()?, ends.bytes()?);
            let (min, max) = if reverse {
                (second, first)
            } else {
                (first, second)
            };
            if by_score {
                Selection::Scores((score_bound(min)?, score_bound(max)?))
            } else {
                let bounds = (name_bound(min)?, name_bound(max)?);
                Selection::Names((min != b"+" && max != b"-").then_some(bounds))
            }
        } else {
            Selection::Ranks(ends.integer()?, ends.integer()?)
        };
        Ok(Self {
            selection,
            reverse,
            scores,
            limit,
        })
    }

    fn admits(&self, score: f64, id: &Id) -> bool {
        match &self.selection {
            Selection::Ranks(..) => true,
            Selection::Scores(bounds) => bounds.contains(&score),
            Selection::Names(bounds) => bounds.as_ref().is_some_and(|bounds| bounds.contains(id)),
        }
    }

    /// Which of the admitted members, in order, are listed.
    fn window(&self, len: usize) -> std::ops::Range<usize> {
        let len = len as i64;
        let rank = |rank: i64| if rank < 0 { rank + len } else { rank };
        let (start, end) = match (&self.selection, self.limit) {
            (&Selection::Ranks(first, last), _) => (rank(first), rank(last).saturating_add(1)),
            (_, (..0, _)) => (0, 0),
            (_, (offset, ..0)) => (offset, len),
            (_, (offset, count)) => (offset, offset.saturating_add(count)),
        };
        let start = start.clamp(0, len);
        start as usize..end.clamp(start, len) as usize
    }
}

fn score_bound(text: &[u8]) -> Result<Bound<f64>, Refusal> {
    // Redis is laxer about these numbers than about others.
    let float = |number: &[u8]| match str::from_utf8(number).ok()? {
        "" => Some(0.0),
        text => text
            .trim_start()
            .parse()
            .ok()
            .filter(|score: &f64| !score.is_nan()),
    };
    let bound = match text {
        [b'(', number @ ..] => float(number).map(Bound::Excluded),
        number => float(number).map(Bound::Included),
    };
    bound.ok_or_else(|| Refusal::err("min or max is not a float"))
}

fn name_bound(text: &[u8]) -> Result<Bound<Id>, Refusal> {
    match text {
        b"-" | b"+" => Ok(Bound::Unbounded),
        [b'(', name @ ..] => Ok(Bound::Excluded(name.into())),
        [b'[', name @ ..] => Ok(Bound::Included(name.into())),
        _ => Err(Refusal::err("min or max not valid string range item")),
    }
}
