//! What can be said of one read without knowing the order of the writes. Stale reads, which
//! promise no order, get only these checks.

use std::collections::HashSet;

use super::{Breach, Violation, effects::Effects};
use crate::history::{Answer, Circle, Key, Listing, Op, Record, Reply, Search};
use crate::spot::Spot;

pub fn check(history: &[Record], effects: &Effects) -> impl Iterator<Item = Violation> {
    history.iter().filter_map(move |record| {
        let phantom = |key, spot| phantom(history, effects, record, key, spot);
        match &record.op {
            Op::Get(key, _, Answer::Ok(Some(seen))) => phantom(*key, seen.spot),
            Op::Write(write, Answer::Ok(Reply::Written(_, Some(previous)))) => {
                phantom(write.key, *previous)
            }
            Op::Search(search, Answer::Ok(listing)) => match flaw(search, listing) {
                Some((breach, summary, id)) => {
                    Some(Violation::new(breach, summary).with([record.describe(id)]))
                }
                None => listing
                    .hits
                    .iter()
                    .find_map(|(id, seen)| phantom(search.circle.collection.key(*id), seen.spot)),
            },
            _ => None,
        }
    })
}

/// What is wrong with a listing, and the object that shows it.
fn flaw(search: &Search, listing: &Listing) -> Option<(Breach, &'static str, Option<u32>)> {
    if search
        .limit
        .is_some_and(|limit| listing.hits.len() > limit as usize)
    {
        return Some((Breach::Inexact, "a search exceeded its limit", None));
    }
    if listing.has_gaps && !search.partial {
        return Some((Breach::Gap, "a search was partial without leave", None));
    }
    let mut listed = HashSet::new();
    let mut last_m = 0.0;
    for (id, seen) in &listing.hits {
        let distance_m = search.circle.centre.distance_m(seen.spot);
        let (breach, summary) = if !listed.insert(id) {
            (Breach::Double, "a search listed an object twice")
        } else if distance_m < last_m - Circle::MARGIN_M {
            (Breach::Inexact, "a search's hits are out of order")
        } else if !search.circle.may_hold(seen.spot) {
            (Breach::Inexact, "a hit lies outside the circle")
        } else if search.odd_only && seen.tag.is_some_and(|tag| !tag.is_odd()) {
            (Breach::Inexact, "a hit fails the filter")
        } else {
            last_m = distance_m;
            continue;
        };
        return Some((breach, summary, Some(*id)));
    }
    None
}

/// A violation unless a put that was not refused can have left the object at `spot`.
fn phantom(
    history: &[Record],
    effects: &Effects,
    read: &Record,
    key: Key,
    spot: Spot,
) -> Option<Violation> {
    let mut of_object = effects.get(&key).into_iter().flatten();
    if of_object.any(|put| put.write.change.spot() == Some(spot) && put.began <= read.ended) {
        return None;
    }
    let puts = history.iter().filter(
        |record| matches!(&record.op, Op::Write(write, _) if write.change.spot() == Some(spot)),
    );
    let summary = format!("{key} was seen at {spot}, where no accepted write had put it");
    let evidence = puts.chain([read]).map(|op| op.describe(Some(key.id)));
    Some(Violation::new(Breach::Phantom, summary).with(evidence))
}
