//! Bounds a count: it includes every object that matched throughout, and none that never did.
//!
//! A count names no objects, so it cannot join their histories. The bounds assume that objects
//! never vanish, which is why workloads do not count [`Kind::Mortal`](crate::history::Kind).

use nearby_proto::model::Outcome;

use super::{
    Breach, Violation,
    effects::{Effect, Effects},
};
use crate::history::{Answer, Change, Circle, Op, Record, Reply};

pub fn check(history: &[Record], effects: &Effects) -> impl Iterator<Item = Violation> {
    history.iter().filter_map(move |record| {
        let Op::Count(circle, Answer::Ok(count)) = &record.op else {
            return None;
        };
        let objects = effects.range(circle.collection.key(0)..=circle.collection.key(u32::MAX));
        let (mut least, mut most) = (0, 0);
        for (_, effects) in objects {
            let (must, may) = membership(effects, circle, record);
            least += u64::from(must);
            most += u64::from(may);
        }
        (!(least..=most).contains(count)).then(|| {
            let summary = format!("a count gave {count} where {least} to {most} objects matched");
            Violation::new(Breach::WrongCount, summary).with([record.describe(None)])
        })
    })
}

/// Whether the object must be counted, and whether it may be.
fn membership(effects: &[Effect], circle: &Circle, count: &Record) -> (bool, bool) {
    let puts = effects.iter().filter_map(|effect| {
        let spot = effect.write.change.spot()?;
        let surely_applied = match effect.reply {
            Some(Reply::Written(Outcome::Created | Outcome::Updated, _)) => true,
            Some(Reply::Written(..) | Reply::Conflict) => return None,
            Some(Reply::Counted(added)) => added || effect.write.change == Change::put(spot),
            None => false,
        };
        (effect.began <= count.ended).then_some((effect, spot, surely_applied))
    });
    // Whatever had ended before this moment was overwritten before the count began.
    let overwritten = puts
        .clone()
        .filter(|(put, _, applied)| *applied && put.record.ended < count.began)
        .map(|(put, ..)| put.began)
        .max();
    let mut spots = puts
        .filter(|(put, ..)| put.reply.is_none() || Some(put.record.ended) >= overwritten)
        .map(|(_, spot, _)| spot);
    let must = overwritten.is_some() && spots.clone().all(|spot| circle.surely_holds(spot));
    (must, spots.any(|spot| circle.may_hold(spot)))
}
